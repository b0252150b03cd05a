"""Counting or joining the labels that differ only in case, surrounding spaces or Unicode form."""

import pyarrow as pa
from duckdb import DuckDBPyConnection

from kgeflow.data.ingest.numbering import query_arrow
from kgeflow.io.folders import Json

TIDY = "nfc_normalize(trim(trim(label), chr(9) || chr(10) || chr(13)))"
KEY = f"lower({TIDY})"

# Grouping by a hash first keeps the labels themselves out of memory.
COUNT_VARIANTS = f"""
    WITH keyed AS (SELECT label, {KEY} AS key FROM {{kind}}),
    repeated AS (SELECT hash(key) AS bits FROM keyed GROUP BY bits HAVING count(*) > 1),
    variants AS (
        SELECT list(label ORDER BY label)[:3] AS example, count(*) AS labels
        FROM keyed SEMI JOIN repeated ON hash(key) = bits GROUP BY key HAVING labels > 1
    )
    SELECT sum(labels)::BIGINT, count(*), min(example) FROM variants
"""
# `arrived` has a predecessor's labels, whose spellings stay.
CHOOSE_SPELLINGS = f"""
    CREATE TABLE {{kind}}_spellings AS
    WITH uses AS (
        SELECT label, {KEY} AS key, {TIDY} AS tidy, count(*) AS uses
        FROM ({{labels}}) GROUP BY label
    ),
    earlier AS (SELECT {KEY} AS key, min(label) AS label FROM arrived GROUP BY key),
    best AS (SELECT key, first(tidy ORDER BY uses DESC, label) AS label FROM uses GROUP BY key)
    SELECT uses.label, coalesce(earlier.label, best.label) AS joined
    FROM uses JOIN best USING (key) LEFT JOIN earlier USING (key)
    WHERE uses.label <> joined
"""
LABELS = {
    "entities": "SELECT unnest([head, tail]) AS label FROM labelled UNION ALL FROM listed",
    "relations": "SELECT relation AS label FROM labelled",
}
RESPELL = """
    CREATE OR REPLACE VIEW labelled AS
    SELECT loaded.* REPLACE (
        coalesce(heads.joined, head) AS head,
        coalesce(relations.joined, relation) AS relation,
        coalesce(tails.joined, tail) AS tail
    )
    FROM loaded
    LEFT JOIN entities_spellings AS heads ON heads.label = head
    LEFT JOIN relations_spellings AS relations ON relations.label = relation
    LEFT JOIN entities_spellings AS tails ON tails.label = tail;

    UPDATE listed SET label = joined FROM entities_spellings AS spellings
    WHERE listed.label = spellings.label;
"""


def count_variants(database: DuckDBPyConnection) -> Json:
    """Count such labels among the numbered entities and relations, and give an example."""
    found = {}
    for kind in LABELS:
        [(labels, groups, example)] = database.execute(COUNT_VARIANTS.format(kind=kind)).fetchall()
        if groups:
            found[kind] = {"labels": labels, "groups": groups, "example": example}
    return found


def join_variants(database: DuckDBPyConnection, earlier: dict[str, pa.Array]) -> pa.Table:
    """Give the loaded rows one spelling of each label: the `earlier` one, or else the commonest.

    Return the entities' labels that have changed, as the columns `label` and `joined`.
    """
    for kind, labels in LABELS.items():
        known = pa.table({"label": earlier.get(kind, pa.array([], pa.string()))})
        query_arrow(database, CHOOSE_SPELLINGS.format(kind=kind, labels=labels), known)
    database.execute(RESPELL)
    return pa.table(database.table("entities_spellings"))
