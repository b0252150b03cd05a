"""`Model`, the public interface to a trained model, which takes labels and returns labels."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, overload

import numpy as np

from ..arrays import TRIPLE_COLUMNS, Floats
from ..display import html_table
from ..errors import InputError, as_labels, excerpt
from ..models.folder import StoredModel
from ..models.labels import DESCRIPTION, NAME, TYPE
from .extension.extender import Encode, extend_model
from .extension.inputs import entities_table
from .predictor import Answer, BatchPredictor, Options
from .reranking.reasons import Reason, Rule
from .resolver import LabelResolver
from .search import SearchDevice

if TYPE_CHECKING:
    from pandas import DataFrame

Row = TypeVar("Row", "Prediction", "Neighbour", Rule)


@dataclass(frozen=True)
class Prediction:
    """A triple that `Model.predict` proposes: the two parts that you gave, and one that it found.

    Attributes:
        head: The label of the entity that the triple is about, such as "Paris".
        relation: The label of the relation, such as "capital_of".
        tail: The label of the entity that the relation leads to, such as "France".
        score: How plausible the model finds the triple. Higher is more plausible. It is not a
            probability: it can be negative, and is best compared with the scores of the other
            answers to the same query. It is always the embeddings' score, so a refined model's
            answers are not in its order.
        probability: For a refined model, how often such a suggestion was a held-out triple. It is
            1 for a training triple. Otherwise, and for a predicted relation, it is None.
        reasons: What speaks for the triple, best first, if `explain` asked for that.
        head_name: The head's name, if the model has one.
        tail_name: The tail's name, likewise.
    """

    head: str
    relation: str
    tail: str
    score: float
    probability: float | None = None
    reasons: list[Reason] | None = field(default=None, hash=False)
    head_name: str | None = None
    tail_name: str | None = None

    def __repr__(self) -> str:
        return _without_none(self)


@dataclass(frozen=True)
class Neighbour:
    """An entity that `Model.similar` found to be like the one that you gave.

    Attributes:
        entity: The entity's label.
        score: The cosine of the angle between the two entities' embeddings: 1 if they point the
            same way, 0 if they are at right angles, and −1 if they are opposite.
        entity_name: The entity's name, if the model has one.
    """

    entity: str
    score: float
    entity_name: str | None = None

    def __repr__(self) -> str:
        return _without_none(self)


class _Rows(list[Row]):
    """A list of answers that a notebook shows as a table."""

    def _repr_html_(self) -> str:
        rows = map(asdict, self)
        return html_table({k: v for k, v in row.items() if v is not None} for row in rows)


class Model:
    """A trained model, which scores triples, predicts missing links and finds similar entities.

    Get one from `load_model`. A model has a learnt vector of numbers, called an embedding, for each
    entity and each relation of its graph. From three of them it computes a score, which says how
    plausible the triple (head, relation, tail) is, whether or not the graph has it.

    Entities and relations are given by their labels, which are text, spelt as in the source. If
    the graph was ingested with an entities file, an entity's name will do too.

    A label that the model lacks raises `InputError`, whose message suggests the nearest one. A
    label that is in no training triple has an untrained embedding. It is never offered as an
    answer, and asking about it gives a `UserWarning`.

    `score`, `predict`, `similar` and `embed` also take a pandas DataFrame with a query in each row,
    which is much quicker than a call for each, and then return a DataFrame. Its rows have the index
    of their queries. A query that cannot be answered gets one row, whose column `error` says why.
    """

    def __init__(
        self, stored: StoredModel, device: SearchDevice | None = None, encode: Encode | None = None
    ) -> None:
        self._stored = stored
        self._device = device
        self._encode = encode
        self._predictor = BatchPredictor(stored, device)

    def __repr__(self) -> str:
        name = self._stored.scorer.definition.name
        return (
            f"<{name} model of {len(self._stored.entities):,} entities "
            f"and {len(self._stored.relations):,} relations at {self.path}>"
        )

    @property
    def path(self) -> Path:
        """The folder that the model was loaded from."""
        return self._stored.path

    @property
    def entities(self) -> list[str]:
        """The labels of the entities, in the order of the rows of the folder's entity.npy."""
        return list(self._stored.entities.texts.to_pylist())

    @property
    def relations(self) -> list[str]:
        """The labels of the relations, in the order of the rows of the folder's relation.npy."""
        return list(self._stored.relations.texts.to_pylist())

    @overload
    def score(self, triples: Iterable[tuple[str, str, str]]) -> Floats: ...
    @overload
    def score(self, triples: DataFrame) -> DataFrame: ...
    def score(self, triples: Iterable[tuple[str, str, str]] | DataFrame) -> Floats | DataFrame:
        """Say how plausible each of some triples is.

        Args:
            triples: The triples, each as the labels (head, relation, tail), or a DataFrame with
                those three columns.

        Returns:
            A float64 array with a score for each triple, the same that `predict` gives it when the
            tail is left out. Higher is more plausible. A score is not a probability. For a
            DataFrame, the columns `head`, `relation`, `tail`, `score` and `error`, and
            `plausibility` if the model gives one.
        """
        if _is_frame(triples):
            from .frames import read_queries, value_frame

            queries = self._to_labels(read_queries(triples, TRIPLE_COLUMNS, required=3))
            scores = self._predictor.judgements(_as_tuples(queries))
            self._warn_of_untrained(queries, scores)
            figures = ["score", *["plausibility"] * self._stored.has_plausibility]
            frame = value_frame(triples, queries, scores, [*TRIPLE_COLUMNS, *figures])
            return self._with_names(frame, TRIPLE_COLUMNS)
        listed = _list_triples(triples)
        found = [_unwrap(score) for score in self._predictor.scores(listed)]
        self._warn_of_untrained(map(_by_role, listed), found)
        return np.array(found, np.float64)

    def plausibility(self, triples: Iterable[tuple[str, str, str]]) -> Floats:
        """Say how likely each of some triples is to be true, if `refine` was given `false`.

        Args:
            triples: The triples, each as the labels (head, relation, tail).

        Returns:
            A number from 0 to 1 for each, which is its chance if half of such triples are true. A
            training triple has 1.
        """
        if _is_frame(triples):
            raise InputError("Give a DataFrame to `score`, which adds the column `plausibility`.")
        listed = _list_triples(triples)
        found = [_unwrap(chance) for chance in self._predictor.plausibilities(listed)]
        self._warn_of_untrained(map(_by_role, listed), found)
        return np.array(found, np.float64)

    def rules(self, relation: str | Iterable[str] | None = None, top: int = 5) -> list[Rule]:
        """List the best rules that a refined model has mined: those that are confident and short.

        Args:
            relation: The label of the relation that they predict, or several. By default, each.
            top: The most rules to return for a relation.
        """
        return _Rows(self._predictor.rules(as_labels(relation, "relation"), top))

    @overload
    def predict(
        self,
        head: str | None = ...,
        relation: str | None = ...,
        tail: str | None = ...,
        top: int = ...,
        *,
        candidates: Iterable[str] | None = ...,
        exclude_known: bool = ...,
        allow_self: bool = ...,
        embeddings_only: bool = ...,
        min_probability: float = ...,
        explain: bool = ...,
        type: str | Iterable[str] | None = ...,
        any_type: bool = ...,
        exact: bool = ...,
    ) -> list[Prediction]: ...
    @overload
    def predict(
        self,
        head: DataFrame,
        relation: str | None = ...,
        tail: str | None = ...,
        top: int = ...,
        *,
        candidates: Iterable[str] | None = ...,
        exclude_known: bool = ...,
        allow_self: bool = ...,
        embeddings_only: bool = ...,
        min_probability: float = ...,
        explain: bool = ...,
        type: str | Iterable[str] | None = ...,
        any_type: bool = ...,
        exact: bool = ...,
    ) -> DataFrame: ...
    def predict(
        self,
        head: str | DataFrame | None = None,
        relation: str | None = None,
        tail: str | None = None,
        top: int = 10,
        *,
        candidates: Iterable[str] | None = None,
        exclude_known: bool = False,
        allow_self: bool = False,
        embeddings_only: bool = False,
        min_probability: float = 0.0,
        explain: bool = False,
        type: str | Iterable[str] | None = None,
        any_type: bool = False,
        exact: bool = False,
    ) -> list[Prediction] | DataFrame:
        """Find the most plausible ways to complete a triple. Give exactly two of its three parts.

        Args:
            head: The label of the head entity, or None to predict it. Or a DataFrame of queries,
                with some of the columns `head`, `relation` and `tail`, and one of the three empty
                in each row. A `relation` or a `tail` beside it holds for every row.
            relation: The label of the relation, or None to predict it.
            tail: The label of the tail entity, or None to predict it.
            top: The most predictions to return for a query.
            candidates: The labels to choose the missing part from. By default, all the entities or
                all the relations.
            exclude_known: Leave out the triples that the graph has already, in any split, so that
                only new links are proposed.
            allow_self: Offer an entity as its own answer, even for a relation that links none to
                itself in the training triples.
            embeddings_only: Answer as if the model had no second stage.
            min_probability: Leave out the answers whose probability is below this.
            explain: Give each answer its `reasons`.
            type: Offer only entities of this type, or of any of several.
            any_type: Also offer entities whose types the relation does not have in the training
                triples.
            exact: Score every entity, even if the model has an approximate index.

        Returns:
            The completed triples with their scores, best first. For a DataFrame, the columns
            `head`, `relation`, `tail`, `rank`, `score` and `error`, and any `probability` and
            `reasons`.
        """
        options = Options(
            top,
            candidates,
            exclude_known,
            allow_self,
            embeddings_only,
            min_probability,
            explain,
            type,
            any_type,
            exact,
        )
        if _is_frame(head):
            from .frames import ranking_frame, read_queries

            shared = {
                role: label for role, label in _by_role((None, relation, tail)).items() if label
            }
            own = read_queries(head, TRIPLE_COLUMNS, required=2 - len(shared))
            queries = self._to_labels(query | shared for query in own)
            rankings = self._predictor.completions(_as_tuples(queries), options)
            self._warn_of_untrained(queries, rankings)
            is_refined = self._stored.is_refined and not embeddings_only
            figures = ["score", *["probability"] * is_refined, *["reasons"] * explain]
            frame = ranking_frame(head, queries, rankings, TRIPLE_COLUMNS, figures)
            return self._with_names(frame, TRIPLE_COLUMNS)
        [query] = _as_tuples(self._to_labels([_by_role((head, relation, tail))]))
        [ranking] = self._predictor.completions([query], options)
        self._warn_of_untrained([_by_role(query)], [ranking])
        predictions = _Rows[Prediction]()
        for label, score, probability, reasons, _ in _unwrap(ranking):
            head, relation, tail = (label if part is None else part for part in query)
            names = self._predictor.resolver.names_of({"head": head, "tail": tail})
            predictions.append(
                Prediction(head, relation, tail, score, probability, reasons, **names)
            )
        return predictions

    @overload
    def similar(
        self,
        entity: str,
        top: int = ...,
        *,
        candidates: Iterable[str] | None = ...,
        type: str | Iterable[str] | None = ...,
    ) -> list[Neighbour]: ...
    @overload
    def similar(
        self,
        entity: DataFrame,
        top: int = ...,
        *,
        candidates: Iterable[str] | None = ...,
        type: str | Iterable[str] | None = ...,
    ) -> DataFrame: ...
    def similar(
        self,
        entity: str | DataFrame,
        top: int = 10,
        *,
        candidates: Iterable[str] | None = None,
        type: str | Iterable[str] | None = None,
    ) -> list[Neighbour] | DataFrame:
        """Find the entities whose embeddings are most like an entity's, by their cosine.

        These tend to be entities with similar links, which need not be linked to each other.

        Args:
            entity: The label of the entity, which is never among its own results. Or a DataFrame
                with the column `entity`.
            top: The most neighbours to return for an entity.
            candidates: The labels to choose from. By default, all the entities.
            type: Offer only entities of this type, or of any of several.

        Returns:
            The neighbours with their cosines, nearest first. For a DataFrame, the columns `entity`,
            `neighbour`, `rank`, `score` and `error`.
        """
        options = Options(top, candidates, type=type)
        if _is_frame(entity):
            from .frames import ranking_frame, read_queries

            queries = self._to_labels(read_queries(entity, ["entity"], required=1))
            rankings = self._predictor.neighbours([each["entity"] for each in queries], options)
            self._warn_of_untrained(queries, rankings)
            roles = ["entity", "neighbour"]
            return self._with_names(ranking_frame(entity, queries, rankings, roles), roles)
        [ranking] = self._predictor.neighbours([entity], options)
        self._warn_of_untrained([{"entity": entity}], [ranking])
        return _Rows(Neighbour(own.label, own.score, own.name) for own in _unwrap(ranking))

    @overload
    def embed(self, entity: str | None = ..., relation: str | None = ...) -> Floats: ...
    @overload
    def embed(self, entity: DataFrame) -> DataFrame: ...
    def embed(
        self, entity: str | DataFrame | None = None, relation: str | None = None
    ) -> Floats | DataFrame:
        """Get the embedding of an entity or of a relation, for use as features. Give one of them.

        Args:
            entity: The label of an entity. Or a DataFrame with the column `entity` or `relation`.
            relation: The label of a relation.

        Returns:
            A float32 copy of its row of the model's table. An entity's has `model.dim` numbers. A
            vector of complex numbers is stored as its real half, then its imaginary half. For a
            DataFrame, the columns `entity`, `relation`, `embedding` and `error`.
        """
        if _is_frame(entity):
            from .frames import read_queries, value_frame

            queries = self._to_labels(read_queries(entity, ["entity", "relation"], required=1))
            embeddings = self._predictor.embeddings(_as_tuples(queries))
            self._warn_of_untrained(queries, embeddings)
            cells = [e if isinstance(e, InputError) else {"embedding": e} for e in embeddings]
            frame = value_frame(entity, queries, cells, ["entity", "relation", "embedding"])
            return self._with_names(frame, ["entity"])
        [embedding] = self._predictor.embeddings([(entity, relation)])
        self._warn_of_untrained([{"entity": entity, "relation": relation}], [embedding])
        return _unwrap(embedding)

    def describe(self, entity: str) -> dict[str, Any]:
        """Look up an entity's `label`, its `name`, its list of `type`s and its `description`.

        Args:
            entity: Its label or its name.

        Returns:
            A dict with those four keys. What the entities file did not say is None.
        """
        labels = self._stored.entities
        row = LabelResolver(self._stored).id_of(entity, "entity")
        known = {name: own[row].as_py() for name, own in labels.attributes.items()}
        return {"label": labels[row]} | {
            name: known.get(name) for name in (NAME, TYPE, DESCRIPTION)
        }

    def extend(
        self,
        triples: Iterable[tuple[str, str, str]] | DataFrame | None = None,
        entities: Iterable[Mapping[str, Any]] | DataFrame | None = None,
        *,
        fit_untrained: bool = False,
    ) -> Model:
        """Make a copy of the model, in memory, that knows some new entities too.

        It does what `kgeflow.extend` does, and writes nothing. This model stays as it is.

        Args:
            triples: Triples about the new entities, each as the labels (head, relation, tail), or a
                DataFrame with those three columns.
            entities: A dict for each, or a DataFrame, with its `id` and any of its `type`, `name`
                and `description`. One that is in no triple gets its row from its text.
            fit_untrained: Also treat as new the entities that were in no training triple.
        """
        from .frames import read_queries, read_records

        if _is_frame(triples):
            triples = _as_tuples(read_queries(triples, TRIPLE_COLUMNS, required=3))
        if _is_frame(entities):
            entities = read_records(entities)
        listed = _as_list(triples, "triples")
        described = entities_table(_as_list(entities, "entities"))
        extension = extend_model(
            self._stored, listed, described, self._device, self._encode, fit_untrained
        )
        if extension.warning:
            warnings.warn(extension.warning, stacklevel=2)
        return Model(extension.model, self._device, self._encode)

    def _to_labels(self, queries: Iterable[Mapping[str, Any]]) -> list[dict[str, str | None]]:
        return list(map(self._predictor.resolver.to_labels, queries))

    def _with_names(self, frame: DataFrame, roles: Sequence[str]) -> DataFrame:
        resolver = self._predictor.resolver
        for role, column in resolver.name_columns(roles).items():
            frame[column] = [resolver.names_of({role: label})[column] for label in frame[role]]
        return frame

    def _warn_of_untrained(
        self, queries: Iterable[Mapping[str, str | None]], answers: Sequence[object]
    ) -> None:
        if warning := self._predictor.warning(queries, answers):
            warnings.warn(warning, stacklevel=3)


