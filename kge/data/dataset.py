"""The dataset folder, which `kgeflow ingest` writes and every later stage reads."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from kgeflow.arrays import RELATION, TRIPLE_COLUMNS, Floats, Ints
from kgeflow.errors import InputError, excerpt
from kgeflow.io.folders import FolderFormat, Json, PathLike, absolute
from kgeflow.models.labels import ENTITIES, RELATIONS, Labels
from kgeflow.models.suggestions import suggest_label

SPLITS = ("train", "valid", "test")
SPLIT_FILES = {split: f"{split}/part-0.parquet" for split in SPLITS}
TRIPLES_PER_READ = 2**18
RETIRED = "retired.parquet"  # triples that a predecessor trained on, and that train lacks
WEIGHT = "weight"  # a column that the splits may have. Held-out triples need it only for a refit

DATASET = FolderFormat(
    "dataset",
    version=1,
    made_by="kgeflow ingest",
    contents=frozenset({ENTITIES, RELATIONS, RETIRED, *SPLIT_FILES.values()}),
)


@dataclass(frozen=True)
class Dataset:
    """An opened dataset folder. Its labels are in memory, and its triples are streamed."""

    path: Path
    manifest: Json
    digest: str  # the SHA-256 of its labels and triples
    sizes: dict[str, int]  # triples in each split
    entities: Labels
    relations: Labels

    @classmethod
    def open(cls, folder: PathLike) -> "Dataset":
        """Open a folder, and check that each split has as many triples as the manifest says."""
        path = absolute(folder)
        manifest = DATASET.read_manifest(path)
        with DATASET.reading(path / DATASET.manifest):
            digest = manifest["digest"]
            sizes = {split: manifest["triples"][split] for split in SPLITS}
        for split, size in sizes.items():
            with DATASET.reading(path / split):
                found = sum(pq.read_metadata(file).num_rows for file in _files(path / split))
                if found != size:
                    raise ValueError(f"it holds {found:,} triples, not {size:,}")
        entities = Labels.read(path / ENTITIES, DATASET)
        relations = Labels.read(path / RELATIONS, DATASET)
        return cls(path, manifest, digest, sizes, entities, relations)

    @property
    def is_weighted(self) -> bool:
        return bool(self.manifest.get("weighted"))

    def without_test(self) -> "Dataset":
        """The same dataset, as if its test split were empty."""
        return replace(self, sizes=self.sizes | {"test": 0})

    def stream(self, split: str, batch_size: int = TRIPLES_PER_READ) -> Iterator[Ints]:
        """Yield a split as [n, 3] arrays of at most `batch_size`, always in the same order."""
        return (triples for triples, _ in self.stream_weighted(split, batch_size))

    def stream_weighted(
        self, split: str = "train", batch_size: int = TRIPLES_PER_READ
    ) -> Iterator[tuple[Ints, Floats | None]]:
        """Yield what `stream` does, with each batch's edge weights [n] if the split has them."""
        needs_weights = split == "train" and self.is_weighted
        limits = (len(self.entities), len(self.relations), len(self.entities))
        for file in _files(self.path / split) if self.sizes[split] else ():
            with DATASET.reading(file):
                for triples, weights in read_triples(file, batch_size):
                    if triples.min() < 0 or (triples >= limits).any():
                        raise ValueError("it holds an id that has no label")
                    if needs_weights and not _are_positive(weights):
                        raise ValueError("it lacks a positive weight for each triple")
                    yield triples, weights

    def split(self, name: str, relations: Sequence[str] | None = None) -> "Split":
        """Choose a split, or only its triples of the relations with these labels."""
        return Split(self, name, None if relations is None else self.relation_ids(relations))

    def relation_ids(self, labels: Sequence[str]) -> Ints:
        """The ids of relations that a user has named, which must be in the graph."""
        ids = np.array([self.relations.id_of(label) for label in labels], np.int64)
        for label in compress(labels, ~self.relations.are_active(ids)):
            suggestion = suggest_label(label, self.relations, "relation")
            raise InputError(f"The graph has no relation {excerpt(label)}.{suggestion}")
        return ids

    def stream_retired(self) -> Iterator[Ints]:
        """Yield the triples that a predecessor trained on, and that train lacks."""
        if "changes" in self.manifest:  # it has a predecessor
            with DATASET.reading(self.path / RETIRED):
                yield from (triples for triples, _ in read_triples(self.path / RETIRED))

    def stream_known(self) -> Iterator[Ints]:
        """Yield the triples of every split."""
        for split in SPLITS:
            yield from self.stream(split)


@dataclass(frozen=True)
class Split:
    """One of a dataset's splits, or only some relations' triples in it."""

    dataset: Dataset
    name: str
    relations: Ints | None

    @cached_property
    def size(self) -> int:
        whole = self.dataset.sizes[self.name]
        return whole if self.relations is None else sum(map(len, self.stream()))

    def stream(self, batch_size: int = TRIPLES_PER_READ) -> Iterator[Ints]:
        """Yield the triples as `Dataset.stream` does."""
        for triples in self.dataset.stream(self.name, batch_size):
            yield self.select(triples)

    def select(self, triples: Ints) -> Ints:
        """Those of any triples [n, 3] that have one of its relations."""
        if self.relations is None:
            return triples
        return triples[np.isin(triples[:, RELATION], self.relations)]


def read_triples(
    file: Path, batch_size: int = TRIPLES_PER_READ
) -> Iterator[tuple[Ints, Floats | None]]:
    """Yield a Parquet file's triples [n, 3], and their weights [n] if it has any."""
    with pq.ParquetFile(file, pre_buffer=False) as parquet:
        for batch in parquet.iter_batches(batch_size, use_threads=False):
            columns = [batch[name].to_numpy() for name in TRIPLE_COLUMNS]
            weights = batch[WEIGHT].to_numpy() if WEIGHT in batch.column_names else None
            yield np.stack(columns, axis=1, dtype=np.int64), weights


def _are_positive(weights: Floats | None) -> bool:
    return weights is not None and bool(((weights > 0) & (weights < np.inf)).all())


def _files(split_folder: Path) -> list[Path]:
    return sorted(split_folder.glob("*.parquet"))
