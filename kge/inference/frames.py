"""Reading queries from a pandas DataFrame, and returning their answers as one.

An answer's rows have the index of its query, so that the two frames can be joined.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd

from ..errors import InputError, excerpt
from .predictor import Ranking

Row = dict[str, Any]


def read_queries(frame: pd.DataFrame, roles: Sequence[str], required: int) -> list[Row]:
    """Each row's label in the column of each role, or None. So many columns are `required`.

    Numbers become text as they do in ingestion, even where an empty cell has made them floats.
    """
    names = [str(name).strip().lower() for name in frame.columns]
    given = [role for role in roles if role in names]
    if len(given) < required or any(names.count(role) > 1 for role in roles):
        raise InputError(
            f"The DataFrame has the columns {excerpt(list(frame.columns))}. It needs {required} "
            f"of the columns {', '.join(roles)}, each once."
        )
    columns = {role: [None] * len(frame) for role in roles}
    for role in given:
        texts = frame.iloc[:, names.index(role)].convert_dtypes().astype("string")
        columns[role] = [text or None for text in texts.fillna("")]
    return [dict(zip(roles, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def read_records(frame: pd.DataFrame) -> list[Row]:
    """Each row as a dict, by its columns' names in lower case. An empty cell is None."""
    cells = frame.convert_dtypes().astype(object)
    cells = cells.where(cells.notna(), None).rename(columns=lambda name: str(name).strip().lower())
    return list(cells.to_dict("records"))


def value_frame(
    frame: pd.DataFrame,
    queries: Sequence[Row],
    answers: Sequence[Row | InputError],
    columns: Sequence[str],
) -> pd.DataFrame:
    """A row for each query: its labels, and then its answer's cells or its error."""
    rows = [
        [query | ({"error": str(answer)} if isinstance(answer, InputError) else answer)]
        for query, answer in zip(queries, answers, strict=True)
    ]
    return _to_frame(frame, rows, list(columns))


def ranking_frame(
    frame: pd.DataFrame,
    queries: Sequence[Row],
    rankings: Sequence[Ranking | InputError],
    roles: Sequence[str],
    figures: Sequence[str] = ("score",),
) -> pd.DataFrame:
    """A row for each answer, which fills the role that its query lacks, or one for an error."""

    def rows_of(query: Row, ranking: Ranking | InputError) -> Iterator[Row]:
        if isinstance(ranking, InputError):
            yield query | {"error": str(ranking)}
            return
        [sought] = [role for role in roles if query.get(role) is None]
        for rank, answer in enumerate(ranking, 1):
            yield query | {sought: answer.label, "rank": rank} | answer.figures

    rows = [list(rows_of(*each)) for each in zip(queries, rankings, strict=True)]
    return _to_frame(frame, rows, [*roles, "rank", *figures]).astype({"rank": "Int64"})


def _to_frame(frame: pd.DataFrame, rows: list[list[Row]], columns: list[str]) -> pd.DataFrame:
    """Join the rows that each row of `frame` has given."""
    index = frame.index.repeat(list(map(len, rows)))
    result = pd.DataFrame([row for own in rows for row in own], index, [*columns, "error"])
    return result.astype({"error": "string"} | ({"score": float} if "score" in columns else {}))
