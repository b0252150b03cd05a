"""Checking, on the whole numbered graph, what was assumed of a table that has no header."""

import re
from collections.abc import Sequence

from duckdb import DuckDBPyConnection

from kgeflow.data.ingest.numbering import query_count
from kgeflow.data.ingest.readers.context import ReadContext
from kgeflow.errors import excerpt

MIN_EVIDENCE = 10  # with fewer triples, a first row is not questioned
MIN_SECOND_LABELS = 3  # with fewer, nor is the order of the columns
PLAUSIBLE_COLUMN_NAME = re.compile(r"[^\W\d][^\d:/]{1,40}[12]?")

RELATIONS_USED_ONCE = """
    SELECT label FROM relations SEMI JOIN (
        SELECT relation AS id FROM triples GROUP BY relation
        HAVING min(head) = max(head) AND min(tail) = max(tail)
    ) USING (id)
"""
COUNT_RELATIONS_OF_ENTITIES = """
    SELECT count(DISTINCT relation) FROM triples
    WHERE head IN (SELECT id FROM entities WHERE label IN ($head, $tail))
        OR tail IN (SELECT id FROM entities WHERE label IN ($head, $tail))
"""
COUNT_SHARED_LABELS = "SELECT count(*) FROM relations SEMI JOIN entities USING (label)"
COUNT_ENDS_IN_A_SAMPLE = """
    SELECT count(DISTINCT head), count(DISTINCT tail) FROM (FROM triples LIMIT 100000)
"""
COUNT_HEADS_AND_TAILS = """
    SELECT count(DISTINCT head), count(DISTINCT tail),
        count(DISTINCT tail) FILTER (tail IN (SELECT head FROM triples))
    FROM triples
"""
COUNT_NUMERIC_TAILS = r"""
    SELECT count(*) FILTER (TRY_CAST(replace(label, ',', '.') AS DOUBLE) NOTNULL),
        count(*) FILTER (regexp_matches(label, '^-?\d*[.,]\d+(e-?\d+)?$')),
        count(*) FILTER (label = '0')
    FROM entities WHERE id IN (SELECT tail FROM triples)
"""
COUNT_NUMERIC_RELATIONS = "SELECT count(TRY_CAST(label AS DOUBLE)) FROM relations"
RELATION_LAST = "head, tail, relation (--columns 1,3,2)"
WEIGHTED_EDGE = "a weighted edge (--columns head,tail,weight)"
READINGS = (RELATION_LAST, WEIGHTED_EDGE, "head, relation, tail (--columns 1,2,3)")


def check_is_no_header(
    first_row: Sequence[str], rows: int, database: DuckDBPyConnection, context: ReadContext
) -> None:
    """Refuse a first row whose labels read like column names, and are unusually isolated."""
    head, relation, tail = first_row
    if rows < MIN_EVIDENCE or not all(map(PLAUSIBLE_COLUMN_NAME.fullmatch, first_row)):
        return
    used_once = [label for [label] in database.execute(RELATIONS_USED_ONCE).fetchall()]
    if relation not in used_once or len(used_once) > 1 + rows / 100:
        return
    if query_count(database, COUNT_RELATIONS_OF_ENTITIES, head=head, tail=tail) == 1:
        raise context.error(
            f"can be read in two ways. Its first row, {excerpt(list(first_row))}, shares no label "
            "with the others. It is a header (--header 1, or its line), or a triple (--header 0)."
        )


def check_column_order(
    first_row: Sequence[str], database: DuckDBPyConnection, context: ReadContext
) -> None:
    """Refuse three columns that do not look like head, relation and tail."""
    if reading := _find_other_reading(database):
        others = " or ".join(own for own in READINGS if own != reading)
        raise context.error(
            "can be read in more than one way, since its second column looks like entities: "
            f"{excerpt(list(first_row))} is most likely {reading}. It may also be {others}."
        )


def _find_other_reading(database: DuckDBPyConnection) -> str | None:
    """If the second column looks like entities, and the third does not, say what that is."""
    relations = query_count(database, "SELECT count(*) FROM relations")

    def is_second_too_varied(heads: int, tails: int) -> bool:
        return relations >= MIN_SECOND_LABELS and (relations >= heads / 2 or relations > 10 * tails)

    # A sample clears most graphs without a pass over every triple.
    if not is_second_too_varied(*database.execute(COUNT_ENDS_IN_A_SAMPLE).fetchall()[0]):
        return None
    [(heads, tails, tails_that_are_heads)] = database.execute(COUNT_HEADS_AND_TAILS).fetchall()
    [(numbers, fractions, zeros)] = database.execute(COUNT_NUMERIC_TAILS).fetchall()
    if not is_second_too_varied(heads, tails):
        return None
    if numbers == tails and fractions:
        return WEIGHTED_EDGE
    second_is_like_first = query_count(database, COUNT_SHARED_LABELS) >= relations / 2
    third_is_apart = tails_that_are_heads < tails / 10
    third_is_unlike_first = third_is_apart or tails < relations / 2
    has_few_thirds = tails < relations / 10 or (third_is_apart and 2 <= tails <= relations / 3)
    if not ((second_is_like_first and third_is_unlike_first) or has_few_thirds):
        return None
    has_words = query_count(database, COUNT_NUMERIC_RELATIONS) < relations
    # Among numbered entities, relations are numbered from 0, which is no weight.
    return WEIGHTED_EDGE if numbers == tails and (has_words or not zeros) else RELATION_LAST
