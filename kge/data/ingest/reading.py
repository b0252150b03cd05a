"""The second step of ingestion: reading all of a source's files as one stream of valid triples."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from operator import itemgetter

import pyarrow as pa
from duckdb import DuckDBPyConnection

from kgeflow.arrays import TRIPLE_COLUMNS
from kgeflow.data.dataset import SPLITS, WEIGHT
from kgeflow.data.ingest.assumptions import check_column_order, check_is_no_header
from kgeflow.data.ingest.entities import EntitiesFile, read_node_file
from kgeflow.data.ingest.options import IngestOptions
from kgeflow.data.ingest.readers import detection, neo4j
from kgeflow.data.ingest.readers.checks import check_rows
from kgeflow.data.ingest.readers.columns.names import NEGATED, NODE
from kgeflow.data.ingest.readers.context import BadRows, Batch, ReadContext
from kgeflow.data.ingest.readers.dictionaries import Dictionary, are_ids, read_dictionary
from kgeflow.data.ingest.readers.nodes import Nodes
from kgeflow.data.ingest.readers.times import TIME, TimeReader
from kgeflow.data.ingest.sources.bundles import first_line
from kgeflow.data.ingest.sources.files import File, Layout, SplitFiles, split_of
from kgeflow.errors import InputError
from kgeflow.io.folders import Json
from kgeflow.runtime.progress import Progress

EXAMPLE_COUNT = 3

Triple = tuple[str, ...]


def read_in_order(layout: Layout, options: IngestOptions, keeps_negated: bool) -> Iterator[Triple]:
    """Yield the labels of each row of a source, with any repeats, and without weights or times."""
    unused = {WEIGHT, TIME, *[NEGATED] * keeps_negated}
    id_spaces = find_id_spaces(layout)
    for file in layout.triple_files:
        context = ReadContext(file, options, id_spaces=id_spaces)
        for batch in detection.read(context):
            labels = {role: own for role, own in batch.columns.items() if role not in unused}
            table = check_rows(batch._replace(columns=labels), {}, context)
            yield from zip(*(table[role].to_pylist() for role in TRIPLE_COLUMNS), strict=True)


def find_id_spaces(layout: Layout) -> set[str]:
    return neo4j.id_spaces(map(first_line, layout.files))


class SourceReader:
    """Reads each file of a source with its format's reader, and checks the files together.

    Call `read` first and exhaust it. Only then are `row_counts`, `times` and `summary` complete.
    """

    def __init__(self, layout: Layout, options: IngestOptions, limit: int | None = None) -> None:
        """With a `limit`, only so many rows of each file are read."""
        self._limit = limit
        self._nodes = Nodes()  # as the files describe them
        self._node_files = layout.nodes
        self._id_spaces = find_id_spaces(layout)
        self.row_counts = dict.fromkeys(SPLITS, 0)  # valid rows, duplicates included
        self.times = TimeReader(options.date_order) if options.time else None
        self._options = options
        self.bad_rows = BadRows()
        self._splits = self._find_split_tables(layout) or layout.splits
        self._dictionary_files = {} if options.dictionaries == "ignore" else layout.dictionaries
        self._dictionaries: dict[str, Dictionary] | None = None  # until the first batch is seen
        self._contexts: list[tuple[str, ReadContext]] = []  # each with its split or dictionary kind
        self._examples: list[Triple] = []
        self._first_triples: dict[File, Triple] = {}

    @property
    def has_splits(self) -> bool:
        return len(self._splits) > 1

    def read(self) -> Iterator[tuple[str, pa.Table]]:
        """Yield tables of labelled triples, each with the name of its split."""
        with Progress("read", None, "triples") as progress:
            for split, files in self._splits.items():
                for file in files:
                    for table in self._read_file(split, file):
                        self.row_counts[split] += len(table)
                        progress.advance(len(table))
                        yield split, table
        for file in self._node_files[: 0 if self._limit else None]:
            self._contexts.append(("nodes", read_node_file(self._new_context(file))))
        self._check_files_agree()
        self._check_not_empty()

    def read_entities(self, file: File | None) -> EntitiesFile | None:
        """Join what any entities file says with what the source has said of its own nodes."""
        _, last = self._contexts[-1]
        own = EntitiesFile.of_nodes(last) if self._nodes.by_label else None
        if file is None:
            return own
        return EntitiesFile.read(file, self._options, self.bad_rows, self._id_spaces).over(own)

    def check_assumptions(self, database: DuckDBPyConnection) -> None:
        """Refuse the source if the numbered graph contradicts a guess at its header or columns."""
        _, first = self._contexts[0]
        row = self._examples[0]
        starts_differ = self.has_splits and len(set(self._first_triples.values())) > 1
        if first.assumes_no_header and not starts_differ:  # a header would start every split
            check_is_no_header(row, self.row_counts["train"], database, first)
        if first.assumes_column_order:
            check_column_order(row, database, first)

    def summary(self) -> Json:
        """Return the manifest's entries on how each file was read, and on what was left out."""
        files = [
            {
                "file": str(context.file),
                "holds": contents,
                "format": context.format,
                "details": context.details,
                "columns": context.column_names,
            }
            for contents, context in self._contexts
        ]
        unused_times = (name for _, context in self._contexts for name in context.unused_times)
        return {
            "files": files,
            "unused_times": list(dict.fromkeys(unused_times)),
            "examples": self._examples,
            "skipped_rows": self.bad_rows.count,
            "skipped": sorted(self.bad_rows.listed, key=itemgetter("file", "line")),
            "negated": sum(context.negated_count for _, context in self._contexts),
            "literals": sum(context.literal_count for _, context in self._contexts),
        }

    def _find_split_tables(self, layout: Layout) -> SplitFiles | None:
        """Find the splits of a lone workbook or database that has a table for each."""
        file, *others = layout.triple_files
        if others or self._options.table or self._options.query:
            return None
        names = detection.list_tables(ReadContext(file, self._options))
        tables = {split_of(name): replace(file, table=name) for name in names}
        splits = {split: [tables[split]] for split in SPLITS if split in tables}
        return splits if "train" in splits and len(splits) > 1 else None

    def _read_file(self, split: str, file: File) -> Iterator[pa.Table]:
        context = self._new_context(file)
        self._contexts.append((split, context))
        for batch in detection.read(context):
            if self._dictionaries is None:
                self._dictionaries = self._read_dictionaries(batch)
            if f"{NODE}/id" not in batch.columns:  # rows of nodes do not count toward the limit
                batch = batch.first(self._limit)
            table = check_rows(batch, self._dictionaries, context, self.times)[: self._limit]
            self._keep_examples(file, table)
            yield table
            if self._limit and len(table):
                break

    def _new_context(self, file: File) -> ReadContext:
        return ReadContext(
            file,
            self._options,
            self.bad_rows,
            len(self._contexts),
            self.has_splits,
            nodes=self._nodes,
            id_spaces=self._id_spaces,
        )

    def _read_dictionaries(self, first_batch: Batch) -> dict[str, Dictionary]:
        """Read the dictionaries whose columns hold ids. Beside labels, they have nothing to add."""
        dictionaries = {}
        for kind, file in self._dictionary_files.items():
            column = first_batch.columns.get("head" if kind == "entity" else kind)
            if not column or are_ids(column).true_count <= len(column) / 2:
                continue
            context = self._new_context(file)
            dictionary = read_dictionary(context)
            if dictionary and (self._options.dictionaries or dictionary.applies_to(column)):
                dictionaries[kind] = dictionary
                self._contexts.append((kind, context))
        return dictionaries

    def _keep_examples(self, file: File, table: pa.Table) -> None:
        rows = table[:EXAMPLE_COUNT].select(TRIPLE_COLUMNS).to_pylist()
        triples = [tuple(row.values()) for row in rows]
        self._examples = [*self._examples, *triples][:EXAMPLE_COUNT]
        if triples:
            self._first_triples.setdefault(file, triples[0])

    def _check_files_agree(self) -> None:
        """Refuse files that were read in different ways, as when only one kept its header."""
        contexts = [context for _, context in self._contexts if context.column_order]
        by_quotes = {context.details.get("quotes"): context.file for context in contexts}
        if "csv" in by_quotes and "literal" in by_quotes:
            raise InputError(
                f"Quotes enclose fields in {by_quotes['csv']} (--quotes csv), but belong to the "
                f"labels in {by_quotes['literal']} (--quotes literal). Choose one for both."
            )
        headerless = [
            context
            for context in contexts
            if context.format in ("text", "xlsx", "xls") and "header" not in context.details
        ]
        for one, other in product(headerless, contexts):
            if one.column_order != other.column_order:
                raise InputError(
                    f"The columns differ: read {other.file} as {', '.join(other.column_order)} but "
                    f"{one.file} as {', '.join(one.column_order)}. Give each file the same header."
                )

    def _check_not_empty(self) -> None:
        if self.row_counts["train"]:
            return
        files = ", ".join(map(str, self._splits["train"]))
        message = f"{files} is empty: it holds no triples to train on"
        if literals := self.summary()["literals"]:
            message += f"; {literals:,} statements about literals were left out"
        if self.bad_rows.count:
            message += f"; {self.bad_rows.count:,} bad rows were skipped"
        raise InputError(f"{message}.")
