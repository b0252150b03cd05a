"""Counting how a dataset's triples and labels differ from those of an earlier model's graph."""

from dataclasses import dataclass, field, fields

import numpy as np
import pyarrow as pa

from kgeflow.arrays import HEAD, RELATION, TAIL, Ints
from kgeflow.data.alignment import Alignment, renumber
from kgeflow.data.dataset import Dataset
from kgeflow.data.matching import match_triples
from kgeflow.errors import excerpt
from kgeflow.models.folder import StoredModel
from kgeflow.models.known import stream_known
from kgeflow.models.labels import UNKNOWN, Labels

EXAMPLES = 3
MAX_LISTED = 10  # relations
NO_LABELS = Labels(pa.array([], pa.large_string()), np.zeros(0, bool), np.zeros(0, np.int64))


@dataclass(frozen=True)
class TripleChanges:
    """How many triples came, went and stayed. Every split counts, and a triple counts once.

    Attributes:
        added: Triples that only the new graph has.
        removed: Triples that only the earlier graph has.
        kept: Triples that both have.
        reversed: Removed triples that were added the other way round, from tail to head.
        orphaned: Removed triples with an entity that the new graph lacks altogether.
    """

    added: int
    removed: int
    kept: int
    reversed: int
    orphaned: int

    @property
    def before(self) -> int:
        """How many triples the earlier graph has."""
        return self.removed + self.kept

    @property
    def after(self) -> int:
        """How many triples the new graph has."""
        return self.added + self.kept

    @property
    def removed_share(self) -> float:
        return self.removed / self.before if self.before else 0.0


@dataclass(frozen=True)
class LabelChanges:
    """How many labels came, went and stayed, with a few examples."""

    gained: int  # Labels that only the new graph has.
    lost: int  # Labels that only the earlier graph has.
    kept: int  # Labels that both have.
    gained_examples: list[str]  # The first few that were gained.
    lost_examples: list[str]  # The first few that were lost.


@dataclass(frozen=True)
class GraphChanges(TripleChanges):
    """How a graph differs from an earlier one. It has the fields of `TripleChanges`, in all.

    Attributes:
        entities: The entities that were gained, lost and kept.
        relations: The same for relations.
        by_relation: Each relation's triples, by its label, with the most changed first.
    """

    entities: LabelChanges
    relations: LabelChanges
    by_relation: dict[str, TripleChanges] = field(repr=False)

    @property
    def is_unchanged(self) -> bool:
        return not (self.added or self.removed)

    @property
    def summary(self) -> str:
        return (
            f"{self.added:,} triples added, {self.removed:,} removed and {self.kept:,} kept; "
            f"{self.entities.gained:,} entities gained and {self.entities.lost:,} lost"
        )


def compare_graphs(old: StoredModel | None, new: Dataset) -> GraphChanges:
    """Compare a dataset with the known triples of a model, by label. Without one, all is added."""
    entities = _JointLabels(old.entities if old else NO_LABELS, new.entities)
    relations = _JointLabels(old.relations if old else NO_LABELS, new.relations)
    known = stream_known(old, "active") if old else ()
    old_triples = (renumber(triples, entities.old_ids, relations.old_ids) for triples in known)

    def count(triples: Ints) -> Ints:
        return np.bincount(triples[:, RELATION], minlength=len(relations))

    size = sum(new.sizes.values()) + (_count_trained(old) if old else 0)
    counts = np.zeros((len(relations), len(fields(TripleChanges))), np.int64)
    for kept, removed, added, is_reversed in match_triples(
        old_triples, new.stream_known(), len(entities), len(relations), size
    ):
        orphaned = removed[~entities.is_in_new[removed[:, [HEAD, TAIL]]].all(axis=1)]
        own = [count(added), count(removed), kept, count(removed[is_reversed]), count(orphaned)]
        counts += np.stack(own, axis=1)

    present = np.flatnonzero(counts.any(axis=1))
    by_relation = {str(relations.texts[i]): TripleChanges(*counts[i].tolist()) for i in present}
    most_changed = sorted(by_relation.items(), key=lambda item: -item[1].added - item[1].removed)
    if old and not new.manifest.get("entities_file"):  # then a retraining carries these over
        entities.is_in_new[entities.old_ids[old.entities.is_only_described]] = True
    return GraphChanges(
        **vars(TripleChanges(*counts.sum(axis=0).tolist())),
        entities=entities.changes(),
        relations=relations.changes(),
        by_relation=dict(most_changed),
    )


def count_untrained(alignment: Alignment) -> dict[str, Ints]:
    """Count each of a dataset's labels in the training triples that a model has not trained on.

    Return the counts by id, under "entities" and "relations".
    """
    dataset = alignment.dataset
    entities = np.zeros(len(dataset.entities), np.int64)
    relations = np.zeros(len(dataset.relations), np.int64)
    old = alignment.stream_known("trained")
    size = dataset.sizes["train"] + _count_trained(alignment.model)
    for matches in match_triples(old, dataset.stream("train"), len(entities), len(relations), size):
        np.add.at(entities, matches.added[:, [HEAD, TAIL]], 1)
        np.add.at(relations, matches.added[:, RELATION], 1)
    return {"entities": entities, "relations": relations}


def describe_changes(changes: GraphChanges) -> str:
    """Format the changes for a person: in all, and for the relations that changed most."""
    lines = [f"Against the champion's graph: {changes.summary}"]
    changed = [(name, own) for name, own in changes.by_relation.items() if own.added or own.removed]
    for name, own in changed[:MAX_LISTED]:
        lines.append(
            f"  {excerpt(name)}: {own.added:,} added, {own.removed:,} removed, {own.kept:,} kept"
        )
    if len(changed) > MAX_LISTED:
        lines.append(f"  and {len(changed) - MAX_LISTED:,} more relations, which the report lists")
    return "\n".join(lines)


def _count_trained(model: StoredModel) -> int:
    return int(model.relations.train_degree.sum())


class _JointLabels:
    """The labels of two graphs under one numbering: the new graph's, then the old one's rest."""

    def __init__(self, old: Labels, new: Labels) -> None:
        self.old_ids = new.ids_of(old).astype(np.int64)  # for each id of the old graph
        rest = np.flatnonzero(self.old_ids == UNKNOWN)
        self.old_ids[rest] = len(new) + np.arange(len(rest))
        self.texts = pa.chunked_array([new.texts, old.texts.take(rest)])
        self.is_in_new = np.pad(new.active, (0, len(rest)))
        self.is_in_old = np.zeros_like(self.is_in_new)
        self.is_in_old[self.old_ids] = old.active

    def __len__(self) -> int:
        return len(self.texts)

    def changes(self) -> LabelChanges:
        gained = np.flatnonzero(self.is_in_new & ~self.is_in_old)
        lost = np.flatnonzero(self.is_in_old & ~self.is_in_new)
        kept = int((self.is_in_old & self.is_in_new).sum())
        examples = [self.texts.take(ids[:EXAMPLES]).to_pylist() for ids in (gained, lost)]
        return LabelChanges(len(gained), len(lost), kept, *examples)
