"""Guessing a table's columns from their content, where their names say too little."""

import re
from collections.abc import Sequence
from itertools import combinations

from kgeflow.data.ingest.readers.context import Row

NUMBER = re.compile(r"\s*[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?\s*")
PADDED = re.compile(r" *-?\d+ *")
DATE = re.compile(r"\d{4}-\d\d")
NESTED = re.compile(r"(?s)\[.*\]|\{.*\}|…")
IDENTIFIER = re.compile(r"#?[^\W\d][\w .:()-]{0,60}")
# What tells the names of a head's and a tail's columns apart, as in protein1 and protein2.
TWIN_MARKS = (("1", "2"), ("a", "b"), ("x", "y"), ("source", "target"), ("head", "tail"))


def find_twins(names: Row) -> list[tuple[int, int]]:
    """The pairs of columns whose names differ only in a mark, as x_id and y_id do."""
    parts = [re.findall(r"[A-Z]?[a-z]+|[A-Z]+|\d+", name) for name in names]
    words = [[part.lower() for part in own] for own in parts]
    return [
        (first, second)
        for first, second in combinations(range(len(names)), 2)
        if len(words[first]) == len(words[second]) > 1
        and [pair for pair in zip(words[first], words[second], strict=True) if len(set(pair)) > 1]
        in ([mark] for mark in TWIN_MARKS)
    ]


def may_be_names(row: Row, others: Sequence[Row]) -> bool:
    """Whether a row's cells are distinct words, none of which comes again in its column."""
    are_words = all(map(IDENTIFIER.fullmatch, row)) and len(set(row)) == len(row)
    return are_words and not any(
        a == b for other in others for a, b in zip(row, other, strict=False)
    )


def may_be_relations(values: Sequence[str]) -> bool:
    """Rule out a column of scores, of dates, of lists, or of the rows' own ids."""
    filled = [value for value in values if value.strip()]
    are_numbers = all(NUMBER.fullmatch(value) or DATE.match(value) for value in filled)
    are_lists = all(NESTED.fullmatch(value) for value in filled)
    are_unique = len(values) > 20 and len(set(values)) == len(values)
    return not values or not (are_numbers or are_lists or are_unique)


def guess_ends(header: Row | None, width: int, sample: Sequence[Row]) -> tuple[int, int]:
    """The likeliest head and tail: the most varied twins, or else columns that share values."""
    values = [{row[i].strip() for row in sample} - {""} for i in range(width)]
    if twins := find_twins(header or ()):
        return max(twins, key=lambda pair: len(values[pair[0]] | values[pair[1]]))
    pairs = list(combinations(range(width), 2))
    pairs.sort(key=(0, 2).__ne__)  # without any evidence, the usual places
    return max(pairs, key=lambda pair: len(values[pair[0]] & values[pair[1]]))


def guess_relation(
    among: Sequence[int], ends: tuple[int, int], sample: Sequence[Row]
) -> int | None:
    """The likeliest column for the relation: one between the ends, or the first with few words."""
    if ends[1] - ends[0] == 2 and ends[0] + 1 in among:
        return ends[0] + 1
    for column in among:
        values = [row[column] for row in sample]
        if may_be_relations(values) and len(set(values)) <= max(3, len(values) / 2):
            return column
    return None
