"""Reading an entities file, which gives entities their types, names and descriptions."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kgeflow.data.ingest.options import IngestOptions
from kgeflow.data.ingest.readers import detection, neo4j
from kgeflow.data.ingest.readers.columns.entities import ID, EntityColumns
from kgeflow.data.ingest.readers.context import BadRows, ReadContext, are_blank
from kgeflow.data.ingest.readers.nodes import ATTRIBUTES
from kgeflow.data.ingest.sources.files import File, Layout
from kgeflow.data.ingest.sources.locating import Selection, Source, locate
from kgeflow.data.ingest.sources.unpacking import Unpacker
from kgeflow.errors import InputError, excerpt
from kgeflow.io.folders import Json
from kgeflow.models.labels import TYPE, join_chunks, join_columns
from kgeflow.models.types import TYPE_LIST, split_types

LINE = "line"


@dataclass(frozen=True)
class EntitiesFile:
    """What an entities file says, and how it was read."""

    table: pa.Table  # `label`, each once, and the attributes that the file has. Empty ones are null
    context: ReadContext

    @classmethod
    def read(
        cls, file: File, options: IngestOptions, bad_rows: BadRows, id_spaces: set[str]
    ) -> Self:
        """Read the file of --entities, which may also be a graph whose nodes are described."""
        own = IngestOptions(
            encoding=options.encoding,
            table=options.entity_table,
            skip_bad_rows=options.skip_bad_rows,
        )
        roles = EntityColumns(options.entity_columns)
        with TemporaryDirectory() as scratch:
            unpacked = _only_file(Unpacker(Path(scratch)).expand(Layout.single(file)), file)
            context = ReadContext(
                unpacked, own, bad_rows, roles=roles, wants_only_nodes=True, id_spaces=id_spaces
            )
            tables = list(_read_rows(context))
        if not sum(map(len, tables)):
            return cls.of_nodes(context)
        table = _merge_repeats(_with_types(pa.concat_tables(tables)), context)
        return cls(table.drop_columns(LINE).rename_columns({ID: "label"}), context)

    @classmethod
    def of_nodes(cls, context: ReadContext) -> Self:
        """Take the nodes that reading a graph has found."""
        if not context.nodes.by_label:
            raise context.error(
                "holds no entities. Give a table with a header and a row for each, or a graph "
                "whose nodes have types, names or descriptions."
            )
        return cls(_with_types(context.nodes.to_table()), context)

    def over(self, other: "EntitiesFile | None") -> "EntitiesFile":
        """Add what another file says, where this one says nothing."""
        if other is None:
            return self
        both = (self.table, other.table)
        listed = pa.concat_tables(own.select(["label"]) for own in both)
        labels = pc.unique(join_chunks(listed["label"]))
        rows = [attributes_of(labels, own) for own in both]
        columns = {
            name: pc.coalesce(*found)
            for name in ATTRIBUTES
            if (found := [own[name] for own in rows if name in own.column_names])
        }
        return replace(self, table=pa.table({"label": labels} | columns))

    @property
    def summary(self) -> Json:
        context = self.context
        return {
            "file": str(context.file),
            "format": context.format,
            "details": context.details,
            "columns": context.column_names,
        }


def attributes_of(labels: pa.Array, table: pa.Table) -> pa.Table:
    """Look labels up in a table like an `EntitiesFile`'s. Those that it lacks get nulls."""
    rows = pc.index_in(labels.cast(pa.large_string()), table["label"])
    return join_columns(table.drop_columns("label")).take(rows)


def read_node_file(context: ReadContext) -> ReadContext:
    """Add a property graph's file of nodes to the context's `nodes`. Return how it was read."""
    shared = context.options.model_dump(include={"encoding", "delimiter", "skip_bad_rows"})
    roles = EntityColumns(None, needs_attributes=False)
    own = replace(context, options=IngestOptions(**shared), roles=roles, wants_only_nodes=True)
    for table in _read_rows(own):
        own.nodes.add_table(table.drop_columns(LINE).rename_columns({ID: "label"}))
    return own


