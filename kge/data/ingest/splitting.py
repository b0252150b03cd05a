"""The fourth step of ingestion: holding out triples for valid and test, and measuring leakage.

A hash of a triple's labels makes it a candidate for valid or for test. So neither the order of the
rows nor the rest of the graph changes whether it is a candidate, or for which split. With --time
the newest triples are the candidates instead, and the hash only orders those of the same time.
"""

from collections import Counter
from itertools import filterfalse

from duckdb import DuckDBPyConnection

from kgeflow.data.dataset import SPLITS
from kgeflow.data.ingest.numbering import query_count
from kgeflow.data.ingest.options import IngestOptions
from kgeflow.data.ingest.readers.times import format_time
from kgeflow.errors import InputError, did_you_mean, excerpt, list_if_few
from kgeflow.io.folders import Json
from kgeflow.runtime.progress import log

DEFAULT_SHARE = 0.05  # for valid, and again for test
MAX_HELD_OUT = 20_000  # in either: more would cost training triples, and settle no further digit

# A relation leaks if so many of its held-out triples, and such a share, are in train reversed.
MIN_LEAK_COUNT = 5
MIN_LEAK_SHARE = 0.5

ALL_ARE_ELIGIBLE = "CREATE VIEW eligible AS FROM triples"
TARGETS_ARE_ELIGIBLE = "CREATE VIEW eligible AS FROM triples SEMI JOIN targets USING (relation)"
CREATE_TARGETS = (
    "CREATE TABLE targets AS SELECT id AS relation FROM relations WHERE label IN $labels"
)
LIST_RELATIONS = "SELECT label FROM relations WHERE id IN (SELECT relation FROM triples)"
COUNT_ELIGIBLE = "SELECT count(*) FROM eligible"

# Each label is hashed once, with MD5, which no release of DuckDB can change. A triple's draw is a
# product of its labels' hashes modulo a prime.
PRIME = 2**31 - 1
DRAWS = f"""
    WITH labels AS (
        SELECT id, true AS is_entity, md5_number_lower(concat($seed::TEXT, 'e', label)) AS bits
        FROM entities
        UNION ALL
        SELECT id, false, md5_number_lower(concat($seed::TEXT, 'r', label)) FROM relations
    ),
    hashes AS MATERIALIZED (
        SELECT id, is_entity, (bits >> 33)::BIGINT AS a, (bits & {PRIME})::BIGINT AS b FROM labels
    )
    SELECT triples.* EXCLUDE split, xor(h.a, r.a) * xor(t.b, r.b) % {PRIME} AS draw
    FROM eligible AS triples
    JOIN hashes AS h ON h.id = head AND h.is_entity
    JOIN hashes AS r ON r.id = relation AND NOT r.is_entity
    JOIN hashes AS t ON t.id = tail AND t.is_entity
"""
DRAW_CANDIDATES = f"""
    CREATE TABLE candidates AS
    SELECT *, (1 + draw % 2)::TINYINT AS split FROM ({DRAWS}) WHERE draw < $threshold
"""
NEWEST_FIRST = "ORDER BY time DESC, draw, head, relation, tail"
TAKE_NEWEST_CANDIDATES = f"CREATE TABLE candidates AS FROM ({DRAWS}) {NEWEST_FIRST} LIMIT $size"
TAKE_NEWEST_UNTRAINED = f"""
    CREATE OR REPLACE TABLE candidates AS
    FROM ({DRAWS}) ANTI JOIN trained USING (head, relation, tail) {NEWEST_FIRST} LIMIT $size
"""
COUNT_CANDIDATES = "SELECT count(*) FROM candidates"
HALVE_CANDIDATES = f"""
    CREATE OR REPLACE TABLE candidates AS
    SELECT *, (3 - ntile(2) OVER ({NEWEST_FIRST}))::TINYINT AS split FROM candidates
"""
TIME_RANGES = "SELECT min(time), max(time) FROM triples GROUP BY split ORDER BY split"
DROP_TRAINED_CANDIDATES = """
    DELETE FROM candidates USING trained
    WHERE (candidates.head, candidates.relation, candidates.tail)
        = (trained.head, trained.relation, trained.tail)
"""
LIMIT_CANDIDATES = """
    CREATE OR REPLACE TABLE candidates AS
    FROM candidates
    QUALIFY row_number() OVER (PARTITION BY split ORDER BY draw, head, relation, tail) <= $size
"""
# If all of a label's triples are candidates, the one with the highest draw stays in train.
KEEP_LABELS_IN_TRAIN = """
    WITH drawn AS MATERIALIZED (
        SELECT id, count(*) AS uses, max(draw) AS highest
        FROM (SELECT unnest([{columns}]) AS id, draw FROM candidates) GROUP BY id
    )
    DELETE FROM candidates WHERE draw IN (
        SELECT highest FROM drawn JOIN (
            SELECT id, count(*) AS uses FROM ({uses}) SEMI JOIN drawn USING (id) GROUP BY id
        ) USING (id, uses)
    )
"""
HOLD_OUT_CANDIDATES = """
    UPDATE triples SET split = candidates.split FROM candidates
    WHERE triples.head = candidates.head AND triples.relation = candidates.relation
        AND triples.tail = candidates.tail
"""

