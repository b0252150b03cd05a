"""Validating a batch of rows, whatever its format: its labels, ids, weights and times."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kgeflow.data.dataset import WEIGHT
from kgeflow.data.ingest.readers.columns import relation_from_path
from kgeflow.data.ingest.readers.context import Batch, ReadContext, are_blank, parse_numbers
from kgeflow.data.ingest.readers.dictionaries import Dictionary
from kgeflow.data.ingest.readers.times import TIME, TimeReader
from kgeflow.errors import excerpt

# A weight's square must fit in float32.
MIN_WEIGHT = 1e-15
MAX_WEIGHT = 1e15
DEFAULT_RELATION = "linked_to"  # of an edge list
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
        relation = relation_from_path(context.file.name) or DEFAULT_RELATION
        columns["relation"] = pa.repeat(relation, len(batch.lines))
    table = pa.table(columns)
    return table.filter(is_valid) if problems else table


def _true_or_null_rows(flags: pa.Array) -> list[int]:
    if not (flags.true_count or flags.null_count):
        return []
    return list(pc.indices_nonzero(flags.fill_null(True)).to_pylist())


def _parse_weights(column: pa.Array, context: ReadContext) -> pa.Array:
    """Parse text as float32, with null for what is no valid weight."""
    numbers = parse_numbers(column, context)
    in_range = pc.and_(pc.greater_equal(numbers, MIN_WEIGHT), pc.less_equal(numbers, MAX_WEIGHT))
    return pc.if_else(in_range, numbers, None).cast(pa.float32(), safe=False)
