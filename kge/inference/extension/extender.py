"""Making a copy of a model in memory that has some new entities too."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...arrays import HEAD, TAIL, TRIPLE_COLUMNS, Bools, Floats, Ints
from ...errors import excerpt
from ...models.folder import StoredModel, Unsaved
from ...models.known import are_among, has_known_triples, stream_known
from ...models.labels import DESCRIPTION, FROM_TEXT, NAME, TYPE, UNKNOWN, Labels
from ...models.types import EntityTypes
from ..from_text import TextNeighbours, has_only_text
from ..reranking.stored import SecondStage
from ..search import NumpyDevice, SearchDevice
from .fitting import Background, RowFitter
from .inputs import labelled_triples

MAX_BACKGROUND = 2**16

Encode = Callable[[Sequence[str | None]], Floats]  # texts -> an encoder's vectors of them


@dataclass(frozen=True)
class Extension:
    """An extended model, and what became of the entities and the triples that were given."""

    model: StoredModel
    first_new_id: int
    from_triples: Ints  # the ids of the entities whose rows were fitted to triples
    from_text: Ints  # those whose rows were derived from a text
    untrained: Ints  # those that were in a triple or new, and still have no useful row
    fitted_triples: int
    other_triples: int  # which the model now knows, but has not learned

    @property
    def warning(self) -> str | None:
        return " ".join([*self._warn_of_untrained(), *self._warn_of_respellings()]) or None

    def _warn_of_untrained(self) -> Iterator[str]:
        if len(self.untrained):
            others = f" and {len(self.untrained) - 1:,} more" * (len(self.untrained) > 1)
            yield (
                f"There is no trained row for {excerpt(self.model.entities[self.untrained[0]])}"
                f"{others}. A new entity needs a triple that leads to a trained one, or a text "
                "that is like theirs. One that the model had already keeps its row, unless "
                "--fit-untrained is given."
            )

    def _warn_of_respellings(self) -> Iterator[str]:
        labels = self.model.entities
        keys = pc.utf8_lower(pc.utf8_normalize(pc.utf8_trim_whitespace(labels.texts), "NFD"))
        originals = pc.index_in(keys[self.first_new_id :], keys[: self.first_new_id])
        respelt = np.flatnonzero(originals.is_valid())
        if len(respelt):
            new, old = labels[self.first_new_id + respelt[0]], labels[originals[respelt[0]].as_py()]
            others = f" So do {len(respelt) - 1:,} more." * (len(respelt) > 1)
            yield (
                f"The new entity {new[:100]!a} differs from {old[:100]!a} only in letter case, "
                f"surrounding spaces or Unicode form.{others} They stay distinct, so spell an old "
                "entity as the model does."
            )


def extend_model(
    model: StoredModel,
    triples: Sequence[Sequence[str]],
    entities: pa.Table,
    device: SearchDevice | None = None,
    encode: Encode | None = None,
    fit_untrained: bool = False,
    on_step: Callable[[], None] = lambda: None,
) -> Extension:
    """Add the entities that are in labelled `triples`, or in the column `label` of `entities`.

    That table's other columns are their attributes. With `fit_untrained`, the model's own entities
    count as new if they are in no training triple. Without `encode`, texts are compared by words.
    """
    triples = labelled_triples(model, triples, set(entities["label"].to_pylist()))
    old = len(model.entities)
    ends = chain.from_iterable((head, tail) for head, _, tail in triples)
    mentioned = dict.fromkeys(chain(ends, entities["label"].to_pylist()))
    added = sorted(label for label in mentioned if model.entities.id_of(label) == UNKNOWN)
    labels = _append(model.entities, added)
    is_free = np.zeros(len(labels), bool)
    is_free[list(map(labels.id_of, mentioned))] = True
    was_mentioned = is_free.copy()
    is_free[:old] &= fit_untrained & (model.entities.train_degree == 0)
    # A label that left the graph before the model was trained has no row to keep.
    gone = np.flatnonzero(was_mentioned[:old] & ~model.entities.active)
    is_free[gone] |= ~model.tables["entity"][gone].any(axis=1)
    labels = _describe(replace(labels, active=labels.active | is_free), entities, is_free)

    kinds = (labels, model.relations, labels)
    rows = [[own.id_of(label) for own, label in zip(kinds, row, strict=True)] for row in triples]
    ids = np.unique(np.array(rows, np.int64).reshape(-1, 3), axis=0)
    table = _enlarge(model, is_free)
    larger = replace(model, entities=labels, tables=model.tables | {"entity": table})

    stage = SecondStage.read(model) if model.is_refined else None
    vectors = _text_vectors(labels, stage, is_free, encode)
    wanted = np.flatnonzero(is_free & has_only_text(labels))
    if vectors is None:
        neighbours = TextNeighbours.by_words(labels, wanted)
    else:
        neighbours = TextNeighbours.by_vectors(labels, wanted, vectors)
    described, rows_from_text = neighbours.average(table)
    table[described] = rows_from_text

    is_grounded = labels.is_trained.copy()
    is_grounded[described] = True
    is_fitted = _find_fittable(ids, is_free, is_grounded)
    fitted = ids[is_fitted]
    degrees = np.bincount(fitted[:, [HEAD, TAIL]].ravel(), minlength=len(labels))
    from_triples = np.flatnonzero(is_free & (degrees > 0))
    if len(fitted):
        fitter = RowFitter(larger, from_triples, device or NumpyDevice())
        fitter.fit(fitted, _sample_background(model), on_step)

    from_text = np.setdiff1d(described, from_triples)
    labels = replace(labels, train_degree=labels.train_degree + degrees)
    if len(from_text):
        is_from_text = labels.is_from_text.copy()
        is_from_text[from_text] = True
        labels = labels.with_attributes({FROM_TEXT: pa.array(is_from_text)})
    is_unknown = ~are_among(ids, stream_known(model, "active"))
    known = _as_known(ids[is_fitted | is_unknown], is_fitted[is_fitted | is_unknown])
    if model.unsaved:
        known = pa.concat_tables([model.unsaved.known, known])
    larger = replace(larger, entities=labels, unsaved=Unsaved(known, None))
    if stage:
        stage = _with_vectors(stage, vectors, neighbours, len(labels)).applied_to(larger)
        larger = replace(larger, unsaved=Unsaved(known, stage.arrays))
    untrained = np.flatnonzero(was_mentioned & ~labels.is_trained)
    other_triples = int((is_unknown & ~is_fitted).sum())
    return Extension(larger, old, from_triples, from_text, untrained, len(fitted), other_triples)


def _append(labels: Labels, added: list[str]) -> Labels:
    columns = {
        "label": pa.array(added, pa.large_string()),
        "active": np.ones(len(added), bool),
        "train_degree": np.zeros(len(added), labels.train_degree.dtype),
    }
    tables = [labels.to_table(), pa.table(columns)]
    return Labels.of(pa.concat_tables(tables, promote_options="default"))


def _describe(labels: Labels, entities: pa.Table, is_free: Bools) -> Labels:
    """Give the free entities the attributes that `entities` has for them."""
    rows = pc.if_else(is_free, pc.index_in(labels.texts, entities["label"]), None)
    attributes = {}
    for name in (NAME, TYPE, DESCRIPTION):
        if name in entities.column_names:
            given = entities[name].combine_chunks().take(rows)
            if name == TYPE:
                given = EntityTypes(labels).respell(given)
            attributes[name] = pc.coalesce(given, labels.attributes.get(name, given))
    return labels.with_attributes(attributes)


def _enlarge(model: StoredModel, is_free: Bools) -> Floats:
    """Copy the entity table, with a row for each new entity. Those to fit start at the mean."""
    old = model.tables["entity"]
    table = np.concatenate([old, np.empty((len(is_free) - len(old), old.shape[1]), np.float32)])
    trained = np.flatnonzero(model.entities.is_trained)
    is_blank = is_free.copy()
    is_blank[trained] = False
    table[is_blank] = old[trained[:: 1 + len(trained) // MAX_BACKGROUND]].mean(axis=0)
    return table


def _text_vectors(
    labels: Labels, stage: SecondStage | None, is_free: Bools, encode: Encode | None
) -> Floats | None:
    """The encoder's vector of each entity, or None if the free ones' cannot or need not be had."""
    texts = labels.descriptions
    new = np.flatnonzero(is_free & np.asarray(texts.is_valid()))
    if not (encode and len(new)):
        return None
    if not (stage and stage.texts):
        return encode(texts.to_pylist()).astype(np.float32)
    vectors = _pad(stage.texts.table, len(labels))
    vectors[new] = encode(texts.take(new).to_pylist())
    return vectors


def _with_vectors(
    stage: SecondStage, vectors: Floats | None, neighbours: TextNeighbours, entities: int
) -> SecondStage:
    """Give a stage the new entities' vectors. Without an encoder, their neighbours' stand in."""
    if not stage.texts:
        return stage
    if vectors is None:
        vectors = _pad(stage.texts.table, entities)
        ids, means = neighbours.average(vectors)
        is_missing = ~vectors[ids].any(axis=1)
        vectors[ids[is_missing]] = (means / np.linalg.norm(means, axis=1)[:, None])[is_missing]
    return replace(stage, texts=replace(stage.texts, vectors=vectors.astype(np.float16)))


def _pad(table: Floats, rows: int) -> Floats:
    return np.pad(table, [(0, rows - len(table)), (0, 0)])


def _find_fittable(triples: Ints, is_free: Bools, is_grounded: Bools) -> Bools:
    """The triples that have a free entity, and link it to a meaningful row, at least indirectly."""
    ends = triples[:, [HEAD, TAIL]]
    is_useful = is_free[ends].any(axis=1) & (is_free | is_grounded)[ends].all(axis=1)
    is_reached = is_grounded.copy()
    while True:
        is_fittable = np.asarray(is_useful & is_reached[ends].any(axis=1))
        if is_reached[ends[is_fittable]].all():
            return is_fittable
        is_reached[ends[is_fittable]] = True


def _sample_background(model: StoredModel) -> Background:
    total = int(model.relations.train_degree.sum()) if has_known_triples(model) else 0
    generator = np.random.default_rng(0)
    batches = [
        triples[generator.random(len(triples)) * total < MAX_BACKGROUND]
        for triples in stream_known(model, "train")
    ]
    return Background(np.concatenate([np.empty((0, 3), np.int64), *batches]), total)


def _as_known(triples: Ints, is_trained: Bools) -> pa.Table:
    columns = dict(zip(TRIPLE_COLUMNS, triples.T.astype(np.int32), strict=True))
    return pa.table(columns | {"trained": is_trained})