def stored_of(model: Model) -> StoredModel:
    """What a model holds, for kgeflow's own stages."""
    return model._stored


def _without_none(answer: object) -> str:
    given = (f"{name}={value!r}" for name, value in vars(answer).items() if value is not None)
    return f"{type(answer).__name__}({', '.join(given)})"


def _is_frame(value: object) -> bool:
    return hasattr(value, "iterrows")  # which does not import pandas


def _list_triples(triples: object) -> list[Any]:
    if not isinstance(triples, Iterable):
        raise InputError(f"Cannot score {excerpt(triples)}. Give a list of triples.")
    return list(triples)


def _as_list(given: object, noun: str) -> list[Any]:
    if given is None:
        return []
    if isinstance(given, str | Mapping) or not isinstance(given, Iterable):
        raise InputError(
            f"The {noun} cannot be {excerpt(given)}. Give a list or a DataFrame. To read a file, "
            "use kgeflow.extend."
        )
    return list(given)


def _by_role(triple: Sequence[str | None]) -> dict[str, str | None]:
    return dict(zip(TRIPLE_COLUMNS, triple, strict=True))


def _as_tuples(queries: Iterable[Mapping[str, Any]]) -> list[tuple[Any, ...]]:
    return [tuple(query.values()) for query in queries]


def _unwrap(answer: Answer | InputError) -> Answer:
    if isinstance(answer, InputError):
        raise answer
    return answer
