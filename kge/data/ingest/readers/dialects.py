"""Detecting how delimited text separates and quotes its fields, and parsing a row accordingly."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import NamedTuple

from kgeflow.data.ingest.options import DELIMITERS
from kgeflow.data.ingest.readers import tabular, text
from kgeflow.data.ingest.readers.columns.guessing import NUMBER
from kgeflow.data.ingest.readers.context import SAMPLE_ROWS, NumberedRow, ReadContext, Row
from kgeflow.data.ingest.readers.text import MAX_LINE_CHARACTERS, Lines
from kgeflow.errors import excerpt
from kgeflow.runtime.progress import log

TAB = "\t"
SPACE = " "  # as a delimiter, any run of spaces and tabs
DELIMITER_NAMES = {character: name for name, character in DELIMITERS.items()}
QUOTED_FIELD = re.compile(r'"([^"]|"")*"')
SEP_LINE = re.compile(r"sep=(.)")  # a first line by which Excel is told the delimiter

MAX_LINES_PER_SAMPLED_ROW = 100
MIN_AGREEMENT = 0.5  # the share of the rows that a delimiter must give the same width


@dataclass(frozen=True)
class Dialect:
    """Says how a text file separates and quotes its fields, and parses rows accordingly."""

    delimiter: str
    has_quotes: bool  # whether double quotes enclose fields, or belong to the labels
    is_padded: bool = False  # as in "a, b, c" or "a | b | c"

    def parse_row(self, lines: Iterator[str]) -> Row:
        """Parse the next row, which spans lines if a quoted field does. It may raise csv.Error."""
        line = next(lines)
        if self.delimiter == SPACE:
            line = line.strip(" \t")
        if self.has_quotes and '"' in line:
            row = self._parse_quoted(chain([line], lines))
        elif self.delimiter == SPACE:
            row = re.split("[ \t]+", line)
        else:
            row = line.split(self.delimiter)
        return [cell.strip(SPACE) for cell in row] if self.is_padded else row

    def parse_sample(self, lines: Sequence[str]) -> list[NumberedRow]:
        """Parse the first rows, and pass over those that are blank or wrongly quoted."""
        rows: list[NumberedRow] = []
        index = 0
        while index < len(lines) and len(rows) < SAMPLE_ROWS:
            window = lines[index : index + MAX_LINES_PER_SAMPLED_ROW]
            unread = iter(window)
            try:
                row = self.parse_row(unread)
            except csv.Error:
                index += 1
                continue
            if not tabular.is_blank(row):
                rows.append((index + 1, row))
            index += len(window) - len(list(unread))
        return rows

    def _parse_quoted(self, lines: Iterator[str]) -> Row:
        if csv.field_size_limit() < MAX_LINE_CHARACTERS:  # csv has no limit for a single reader
            csv.field_size_limit(MAX_LINE_CHARACTERS)
        reader = csv.reader(
            (f"{line}\n" for line in lines),
            delimiter=self.delimiter,
            skipinitialspace=self.is_padded or self.delimiter == SPACE,
            strict=True,
        )
        return next(reader)


def detect_dialect(first_lines: Sequence[str], encoding: str, context: ReadContext) -> Dialect:
    """Detect the dialect, and record it in `context`. Quotes are looked for in the whole file."""
    sep_line = SEP_LINE.fullmatch(first_lines[0])
    stated = context.options.delimiter or (sep_line and sep_line[1])
    delimiter = stated or _detect_delimiter(first_lines, context)
    has_a_quote = any(b'"' in block for block in text.read_raw(context.file))
    with text.open_text(context.file, encoding) as file:
        quoted_lines = _lines_with_quotes(Lines(file, context)) if has_a_quote else ()
        dialect = detect_quoting(delimiter, first_lines, quoted_lines, context)
    context.details["delimiter"] = DELIMITER_NAMES.get(delimiter, delimiter)
    context.details["encoding"] = encoding.removesuffix("-sig")
    if has_a_quote:
        context.details["quotes"] = "csv" if dialect.has_quotes else "literal"
    return dialect


def _lines_with_quotes(lines: Lines) -> Iterator[str]:
    for _, block in lines.blocks():
        if '"' in block:
            yield from (line for line in block.split("\n") if '"' in line)


def detect_quoting(
    delimiter: str, first_lines: Sequence[str], quoted_lines: Iterable[str], context: ReadContext
) -> Dialect:
    """Complete the dialect of a known delimiter. `quoted_lines` are all that hold a quote."""
    dialect = _default_dialect(delimiter, first_lines)
    if context.options.quotes:
        return replace(dialect, has_quotes=context.options.quotes == "csv")
    if delimiter == TAB:
        return replace(dialect, has_quotes=_is_quoted_tsv(first_lines, quoted_lines, context))
    return dialect


def _default_dialect(delimiter: str, lines: Sequence[str]) -> Dialect:
    """Assume CSV's quotes, except between tabs, and detect a space after each delimiter."""
    if delimiter in (TAB, SPACE):
        return Dialect(delimiter, has_quotes=delimiter == SPACE)
    unquoted = [QUOTED_FIELD.sub("x", line) for line in lines[:SAMPLE_ROWS] if delimiter in line]
    body = unquoted[len(unquoted) // 2 :]  # below any title or header
    cells = [cell for line in body for cell in line.split(delimiter)[1:] if cell]
    is_padded = bool(cells) and all(cell.startswith(SPACE) for cell in cells)
    return Dialect(delimiter, has_quotes=True, is_padded=is_padded)


def _is_quoted_tsv(
    first_lines: Sequence[str], quoted_lines: Iterable[str], context: ReadContext
) -> bool:
    """Between tabs, take quotes for part of the labels unless only a CSV writer places them so."""
    cells = [cell for line in islice(quoted_lines, SAMPLE_ROWS) for cell in line.split(TAB)]
    quoted = [cell for cell in cells if '"' in cell]
    if not quoted or not all(map(QUOTED_FIELD.fullmatch, quoted)):
        return False
    rows = [line for line in first_lines[:SAMPLE_ROWS] if TAB in line.strip()]
    sampled = [cell for line in rows[1:] or rows for cell in line.split(TAB)]
    quotes_all_text = all('"' in cell or not cell or NUMBER.fullmatch(cell) for cell in sampled)
    # Excel quotes just the fields with a comma, even between tabs.
    quotes_like_excel = all(("," in cell) == ('"' in cell) for cell in [*sampled, *quoted])
    escapes_quotes = any('""' in cell[1:-1] for cell in quoted)
    if quotes_all_text or escapes_quotes or (quotes_like_excel and not context.is_split_file):
        return True
    log.warning(
        "The quotes of %s stay in the label. --quotes csv would drop them", excerpt(quoted[0])
    )
    return False


class DelimiterScore(NamedTuple):
    """The evidence for a delimiter, strongest first, so that the greater tuple is the likelier."""

    finds_header: bool
    is_tab: bool
    agreement: float  # the share of the rows that have the commonest width
    gives_three_columns: bool
    gives_more_columns: bool


def _detect_delimiter(lines: Sequence[str], context: ReadContext) -> str:
    """Pick the delimiter that best cuts the first lines into columns, or refuse a tie."""
    samples = {}
    scores = {}
    for delimiter in DELIMITER_NAMES:
        if any(delimiter in line for line in lines):
            sample = _default_dialect(delimiter, lines).parse_sample(lines)
            if score := _score_delimiter(delimiter, sample, context):
                samples[delimiter] = [row for _, row in sample]
                scores[delimiter] = score
    if not scores:
        first = next(line for line in lines if line.strip())
        raise context.error(
            "is in no format that kgeflow knows: no tab, comma, semicolon, pipe or space cuts its "
            f"lines into columns, as in {excerpt(first)}. Give its --delimiter or its --format."
        )

    best = max(scores.values())
    tied = [delimiter for delimiter, score in scores.items() if score == best]
    if len(tied) > 1 and SPACE in tied:
        tied.remove(SPACE)  # labels often hold spaces
    if not (best.finds_header or best.is_tab):
        # Labels hold commas too, so a rarer character that cuts every row is just as likely.
        for rarer in {SPACE: ",;|", ",": ";|"}.get(tied[0], ""):
            cuts_every_row = rarer in samples and all(len(row) > 1 for row in samples[rarer])
            if cuts_every_row and rarer not in tied:
                tied.append(rarer)
    if len(tied) > 1:
        ways = " or as ".join(
            f"{excerpt(list(samples[delimiter][-1]))} (--delimiter {DELIMITER_NAMES[delimiter]})"
            for delimiter in tied
        )
        raise context.error(f"can be read in more than one way: as {ways}.")
    return tied[0]


def _score_delimiter(
    delimiter: str, sample: list[NumberedRow], context: ReadContext
) -> DelimiterScore | None:
    """Score the rows that a delimiter gives. Return None if it cannot be the file's."""
    header_line = context.options.header
    if header_line is None:
        header = tabular.find_header(sample, context)
        has_header = header is not None and len(sample[header][1]) > 1
        rows = [row for _, row in sample[header:]]
    else:
        has_header = False
        rows = [row for line, row in sample if line >= header_line]
    rows = [row for row in rows if not row[0].startswith(tabular.COMMENT_MARKS)] or rows
    width = tabular.commonest_width(row for row in rows if len(row) > 1)
    agreement = sum(len(row) == width for row in rows) / max(1, len(rows))
    agrees = agreement >= MIN_AGREEMENT
    if not width or not (agrees or has_header):
        return None
    if delimiter == SPACE:  # labels and times hold spaces, and so may a header with commas
        has_header = has_header and agrees and len(rows[0]) <= width
    return DelimiterScore(
        finds_header=has_header,
        is_tab=delimiter == TAB,
        agreement=round(agreement, 1),
        gives_three_columns=width == 3,
        gives_more_columns=width > 3,
    )
