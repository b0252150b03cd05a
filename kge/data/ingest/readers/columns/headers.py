"""Telling a header from a triple."""

import re
from collections.abc import Sequence
from string import digits

from kgeflow.data.dataset import WEIGHT
from kgeflow.data.ingest.readers import neo4j
from kgeflow.data.ingest.readers.columns.guessing import (
    IDENTIFIER,
    NUMBER,
    find_twins,
    may_be_names,
)
from kgeflow.data.ingest.readers.columns.names import (
    PAIRS,
    RECBOLE_TYPE,
    RELATION_WORDS,
    STRONG_PAIRS,
    plain_name,
    role_word,
    stems,
)
from kgeflow.data.ingest.readers.columns.option import names_in_option
from kgeflow.data.ingest.readers.context import ReadContext, Row

DEFAULT_NAME_STEMS = ("", "v", "x", "_c", "col", "column", "field")


def looks_like_header(row: Row, sample: Sequence[Row], context: ReadContext) -> bool:
    """Tell whether a row names columns. The other rows of `sample` settle a doubtful case."""
    cells = set(map(plain_name, row))
    if names := names_in_option(context):
        return names <= cells
    time = plain_name(context.options.time or "")
    if time and not time.isdecimal() and time in cells and len(row) > 2:
        return True
    if _declares_types(row) or _has_twin_names(row, sample):
        return True
    words = {role_word(cell) for cell in row} - {""}
    has_strong_pair = any({head, tail} <= words for head, tail in STRONG_PAIRS.items())
    if has_strong_pair and (words & RELATION_WORDS or len(row) != 3):
        return True
    long_words = {word for word in words if len(word) > 1}
    has_some_role_names = len(long_words) > 1 and not long_words <= RELATION_WORDS
    if context.is_split_file and len(row) == 3 and WEIGHT not in words:
        has_some_role_names = False  # a split may start with the triple "head, antonym, tail"
    if not (has_some_role_names or has_only_role_names(row) or _has_default_names(row)):
        return False
    # A triple can look like a header, as "node1, edge, node2" does. But then others do too.
    own = stems([cell for cell in row if role_word(cell) not in RELATION_WORDS])
    others = (other for other in sample if other != row and len(other) == len(row))
    return not any(own & stems(other) for other in others)


def has_only_role_names(row: Row) -> bool:
    """Tell whether every cell names a role, with a head and a tail among them."""
    words = {role_word(cell) for cell in row}
    return "" not in words and any(PAIRS.get(word) in words for word in words)


def _declares_types(row: Row) -> bool:
    """Tell Neo4j's and RecBole's headers, whose names have types."""
    fields = set(map(neo4j.field_of, row))
    return {"START_ID", "END_ID"} <= fields or all(map(RECBOLE_TYPE.search, row))


def _has_twin_names(row: Row, sample: Sequence[Row]) -> bool:
    """Tell a header such as protein1, protein2, score: it has twins, and a word above numbers."""
    if len(row) < 3 or not (find_twins(row) and all(map(IDENTIFIER.fullmatch, row))):
        return False
    others = [other for other in sample if other != row and len(other) == len(row)]
    columns = zip(*others, strict=True)
    return any(all(map(NUMBER.fullmatch, own)) for own in columns) and may_be_names(row, others)


def _has_default_names(row: Row) -> bool:
    """Tell names that a tool made up: pandas' 0, 1, 2, R's V1, V2, V3, or SPARQL's ?x, ?y."""
    stem = row[0].rstrip(digits)
    numberings = [[f"{stem}{first + index}" for index in range(len(row))] for first in (0, 1)]
    are_numbered = list(row) in numberings and stem.strip().lower() in DEFAULT_NAME_STEMS
    are_variables = all(re.fullmatch(r"\?\w+", cell) for cell in row)
    return len(row) > 1 and (are_numbered or are_variables)