COUNT_OVERLAPS = """
    SELECT held_out.split, triples.split, count(*)
    FROM triples JOIN held_out USING (head, relation, tail)
    GROUP BY ALL
"""
FIND_INVERSE_LEAKS = """
    WITH sizes AS (SELECT relation, count(*) AS triples FROM held_out GROUP BY relation),
    mirrored AS (
        SELECT held_out.relation, train.relation AS inverse, count(*) AS found
        FROM held_out JOIN triples AS train
            ON train.head = held_out.tail AND train.tail = held_out.head
        WHERE train.split = 0 AND held_out.head <> held_out.tail
        GROUP BY ALL
    )
    SELECT own.label, other.label, triples, found / triples AS share
    FROM mirrored JOIN sizes USING (relation)
    JOIN relations AS own ON own.id = relation
    JOIN relations AS other ON other.id = inverse
    WHERE found >= $min_count AND share >= $min_share
    QUALIFY row_number() OVER (PARTITION BY relation ORDER BY found DESC, inverse) = 1
    ORDER BY found DESC, relation
"""


def split_triples(
    database: DuckDBPyConnection,
    options: IngestOptions,
    time_reading: str | None,
    has_history: bool,
) -> str:
    """Move triples from train to valid and test, and return a sentence for the report.

    With a `time_reading` they are the newest. With `has_history`, those in `trained` stay in train.
    """
    share = DEFAULT_SHARE if options.held_out is None else options.held_out
    if not share:
        return "Nothing was held out, so there will be no metrics."
    _choose_eligible(database, options.target_relations)
    if time_reading:
        note = _split_by_time(database, share, options.split_seed, has_history, time_reading)
    else:
        note = _split_by_hash(database, share, options.split_seed, has_history)
    if options.target_relations:
        note += f" Only {', '.join(map(excerpt, options.target_relations))} could be held out."
    return note


def _choose_eligible(database: DuckDBPyConnection, targets: list[str] | None) -> None:
    """Create the view `eligible`, of the triples that may be held out."""
    if targets is None:
        database.execute(ALL_ARE_ELIGIBLE)
        return
    relations = {label for [label] in database.execute(LIST_RELATIONS).fetchall()}
    for label in filterfalse(relations.__contains__, targets):
        advice = did_you_mean(label, relations) + list_if_few("relations", relations)
        raise InputError(f"The target relation {excerpt(label)} is not in the graph.{advice}")
    database.execute(CREATE_TARGETS, {"labels": targets})
    database.execute(TARGETS_ARE_ELIGIBLE)