def locate_entities(source: Source, scratch: Path, options: IngestOptions) -> File:
    """Find or fetch an entities file, as `locate` does a source."""
    folder = scratch / "entities"
    folder.mkdir(exist_ok=True)
    return _only_file(locate(source, folder, Selection(table=options.entity_table)), source)


def read_entities(source: Source, options: IngestOptions) -> pa.Table:
    """Read an entities file by itself, into the table of an `EntitiesFile`."""
    with TemporaryDirectory() as downloads:
        file = locate_entities(source, Path(downloads), options)
        return EntitiesFile.read(file, options, BadRows(), set()).table


def _only_file(layout: Layout, source: object) -> File:
    first, *others = layout.files
    if others:
        raise InputError(f"{source} holds several files. Give one of them as --entities.")
    return first


def _read_rows(context: ReadContext) -> Iterator[pa.Table]:
    for batch in detection.read(context):
        columns = {
            role: pc.if_else(are_blank(own), None, pc.utf8_trim_whitespace(own))
            for role, own in batch.columns.items()
        }
        has_id = np.asarray(columns[ID].is_valid())
        is_filled = np.any([np.asarray(own.is_valid()) for own in columns.values()], axis=0)
        for row in np.flatnonzero(is_filled & ~has_id).tolist():
            context.reject(batch.lines[row], "the id is empty")
        columns[ID] = batch.columns[ID]  # a label is kept exactly as typed
        table = pa.table(columns | {LINE: np.array(batch.lines)}).filter(has_id)
        yield table.set_column(0, ID, neo4j.with_id_space(table[ID], ID, context))


def _with_types(table: pa.Table) -> pa.Table:
    if TYPE not in table.column_names:
        return table
    return table.set_column(table.column_names.index(TYPE), TYPE, _parse_types(table[TYPE]))


def _parse_types(cells: pa.ChunkedArray) -> pa.Array:
    """Cut each cell into sorted types. Of spellings that differ in case, the commonest stays."""
    encoded = cells.combine_chunks().dictionary_encode()
    lists = list(map(split_types, encoded.dictionary.to_pylist()))
    sizes = np.bincount(encoded.indices.drop_null(), minlength=len(lists)).tolist()
    uses: Counter[str] = Counter()
    for types, size in zip(lists, sizes, strict=True):
        uses.update(dict.fromkeys(types, size))
    spelling = {name.casefold(): name for name in sorted(uses, key=lambda name: (uses[name], name))}
    distinct = [sorted({spelling[name.casefold()] for name in types}) or None for types in lists]
    return pa.array(distinct, TYPE_LIST).take(encoded.indices)


def _merge_repeats(table: pa.Table, context: ReadContext) -> pa.Table:
    """Give each id one row. Its rows may fill each other's gaps, and must otherwise agree."""
    counts = join_chunks(table[ID]).value_counts()
    repeated = counts.field("values").filter(pc.greater(counts.field("counts"), 1))
    is_repeated = pc.is_in(table[ID], repeated)
    merged: dict[str, Json] = {}
    lines: dict[tuple[str, str], int] = {}  # where each id's attribute was first given
    for row in table.filter(is_repeated).to_pylist():
        first = merged.setdefault(row[ID], row)
        for role, value in row.items():
            if role in (ID, LINE) or value is None:
                continue
            line = lines.setdefault((row[ID], role), row[LINE])
            if first[role] not in (None, value):
                several = " To give it several types, write them as a|b." * (role == TYPE)
                raise InputError(
                    f"{context.file}: the id {excerpt(row[ID])} has the {role} "
                    f"{excerpt(first[role])} on line {line}, and {excerpt(value)} on line "
                    f"{row[LINE]}. Keep one of them.{several}"
                )
            first[role] = value
    others = table.filter(pc.invert(is_repeated))
    return pa.concat_tables([others, pa.Table.from_pylist(list(merged.values()), table.schema)])
