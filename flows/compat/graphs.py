"""Reads a graph's files as the peers do, and gives it the ids that they would give it."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kgeflow.arrays import HEAD, RELATION, TAIL, TRIPLE_COLUMNS, Ints
from kgeflow.data.dataset import SPLITS, WEIGHT, Dataset
from kgeflow.data.ingest.numbered import NumberedGraph
from kgeflow.data.ingest.readers.checks import check_rows
from kgeflow.data.ingest.readers.context import Batch, ReadContext
from kgeflow.data.ingest.report import list_warnings
from kgeflow.data.ingest.sources.locating import locate
from kgeflow.data.ingest.sources.unpacking import Unpacker
from kgeflow.errors import InputError, excerpt
from kgeflow.flows.compat.text_files import (
    DICT_FILES,
    TAB,
    TABLES,
    ids_as_names,
    line_blocks,
    open_strictly,
    parse_ids,
    read_lines,
    read_mapping,
    write_mapping,
)
from kgeflow.runtime.progress import Progress, log
from kgeflow.tasks.store import leases
from kgeflow.tasks.store.paths import dataset_folder

FREEBASE_MAPPINGS = ("entity2id.txt", "relation2id.txt")


@dataclass(frozen=True)
class GraphFiles:
    """Where a graph's files are, and how their lines are laid out."""

    splits: Sequence[Path]  # train, and then any valid and test
    mappings: Sequence[Path] = ()  # without them, ids follow the names' first appearance
    order: str = "hrt"  # of the head's, the relation's and the tail's columns
    delimiter: str = TAB
    has_ids: bool = False  # the triples hold ids, and not names
    has_weights: bool = False  # in a fourth column of train

    @classmethod
    def in_folder(cls, folder: Path) -> "GraphFiles":
        """Describe a folder that is laid out as the peers' built-in graphs are."""
        splits = [_find_split(folder / f"{split}.txt") for split in SPLITS]
        if (folder / FREEBASE_MAPPINGS[0]).exists() and not (folder / DICT_FILES[0]).exists():
            return cls(splits, [folder / name for name in FREEBASE_MAPPINGS], "htr", has_ids=True)
        mappings = [folder / name for name in DICT_FILES]
        return cls(splits, mappings if any(map(Path.exists, mappings)) else ())

    @property
    def folder(self) -> Path:
        return self.splits[0].parent

    def read(self) -> NumberedGraph:
        id_maps = map(self._read_ids, self.mappings) if self.mappings else (IdMap(), IdMap())
        entities, relations = id_maps
        splits: dict[str, Ints] = {}
        weights = []
        with Progress("read", None, "triples") as progress:
            for split, file in zip(SPLITS, self.splits, strict=False):
                parts: list[Ints] = [np.empty((0, 3), np.int32)]
                with open_strictly(file) as context:
                    for batch in self._batches(context, self.has_weights and split == "train"):
                        table = check_rows(batch, {}, context)
                        parts.append(_to_ids(batch, entities, relations, context))
                        if WEIGHT in batch.columns:
                            weights.append(np.array(table[WEIGHT]))
                        progress.advance(len(table))
                splits[split] = np.concatenate(parts)
        if not len(splits["train"]):
            raise InputError(f"{self.splits[0]} is empty. Give a file of triples to train on.")
        train_weights = np.concatenate(weights) if weights else None
        return NumberedGraph(entities.names, relations.names, splits, train_weights)

    def _read_ids(self, mapping: Path) -> "IdMap":
        if not self.has_ids:
            names = read_mapping(mapping, self.delimiter)
            return IdMap(mapping, names, {name: i for i, name in enumerate(names.to_pylist())})
        try:
            names = read_mapping(mapping, self.delimiter)
        except InputError as error:  # DGL-KE reads only how many ids there are
            lines, _ = read_lines(mapping)
            log.warning("Ids will stand for the names. %s", str(error).partition(". ")[0])
            first = lines[0].as_py()
            starts_with_count = mapping.name in FREEBASE_MAPPINGS and first.isdecimal()
            names = ids_as_names(int(first) if starts_with_count else len(lines))
        return IdMap(mapping, names, by_name=None)

    def _batches(self, context: ReadContext, has_weights: bool) -> Iterator[Batch]:
        """Cut a file's lines into columns. Every line must have as many as the first."""
        positions = {role: self.order.index(role[0]) for role in TRIPLE_COLUMNS}
        if has_weights:
            positions[WEIGHT] = 3
        width = 0
        for lines, line_numbers in line_blocks(context):
            cells = pc.split_pattern(lines, self.delimiter)
            widths = np.array(pc.list_value_length(cells))
            # A column of weights may be there even if it is not used.
            width = width or int(np.clip(widths[0], len(positions), 4))
            wrong = np.flatnonzero(widths != width)
            if len(wrong):
                row = wrong[0]
                context.reject(
                    line_numbers[row],
                    f"the delimiter {self.delimiter!r} cuts {excerpt(lines[row].as_py())} into "
                    f"{widths[row]} column(s), not {width}",
                )
            columns = {role: pc.list_element(cells, i) for role, i in positions.items()}
            yield Batch(columns, line_numbers.tolist())


