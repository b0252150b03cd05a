"""Refusing a table whose columns are unclear, with the likeliest value of --columns."""

import re
from collections.abc import Sequence

from kgeflow.data.ingest.readers.columns.guessing import (
    PADDED,
    find_twins,
    guess_ends,
    guess_relation,
    may_be_names,
)
from kgeflow.data.ingest.readers.columns.names import RELATION_WORDS, STRONG_RELATIONS, role_word
from kgeflow.data.ingest.readers.context import ReadContext, Row, list_names
from kgeflow.errors import InputError, excerpt

COLUMNS_ADVICE = "(the head, any relation, and the tail)."


def ambiguous_header(
    header: Row,
    why: str,
    sample: Sequence[Row],
    context: ReadContext,
    ends: tuple[int, int] | None = None,
) -> InputError:
    return context.error(
        f"has the columns {list_names(header)}, and {why}. The likeliest reading is "
        f"{_suggest_columns(header, len(header), sample, ends)} {COLUMNS_ADVICE}"
    )


def too_many_columns(width: int, sample: Sequence[Row], context: ReadContext) -> InputError:
    first, *others = sample
    if others and context.options.header is None and may_be_names(first, others):
        suggestion = _suggest_columns(first, width, others)
        if not suggestion[-1].isdecimal() or find_twins(first):
            return context.error(
                f"has {width} columns, and its first row, {list_names(first)}, is no header that "
                f"kgeflow knows. If it is one, the likeliest reading is {suggestion} "
                f"{COLUMNS_ADVICE}"
            )
    is_padded = any(cell != cell.strip() and PADDED.fullmatch(cell) for cell in first)
    padding = " The spaces that pad its numbers will be trimmed." * is_padded
    fourth = " If the fourth is a weight, pass --columns 1,2,3,4, and if a time, pass --time 4."
    return context.error(
        f"has {width} columns and no header that names them, as in {excerpt(list(first))}. The "
        f"likeliest reading is {_suggest_columns(None, width, sample)} {COLUMNS_ADVICE}{padding}"
        f"{fourth * (width == 4)}"
    )


def _suggest_columns(
    header: Row | None, width: int, sample: Sequence[Row], ends: tuple[int, int] | None = None
) -> str:
    """The likeliest value of --columns: by name where that can be typed, and else by number."""
    if width < 2:
        return "--columns HEAD,RELATION,TAIL"
    ends = ends or guess_ends(header, width, sample)
    paired = {index for pair in find_twins(header or ()) for index in pair}
    others = [i for i in range(width) if i not in paired and i not in ends]
    words = [role_word(name) for name in header or [""] * width]
    named = [i for i in others if words[i] in RELATION_WORDS]
    named.sort(key=lambda i: words[i] not in STRONG_RELATIONS)
    relation = named[0] if named else guess_relation(others, ends, sample)
    chosen = ends if relation is None else (ends[0], relation, ends[1])
    if header and all(re.fullmatch(r"[^\W\d][\w:.-]*", header[i]) for i in chosen):
        return f"--columns {','.join(header[i] for i in chosen)}"
    return f"--columns {','.join(str(i + 1) for i in chosen)}"
