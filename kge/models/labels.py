"""Reading and writing the label files of datasets and models, in which row i names id i."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ..arrays import Bools, Ints
from ..io.folders import FolderFormat

ENTITIES = "entities.parquet"
RELATIONS = "relations.parquet"
UNKNOWN = -1  # the id of a label that is not there


@dataclass(frozen=True)
class Labels:
    """The labels of a graph's entities, or of its relations. Each array is indexed by id."""

    texts: pa.Array
    active: Bools  # false once a label has left the graph: never a negative or a candidate
    train_degree: Ints  # how often it occurs in the training triples

    @classmethod
    def read(cls, path: Path, folder_format: FolderFormat) -> "Labels":
        with folder_format.reading(path):
            table = pq.ParquetFile(path).read().sort_by("id")
            if not np.array_equal(table["id"], np.arange(len(table))):
                raise ValueError("its ids do not count from 0 without gaps")
            texts = table["label"].cast(pa.large_string()).combine_chunks()
            return cls(texts, np.array(table["active"]), np.array(table["train_degree"]))

    def write(self, path: Path) -> None:
        columns = {
            "id": np.arange(len(self), dtype=np.int32),
            "label": self.texts,
            "active": self.active,
            "train_degree": self.train_degree,
        }
        with path.open("wb") as file:
            pq.write_table(pa.table(columns), file)

    @cached_property
    def is_trained(self) -> Bools:
        """Which labels are in a training triple. The others' rows say nothing about them."""
        return self.active & (self.train_degree > 0)

    def __len__(self) -> int:
        return len(self.texts)

    def __getitem__(self, index: int) -> str:
        return str(self.texts[index].as_py())

    def at(self, ids: Ints) -> list[str]:
        """The labels of some ids."""
        return list(self.texts.take(ids).to_pylist())

    def id_of(self, label: str) -> int:
        """The id of a label, or UNKNOWN."""
        return self._ids.get(label, UNKNOWN) if isinstance(label, str) else UNKNOWN

    def ids_of(self, other: "Labels") -> Ints:
        """For each id of `other`, the id that its label has here, or UNKNOWN."""
        return np.array(pc.index_in(other.texts, self.texts).fill_null(UNKNOWN))

    def are_active(self, ids: Ints) -> Bools:
        """Which of some ids, among which UNKNOWN may be, are those of active labels."""
        are_active: Bools = (ids != UNKNOWN) & self.active[ids]
        return are_active

    def degrees_in(self, other: "Labels") -> Ints:
        """For each id here, the `train_degree` that its label has there, or 0."""
        ids = other.ids_of(self)
        return np.where(ids == UNKNOWN, 0, other.train_degree[ids])

    @cached_property
    def _ids(self) -> dict[str, int]:
        return {label: index for index, label in enumerate(self.texts.to_pylist())}