def _split_by_time(
    database: DuckDBPyConnection, share: float, seed: int, has_history: bool, time_reading: str
) -> str:
    """Hold out the newest triples, the later half for test. Their labels may be new to train."""
    total = query_count(database, COUNT_ELIGIBLE)
    size = 2 * min(int(share * total), MAX_HELD_OUT)
    database.execute(TAKE_NEWEST_CANDIDATES, {"seed": seed, "size": size})
    if has_history:
        database.execute(DROP_TRAINED_CANDIDATES)
        if query_count(database, COUNT_CANDIDATES) < 2:  # what is new may have old times
            database.execute(TAKE_NEWEST_UNTRAINED, {"seed": seed, "size": size})
    if query_count(database, COUNT_CANDIDATES) < 2:
        cause = "The triples were trained on before" if size else "The graph is too small"
        log.warning("%s, so none is held out, and there will be no metrics.", cause)
        return f"{cause}, so there will be no metrics."
    database.execute(HALVE_CANDIDATES)
    database.execute(HOLD_OUT_CANDIDATES)

    ranges = database.execute(TIME_RANGES).fetchall()
    if len({time for ends in ranges for time in ends}) == 1:
        return "All the triples have the same time, so they were split by a hash of their labels."
    spans = [
        f"{split} is from {format_time(first, time_reading)} to {format_time(last, time_reading)}"
        for split, (first, last) in zip(SPLITS, ranges, strict=True)
    ]
    return f"The newest triples were held out: {'; '.join(spans)}."


def _split_by_hash(database: DuckDBPyConnection, share: float, seed: int, has_history: bool) -> str:
    """Hold out the triples that their hashes choose. Every label keeps a triple in train."""
    database.execute(DRAW_CANDIDATES, {"seed": seed, "threshold": int(2 * share * PRIME)})
    drawn = query_count(database, COUNT_CANDIDATES)
    if has_history:
        database.execute(DROP_TRAINED_CANDIDATES)
    untrained = query_count(database, COUNT_CANDIDATES)
    could_be_split = _has_both_splits(database)
    database.execute(LIMIT_CANDIDATES, {"size": MAX_HELD_OUT})
    for columns in (("head", "tail"), ("relation",)):
        uses = " UNION ALL ".join(f"SELECT {column} AS id FROM triples" for column in columns)
        database.execute(KEEP_LABELS_IN_TRAIN.format(columns=", ".join(columns), uses=uses))

    if _has_both_splits(database):
        database.execute(HOLD_OUT_CANDIDATES)
        return f"The triples were split by a hash of their labels, with seed {seed}."

    if could_be_split:
        problem = "The graph is too sparse to split"
        cause = "nearly every one has an entity or a relation that train would then lack"
        remedy = "A model learns from entities that are in several triples: check --columns"
    elif untrained < drawn:
        problem = "The graph has too few new triples to split"
        cause = f"{drawn - untrained:,} of those were trained on before"
        remedy = "Add triples, or raise --held-out"
    else:
        problem = "The graph is too small to split"
        cause = "that leaves valid or test empty"
        remedy = "Add triples, or raise --held-out"
    log.warning(
        f"{problem}: of {query_count(database, COUNT_ELIGIBLE):,} triples, {drawn:,} were drawn to "
        f"be held out, and {cause}. All go to train, so there will be no metrics. {remedy}."
    )
    return f"{problem}, so there will be no metrics."


def _has_both_splits(database: DuckDBPyConnection) -> bool:
    return query_count(database, "SELECT count(DISTINCT split) FROM candidates") == 2


def measure_leakage(database: DuckDBPyConnection) -> Json:
    """Return the manifest's entries on held-out triples that another split has, or has reversed."""
    database.execute("CREATE TABLE held_out AS FROM triples WHERE split > 0")
    overlaps = Counter[tuple[str, str]]()
    for one, other, shared in database.execute(COUNT_OVERLAPS).fetchall():
        overlaps[SPLITS[one], SPLITS[other]] = shared
    thresholds = {"min_count": MIN_LEAK_COUNT, "min_share": MIN_LEAK_SHARE}
    leaks = database.execute(FIND_INVERSE_LEAKS, thresholds).fetchall()
    keys = ("relation", "inverse", "triples", "share")
    return {
        "inverse_leaks": [dict(zip(keys, leak, strict=True)) for leak in leaks],
        "also_in_train": {split: overlaps[split, "train"] for split in ("valid", "test")},
        "in_valid_and_test": overlaps["valid", "test"],
    }