@dataclass
class IdMap:
    """Gives the entities, or the relations, their ids.

    With a mapping file the ids are fixed. Without one, each new name gets the next id.
    """

    mapping: Path | None = None
    mapped_names: pa.Array | None = None
    by_name: dict[str, int] | None = field(default_factory=dict)  # None if the triples hold ids

    @property
    def names(self) -> pa.Array:
        return self.mapped_names or pa.array(list(self.by_name or ()), pa.large_string())

    def encode(self, cells: pa.Array) -> Ints:
        """Return each cell's id, or -1 for one that the mapping lacks."""
        by_name = self.by_name
        if by_name is None:
            return parse_ids(cells, len(self.names))
        encoded = cells.dictionary_encode()  # in the order of first appearance
        distinct = [
            by_name.get(name, -1) if self.mapping else by_name.setdefault(name, len(by_name))
            for name in encoded.dictionary.to_pylist()
        ]
        ids: Ints = np.array(distinct, np.int64).take(encoded.indices)
        return ids


def _to_ids(batch: Batch, entities: IdMap, relations: IdMap, context: ReadContext) -> Ints:
    """Return a batch's triples as ids: [n, 3]."""
    size = len(batch.lines)
    ends = pa.concat_arrays([batch.columns["head"], batch.columns["tail"]])
    # The peers number entities as they meet them: line by line, and the head before the tail.
    in_reading_order = ends.take(np.arange(2 * size).reshape(2, size).T.ravel())
    triples = np.empty((size, 3), np.int32)
    triples[:, [HEAD, TAIL]] = entities.encode(in_reading_order).reshape(size, 2)
    triples[:, RELATION] = relations.encode(batch.columns["relation"])
    unknown = np.argwhere(triples < 0)
    if len(unknown):
        row, column = unknown[0]
        role = TRIPLE_COLUMNS[column]
        ids = relations if column == RELATION else entities
        among = "names" if ids.by_name else f"{len(ids.names):,} ids"
        value = excerpt(batch.columns[role][row].as_py())
        context.reject(
            batch.lines[row], f"the {role} {value} is not among the {among} of {ids.mapping}"
        )
    return triples


def fetch_graph(name: str, folder: Path) -> None:
    """Put a public graph where DGL-KE would have unpacked it, with its mappings."""
    with TemporaryDirectory() as scratch:
        layout = Unpacker(Path(scratch)).expand(locate(name, Path(scratch)))
        files = {f"{split}.txt": file for split, [file, *_] in layout.splits.items()}
        for file_name, table in zip(DICT_FILES, TABLES, strict=True):
            if table in layout.dictionaries:
                files[file_name] = layout.dictionaries[table]
        folder.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=folder.parent, prefix=".") as beside:
            draft = Path(beside, name)
            draft.mkdir()
            for file_name, file in files.items():
                shutil.copyfile(file.path, draft / file_name)
            copied = GraphFiles.in_folder(draft)
            if not copied.mappings:
                for file_name, names in zip(DICT_FILES, copied.read().labels, strict=True):
                    write_mapping(draft / file_name, names)
            draft.rename(folder)
    log.info("%s is now in %s", name, folder)


@contextmanager
def stored_dataset(graph: NumberedGraph) -> Iterator[Dataset]:
    """Keep a graph as a dataset in kgeflow's store, until `kgeflow prune` frees it."""
    with leases.take_lease() as lease:
        report = graph.write_to(lease.hold(dataset_folder(graph.fingerprint)))
        if repeats := sum(report.duplicates.values()):
            log.warning("Repeated triples, which count once: %s", f"{repeats:,}")
        for warning in list_warnings(replace(report, inverse_leaks=[])):
            log.warning("%s", warning)
        yield Dataset.open(report.path)


def _find_split(file: Path) -> Path:
    """Return the file, or else a compressed one of that name, such as train.txt.gz."""
    return file if file.exists() else next(file.parent.glob(f"{file.name}.*z*"), file)
