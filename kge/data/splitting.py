"""Holding triples out of a source that has no splits.

A hash of a triple's labels nominates it, so neither the order of the rows nor the rest of the graph
changes whether it is a nominee, or for which split.
"""

from typing import NamedTuple

from duckdb import DuckDBPyConnection

from kgeflow.arrays import TRIPLE_COLUMNS
from kgeflow.data.dataset import Dataset
from kgeflow.data.numbering import count, with_arrow

USUAL_SHARE = 0.05  # for valid, and again for test
USEFUL_SIZE = 20_000  # of either: more would cost training triples, and settle no further digit

NOMINATE = """
    CREATE TABLE nominees AS
    SELECT head, relation, tail, draw, (1 + draw % 2)::TINYINT AS split
    FROM (
        SELECT head, relation, tail, md5_number_lower(
            concat_ws(chr(0), $seed::TEXT, heads.label, relations.label, tails.label)
        ) AS draw
        FROM triples
        JOIN entities AS heads ON heads.id = head
        JOIN relations ON relations.id = relation
        JOIN entities AS tails ON tails.id = tail
    )
    WHERE draw < $highest::UBIGINT
"""
SPARE_THE_TRAINED = """
    DELETE FROM nominees USING trained
    WHERE (nominees.head, nominees.relation, nominees.tail)
        = (trained.head, trained.relation, trained.tail)
"""
RENUMBER = """
    INSERT INTO trained
    SELECT head, relation, tail FROM (
        SELECT heads.id AS head, relations.id AS relation, tails.id AS tail
        FROM earlier
        JOIN new_entities AS heads ON heads.old = earlier.head
        JOIN new_relations AS relations ON relations.old = earlier.relation
        JOIN new_entities AS tails ON tails.old = earlier.tail
    ) SEMI JOIN nominees USING (head, relation, tail)
"""
CAP = """
    CREATE OR REPLACE TABLE nominees AS
    FROM nominees
    QUALIFY row_number() OVER (PARTITION BY split ORDER BY draw, head, relation, tail) <= $size
"""
# Of the nominees of a label that has no other triple, one stays in train.
RESCUE = """
    DELETE FROM nominees WHERE draw IN (
        SELECT max(draw)
        FROM (SELECT unnest([{columns}]) AS id, draw FROM nominees)
        ANTI JOIN (
            SELECT unnest([{columns}]) AS id
            FROM triples ANTI JOIN nominees USING (head, relation, tail)
        ) USING (id)
        GROUP BY id
    )
"""
HOLD_OUT = """
    UPDATE triples SET split = nominees.split FROM nominees
    WHERE triples.head = nominees.head AND triples.relation = nominees.relation
        AND triples.tail = nominees.tail
"""


class Split(NamedTuple):
    share: float
    seed: int
    previous: Dataset | None

    def apply(self, database: DuckDBPyConnection) -> str | None:
        """Every triple starts in train. If they all stay there, it returns the reason."""
        database.execute(NOMINATE, {"seed": self.seed, "highest": int(2 * self.share * 2**64)})
        nominated = count(database, "SELECT count(*) FROM nominees")
        if self.previous:
            _spare_the_trained(database, self.previous)
        database.execute(CAP, {"size": USEFUL_SIZE})
        for columns in ("head, tail", "relation"):
            database.execute(RESCUE.format(columns=columns))
        if count(database, "SELECT count(DISTINCT split) FROM nominees") == 2:
            database.execute(HOLD_OUT)
            return None
        total = count(database, "SELECT count(*) FROM triples")
        trained = ", or were trained on before" if self.previous else ""
        return (
            f"The graph is too small to split: of its {total:,} triples, {nominated:,} were drawn "
            f"to be held out, and too few are left without those that are a label's only ones"
            f"{trained}. All go to train, so there will be no metrics. Add triples, or raise "
            "--held-out."
        )


def _spare_the_trained(database: DuckDBPyConnection, previous: Dataset) -> None:
    for kind in ("entities", "relations"):
        labels = getattr(previous, kind).texts
        renumber = (
            f"CREATE TABLE new_{kind} AS SELECT old, id FROM earlier JOIN {kind} USING (label)"
        )
        with_arrow(database, renumber, earlier={"old": range(len(labels)), "label": labels})
    database.execute("CREATE TABLE trained (head INTEGER, relation INTEGER, tail INTEGER)")
    for triples in previous.stream("train", 2**22):
        with_arrow(database, RENUMBER, earlier=dict(zip(TRIPLE_COLUMNS, triples.T, strict=True)))
    database.execute(SPARE_THE_TRAINED)
