"""Validating a batch of rows, whatever its format: its labels, ids, weights and times."""

from collections.abc import Mapping
from itertools import compress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kgeflow.data.dataset import WEIGHT
from kgeflow.data.ingest.readers import neo4j
from kgeflow.data.ingest.readers.columns.names import NEGATED, NODE
from kgeflow.data.ingest.readers.columns.partitions import relation_from_path, time_from_path
from kgeflow.data.ingest.readers.context import Batch, ReadContext, are_blank, parse_numbers
from kgeflow.data.ingest.readers.dictionaries import Dictionary
from kgeflow.data.ingest.readers.times import TIME, TimeReader
from kgeflow.errors import excerpt

# A weight's square must fit in float32.
MIN_WEIGHT = 1e-15
MAX_WEIGHT = 1e15
DEFAULT_RELATION = "linked_to"  # of an edge list
TRUE_WORDS = ("true", "t", "yes", "y", "1", "1.0")
DICTIONARY_KINDS = {"head": "entity", "relation": "relation", "tail": "entity"}


def check_rows(
    batch: Batch,
    dictionaries: Mapping[str, Dictionary],
    context: ReadContext,
    times: TimeReader | None = None,
) -> pa.Table:
    """Return a batch's valid rows as labelled triples, and pass the others to `context.reject`.

    The table has the text columns head, relation and tail, and float32 weights if the batch has
    any. A time becomes a column for each of its readings. `dictionaries` replace ids by labels.
    """
    batch = _keep_triples(batch, context)
    if times and (time := time_from_path(context)):
        batch.columns[TIME] = pa.repeat(time, len(batch.lines))
    if times and TIME not in batch.columns:
        raise context.error(f"is {context.format}, which has no columns. Drop --time.")
    columns = dict(batch.columns)
    problems: dict[int, str] = {}  # the first one in each bad row
    for role, column in batch.columns.items():
        for row in _true_or_null_rows(are_blank(column)):
            problems.setdefault(row, f"the {role} is empty")
        if role == WEIGHT:
            columns[role] = _parse_weights(column, context)
            problem = (
                f"is not a number from {MIN_WEIGHT:g} to {MAX_WEIGHT:g} (--columns can leave the "
                "weights out)"
            )
            are_wrong = columns[role].is_null()
        elif times and role == TIME:
            readings, is_readable = times.read(columns.pop(role), batch.lines, context)
            columns |= readings
            problem = times.problem
            are_wrong = pa.array(~is_readable)
        elif dictionary := dictionaries.get(DICTIONARY_KINDS[role]):
            columns[role] = dictionary.look_up(column)
            problem = (
                f"is missing from the ids of {dictionary.origin} (see --columns and --dictionaries)"
            )
            are_wrong = columns[role].is_null()
        else:
            continue
        for row in _true_or_null_rows(are_wrong):
            problems.setdefault(row, f"the {role} {excerpt(column[row].as_py())} {problem}")

    is_valid = np.ones(len(batch.lines), bool)
    for row in sorted(problems):
        context.reject(batch.lines[row], problems[row])
        is_valid[row] = False
    if "relation" not in columns:
        file = context.file
        relation = relation_from_path(file.name) or file.relation or DEFAULT_RELATION
        columns["relation"] = pa.repeat(relation, len(batch.lines))
    table = pa.table(columns).filter(is_valid) if problems else pa.table(columns)
    for role in ("head", "tail"):
        labels = neo4j.with_id_space(table[role], role, context)
        table = table.set_column(table.column_names.index(role), role, labels)
    return table


def _keep_triples(batch: Batch, context: ReadContext) -> Batch:
    """Take out the rows that are nodes or negated edges, fill in weights, and trim numbers."""
    columns = dict(batch.columns)
    is_other = np.zeros(len(batch.lines), bool)
    of_nodes = {role: columns.pop(role) for role in batch.columns if role.startswith(f"{NODE}/")}
    if of_nodes:
        names = [role.partition("/")[2].replace("id", "label") for role in of_nodes]
        is_other = ~np.asarray(are_blank(of_nodes[f"{NODE}/id"]).fill_null(True))
        context.nodes.add_table(pa.table(list(of_nodes.values()), names).filter(is_other))
    if NEGATED in columns:
        flags = pc.utf8_lower(pc.utf8_trim_whitespace(columns.pop(NEGATED)))
        is_negated = np.asarray(pc.is_in(flags, pa.array(TRUE_WORDS)))
        context.negated_count += int(is_negated.sum())
        is_other = is_other | is_negated
    lines = batch.lines
    if is_other.any():
        columns = {role: own.filter(~is_other) for role, own in columns.items()}
        lines = list(compress(lines, ~is_other))
    if context.is_property_graph and WEIGHT in columns:  # an edge may lack any property
        columns[WEIGHT] = pc.if_else(are_blank(columns[WEIGHT]), "1", columns[WEIGHT]).fill_null(
            "1"
        )
    if context.has_padded_numbers:
        for role in columns.keys() & DICTIONARY_KINDS:
            columns[role] = _trim_numbers(columns[role])
    return Batch(columns, lines)


def _trim_numbers(column: pa.Array) -> pa.Array:
    trimmed = pc.ascii_trim(column, " ")
    if trimmed.equals(column):
        return column
    return pc.if_else(pc.match_substring_regex(trimmed, r"^-?\d+$"), trimmed, column)


def _true_or_null_rows(flags: pa.Array) -> list[int]:
    if not (flags.true_count or flags.null_count):
        return []
    return list(pc.indices_nonzero(flags.fill_null(True)).to_pylist())


def _parse_weights(column: pa.Array, context: ReadContext) -> pa.Array:
    """Parse text as float32, with null for what is no valid weight."""
    numbers = parse_numbers(column, context)
    in_range = pc.and_(pc.greater_equal(numbers, MIN_WEIGHT), pc.less_equal(numbers, MAX_WEIGHT))
    return pc.if_else(in_range, numbers, None).cast(pa.float32(), safe=False)
