"""Reading and writing the label files of datasets and models, in which row i names id i."""

from bisect import bisect_left
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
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
MAX_STRING_BYTES = 2**31 - 2  # in one array of Arrow's type `string`
MAX_LABELS_IN_DICT = 2**21  # at over 100 bytes each. More are looked up by bisection
UNKNOWN = -1  # the id of a label that is not there
COLUMNS = ("id", "label", "active", "train_degree")  # any further one is an attribute

TYPE = "type"  # a sorted list
NAME = "name"
DESCRIPTION = "description"
FROM_TEXT = "from_text"  # true if the entity's row was derived from its text, and not from triples


@dataclass(frozen=True)
class Labels:
    """A graph's entities, or its relations, with what is known of them. Arrays go by id."""

    texts: pa.Array
    active: Bools  # false once a label has left the graph: never a negative or a candidate
    train_degree: Ints  # how often it occurs in the training triples
    attributes: Mapping[str, pa.Array] = field(default_factory=dict)  # null where unknown

    @classmethod
    def read(cls, path: Path, folder_format: FolderFormat) -> "Labels":
        with folder_format.reading(path):
            table = pq.ParquetFile(path, pre_buffer=False).read(use_threads=False)
            if not _counts_from_zero(table["id"]):
                table = join_columns(table).sort_by("id")
            if not _counts_from_zero(table["id"]):
                raise ValueError("its ids do not count from 0 without gaps")
            labels = cls.of(table)
        del table
        pa.default_memory_pool().release_unused()  # or it keeps several times the labels' size
        return labels

    @classmethod
    def of(cls, table: pa.Table) -> "Labels":
        """Take a table that is in the order of the ids."""
        return cls(
            texts=join_chunks(table["label"].cast(pa.large_string())),
            active=np.array(table["active"]),
            train_degree=np.array(table["train_degree"]),
            attributes={
                name: join_chunks(table[name]) for name in table.column_names if name not in COLUMNS
            },
        )

    def to_table(self) -> pa.Table:
        columns = {
            "id": np.arange(len(self), dtype=np.int32),
            "label": self.texts,
            "active": self.active,
            "train_degree": self.train_degree,
        }
        return pa.table({**columns, **self.attributes})

    def write(self, path: Path) -> None:
        with path.open("wb") as file:
            pq.write_table(self.to_table(), file)

    def with_attributes(self, attributes: Mapping[str, pa.Array]) -> "Labels":
        return replace(self, attributes={**self.attributes, **attributes})

    def with_attributes_of(self, other: "Labels") -> "Labels":
        """Take the attributes that the same labels have elsewhere."""
        ids = pc.index_in(self.texts, other.texts)
        return self.with_attributes({name: own.take(ids) for name, own in other.attributes.items()})

    def with_names(self, names: Mapping[str, str]) -> "Labels":
        """Give some labels other names, by label."""
        given = pa.array(map(names.get, self.texts.to_pylist()), pa.string())
        return self.with_attributes({NAME: pc.coalesce(given, self._text_column(NAME))})

    @property
    def has_names(self) -> bool:
        return NAME in self.attributes

    @cached_property
    def descriptions(self) -> pa.Array:
        """The text that stands for each label: its description, or else its name, or null."""
        return pc.coalesce(self._text_column(DESCRIPTION), self._text_column(NAME))

    @cached_property
    def is_only_described(self) -> Bools:
        """Which labels are in no training triple, and have a name, a type or a description."""
        known = [self.attributes[n] for n in (NAME, TYPE, DESCRIPTION) if n in self.attributes]
        has_any = np.any([column.is_valid() for column in known], axis=0)
        found: Bools = self.active & (self.train_degree == 0) & has_any
        return found

    @cached_property
    def is_trained(self) -> Bools:
        """Which labels have a row that was fitted to them. The others' rows say nothing."""
        return self.active & ((self.train_degree > 0) | self.is_from_text)

    @cached_property
    def is_from_text(self) -> Bools:
        if FROM_TEXT not in self.attributes:
            return np.zeros(len(self), bool)
        return np.asarray(self.attributes[FROM_TEXT].fill_null(False))

    def __len__(self) -> int:
        return len(self.texts)

    def __getitem__(self, index: int) -> str:
        return str(self.texts[index].as_py())

    def at(self, ids: Ints) -> list[str]:
        """The labels of some ids."""
        return list(self.texts.take(ids).to_pylist())

    def strings_at(self, ids: Ints) -> pa.Array:
        """The same in Arrow's type `string`. A slice of `texts` could lie beyond its reach."""
        return self.texts.take(ids).cast(pa.string())

    def name_at(self, index: int) -> str | None:
        name: str | None = self.attributes[NAME][index].as_py() if self.has_names else None
        return name

    def readable(self, index: int) -> str:
        """An id's name, or else its label."""
        return self.name_at(index) or self[index]

    def ids_named(self, name: str) -> list[int]:
        """The ids of the active labels with this name. Its case counts only to tell them apart."""
        ids = self._ids_by_name.get(name.strip().casefold(), []) if isinstance(name, str) else []
        return [index for index in ids if self.name_at(index) == name] or ids

    def id_of(self, label: str) -> int:
        """The id of a label, or UNKNOWN."""
        if not isinstance(label, str):
            return UNKNOWN
        if len(self) <= MAX_LABELS_IN_DICT:
            return self._ids.get(label, UNKNOWN)
        place = bisect_left(self._order, label, key=self.__getitem__)
        is_found = place < len(self) and self[self._order[place]] == label
        return int(self._order[place]) if is_found else UNKNOWN

    def ids_of(self, other: "Labels") -> Ints:
        """For each id of `other`, the id that its label has here, or UNKNOWN."""
        shared = min(len(self), len(other))
        # A model has its dataset's ids, and so do later datasets. That saves a large hash table.
        if self.texts[:shared].equals(other.texts[:shared]):
            ids = np.arange(len(other), dtype=np.int32)
            ids[shared:] = UNKNOWN
            return ids
        return np.array(pc.index_in(other.texts, self.texts).fill_null(UNKNOWN))

    def are_active(self, ids: Ints) -> Bools:
        """Which of some ids, among which UNKNOWN may be, are those of active labels."""
        are_active: Bools = (ids != UNKNOWN) & self.active[ids]
        return are_active

    def degrees_in(self, other: "Labels") -> Ints:
        """For each id here, the `train_degree` that its label has there, or 0."""
        ids = other.ids_of(self)
        return np.where(ids == UNKNOWN, 0, other.train_degree[ids])

    def _text_column(self, name: str) -> pa.Array:
        return self.attributes.get(name, pa.nulls(len(self), pa.string()))

    @cached_property
    def _ids_by_name(self) -> dict[str, list[int]]:
        ids: dict[str, list[int]] = {}
        for index, name in enumerate(self.attributes[NAME].to_pylist() if self.has_names else ()):
            if name and self.active[index]:
                ids.setdefault(name.casefold(), []).append(index)
        return ids

    @cached_property
    def _order(self) -> Ints:
        """The ids in the order of their labels."""
        return np.asarray(pc.sort_indices(self.texts), np.int32)

    @cached_property
    def _ids(self) -> dict[str, int]:
        return {label: index for index, label in enumerate(self.texts.to_pylist())}


def _counts_from_zero(ids: pa.ChunkedArray) -> bool:
    return np.array_equal(ids, np.arange(len(ids), dtype=np.int32))


def join_chunks(column: pa.ChunkedArray) -> pa.Array:
    """Make a column one array, of a type that holds it."""
    if column.type == pa.string() and column.nbytes > MAX_STRING_BYTES:
        column = column.cast(pa.large_string())
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def join_columns(table: pa.Table) -> pa.Table:
    """Ready a table for taking or sorting rows, which fails on over 2 GiB of `string`."""
    return pa.table(list(map(join_chunks, table.columns)), table.column_names)
