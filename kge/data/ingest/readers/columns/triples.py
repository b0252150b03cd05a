"""Mapping a table's columns to their roles: head, relation, tail, weight and time.

--columns decides if it is given, then the names in the header, and last the columns' order. Only
--time gives a column the role of the time.
"""

from collections.abc import Sequence

from kgeflow.arrays import TRIPLE_COLUMNS
from kgeflow.data.ingest.readers.columns.entities import usual_columns
from kgeflow.data.ingest.readers.columns.guessing import PADDED
from kgeflow.data.ingest.readers.columns.headers import looks_like_header
from kgeflow.data.ingest.readers.columns.inference import infer_columns
from kgeflow.data.ingest.readers.columns.names import NEGATED, NODE, ROLES, plain_name
from kgeflow.data.ingest.readers.columns.option import find_column, map_by_option
from kgeflow.data.ingest.readers.columns.partitions import time_from_path
from kgeflow.data.ingest.readers.context import ColumnMap, ReadContext, Row
from kgeflow.data.ingest.readers.times import TIME, looks_like_times
from kgeflow.errors import excerpt


class TripleColumns:
    """Finds the columns of a table of triples."""

    table_flag = "--table"
    looks_like_header = staticmethod(looks_like_header)

    def map_columns(
        self, header: Row | None, width: int, sample: Sequence[Row], context: ReadContext
    ) -> ColumnMap:
        options = context.options
        time = None
        if options.time and not time_from_path(context):
            time = find_column(options.time, "--time", header, width, context)
        if options.columns:
            columns = map_by_option(options.columns, header, width, context)
        else:
            others = [i for i in range(width) if i != time]
            columns = infer_columns(header, others, sample, context)
        names = header or [f"column {number + 1}" for number in range(width)]
        if time is None:
            context.unused_times = [
                header[i] if header else str(i + 1)
                for i in range(width)
                if i not in columns.values()
                and looks_like_times(names[i], [row[i] for row in sample], context)
            ]
        elif time in columns.values():
            named = excerpt(names[time])
            raise context.error(f"has {named} in --columns and as --time. Correct one.")
        else:
            columns[TIME] = time
        context.column_names = {
            role: names[columns[role]] for role in (*ROLES, TIME) if role in columns
        }
        triple_roles = [role for role in TRIPLE_COLUMNS if role in columns]
        context.column_order = sorted(triple_roles, key=columns.__getitem__)
        ends = [row[columns[role]] for row in sample for role in ("head", "tail")]
        context.has_padded_numbers = context.format == "text" and all(map(PADDED.fullmatch, ends))
        return columns | _further_columns(header or ())


def _further_columns(header: Row) -> ColumnMap:
    names = list(map(plain_name, header))
    columns = {NEGATED: names.index(NEGATED)} if NEGATED in names else {}
    if {"_id", "_start"} <= set(names):
        of_nodes = tuple(header[: names.index("_start")])
        found = usual_columns(of_nodes) | {"id": header[names.index("_id")]}
        columns |= {f"{NODE}/{role}": header.index(name) for role, name in found.items()}
    return columns
