"""Counting how a dataset's triples and labels differ from those of an earlier model's graph.

Both graphs stream through one aggregation in DuckDB, which spills to disk if it must. It groups the
triples by their relation and their pair of entities, in either order, and so also finds those
that were reversed.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa
from duckdb import DuckDBPyConnection

from kgeflow.arrays import TRIPLE_COLUMNS, Bools, Ints
from kgeflow.data.alignment import Alignment, renumber
from kgeflow.data.dataset import Dataset
from kgeflow.data.ingest.numbering import open_database
from kgeflow.data.ingest.readers.context import excerpt
from kgeflow.models.folder import StoredModel
from kgeflow.models.known import stream_known
from kgeflow.models.labels import UNKNOWN, Labels

EXAMPLES = 3
MAX_LISTED = 10  # relations

# What is known of a relation and a pair of entities is one integer of flags. Each graph has two:
# for the triple from the lower id to the higher, and for its reverse.
OLD, NEW = 0, 2  # the positions of those pairs of flags
HAS_LOST_ENTITY = 16
LINKS = pa.schema([("relation", pa.int32()), ("pair", pa.int64()), ("flags", pa.uint8())])
COUNT_FLAGS = """
    SELECT relation, flags, count(*)
    FROM (SELECT relation, bit_or(flags) AS flags FROM links GROUP BY relation, pair)
    GROUP BY ALL
"""
TRIPLES = pa.schema([(name, pa.int64()) for name in TRIPLE_COLUMNS])
UNTRAINED = "FROM train ANTI JOIN trained USING (head, relation, tail)"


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

    @classmethod
    def between(cls, old: Labels | None, new: Labels) -> "LabelChanges":
        gained = np.flatnonzero(new.active & ~_are_active_in(old, new))
        kept = int(new.active.sum()) - len(gained)
        if old is None:
            return cls(len(gained), 0, kept, new.at(gained[:EXAMPLES]), [])
        lost = np.flatnonzero(old.active & ~_are_active_in(new, old))
        return cls(len(gained), len(lost), kept, new.at(gained[:EXAMPLES]), old.at(lost[:EXAMPLES]))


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
    relations = new.relations.at(np.arange(len(new.relations)))
    if old:
        relations += old.relations.at(np.arange(len(old.relations)))

    def stream_links() -> Iterator[pa.RecordBatch]:
        yield from (_to_links(triples, NEW) for triples in new.stream_known())
        yield from _stream_old_links(old, new) if old else ()

    with _open_database() as database:
        database.register("links", pa.RecordBatchReader.from_batches(LINKS, stream_links()))
        rows = database.execute(COUNT_FLAGS).fetchall()

    counts = np.zeros((len(relations), 5), np.int64)  # the fields of TripleChanges
    for relation, flags, pairs in rows:
        counts[relation] += pairs * np.array(_count_triples(flags))
    present = np.flatnonzero(counts.any(axis=1))
    by_relation = {relations[i]: TripleChanges(*counts[i].tolist()) for i in present}
    most_changed = sorted(by_relation.items(), key=lambda item: -item[1].added - item[1].removed)
    return GraphChanges(
        **vars(TripleChanges(*counts.sum(axis=0).tolist())),
        entities=LabelChanges.between(old.entities if old else None, new.entities),
        relations=LabelChanges.between(old.relations if old else None, new.relations),
        by_relation=dict(most_changed),
    )


def count_untrained(alignment: Alignment) -> dict[str, Ints]:
    """Count each of a dataset's labels in the training triples that a model has not trained on.

    Return the counts by id, under "entities" and "relations".
    """
    dataset = alignment.dataset
    entities = np.zeros(len(dataset.entities), np.int64)
    relations = np.zeros(len(dataset.relations), np.int64)
    with _open_database() as database:
        streams = {"train": dataset.stream("train"), "trained": alignment.stream_known("trained")}
        for name, batches in streams.items():
            records = (pa.record_batch(list(triples.T), schema=TRIPLES) for triples in batches)
            database.register(name, pa.RecordBatchReader.from_batches(TRIPLES, records))
        for batch in pa.RecordBatchReader.from_stream(database.sql(UNTRAINED)):
            np.add.at(entities, batch["head"].to_numpy(), 1)
            np.add.at(entities, batch["tail"].to_numpy(), 1)
            np.add.at(relations, batch["relation"].to_numpy(), 1)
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


@contextmanager
def _open_database() -> Iterator[DuckDBPyConnection]:
    with TemporaryDirectory(prefix="kgeflow-") as scratch, open_database(Path(scratch)) as database:
        yield database


def _stream_old_links(old: StoredModel, new: Dataset) -> Iterator[pa.RecordBatch]:
    entity_ids = _joint_ids(old.entities, new.entities)
    relation_ids = _joint_ids(old.relations, new.relations)
    is_lost = ~_are_active_in(new.entities, old.entities)
    for triples in stream_known(old, "active"):
        heads, _, tails = triples.T
        further_flags = HAS_LOST_ENTITY * (is_lost[heads] | is_lost[tails])
        yield _to_links(renumber(triples, entity_ids, relation_ids), OLD, further_flags)


def _to_links(triples: Ints, position: int, further_flags: Ints | int = 0) -> pa.RecordBatch:
    heads, relations, tails = triples.T
    pairs = np.minimum(heads, tails) << 32 | np.maximum(heads, tails)
    flags = 1 << (position + (heads > tails)) | further_flags
    columns = [relations.astype(np.int32), pairs, flags.astype(np.uint8)]
    return pa.record_batch(columns, schema=LINKS)


def _count_triples(flags: int) -> tuple[int, ...]:
    """What one pair of entities with these flags adds to each field of `TripleChanges`."""
    old = flags >> OLD & 0b11
    new = flags >> NEW & 0b11
    added = (new & ~old).bit_count()
    removed = (old & ~new).bit_count()
    kept = (old & new).bit_count()
    return added, removed, kept, min(added, removed), removed if flags & HAS_LOST_ENTITY else 0


def _joint_ids(old: Labels, new: Labels) -> Ints:
    """Give each old label its id in `new`, or else one of its own after those."""
    ids = new.ids_of(old).astype(np.int64)
    return np.where(ids == UNKNOWN, len(new) + np.arange(len(old)), ids)


def _are_active_in(graph: Labels | None, labels: Labels) -> Bools:
    return graph.are_active(graph.ids_of(labels)) if graph else np.zeros(len(labels), bool)
