"""Reading a file of tab-separated triples, with every label exactly as typed.

The file is read in blocks of lines. Arrow splits a block in which every line is a triple; any
other block is read line by line, to skip what is blank and to name what is wrong.
"""

import gzip
import io
import re
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from kgeflow.arrays import TRIPLE_COLUMNS
from kgeflow.errors import InputError
from kgeflow.progress import log

BLOCK = LONGEST_LINE = 2**22  # characters
GZIP_MAGIC = b"\x1f\x8b"
WIDTH = len(TRIPLE_COLUMNS)
HEADERS = (
    ("head", "relation", "tail"),
    ("subject", "predicate", "object"),
    ("source", "relation", "target"),
    ("source", "type", "target"),
)
UNDECODABLE = re.compile("[\0\udc80-\udcff]")  # NULs are what UTF-16 looks like as UTF-8


def read_labelled_triples(path: Path, on_bytes: Callable[[int], None]) -> Iterator[pa.Table]:
    """Text columns head, relation and tail, in the file's order. `on_bytes` hears of progress."""
    first_line, names = 1, None
    for block in _blocks(path, on_bytes):
        rows = _split_if_clean(block) or _split_line_by_line(block, path, first_line)
        first_line += block.count("\n") + 1
        if names is None and len(rows):
            first_row = rows[0].as_py()
            if all(field[0] == field[-1] == '"' for field in first_row):
                log.warning("%s seems to quote its fields. The quotes stay in the labels", path)
            names = _columns_named_by(first_row)
            if names:
                log.info("%s starts with a header, which gives the order of its columns", path)
                rows = rows[1:]
            names = names or TRIPLE_COLUMNS
        if names:
            yield pa.table([pc.list_element(rows, column) for column in range(WIDTH)], names)


def _blocks(path: Path, on_bytes: Callable[[int], None]) -> Iterator[str]:
    """Whole lines, joined by line feeds whatever the file has."""
    try:
        with path.open("rb") as file:
            content = gzip.GzipFile(fileobj=file) if file.peek().startswith(GZIP_MAGIC) else file
            with io.TextIOWrapper(content, "utf-8-sig", errors="surrogateescape") as text:
                reported = 0
                while block := text.read(BLOCK) + text.readline(LONGEST_LINE):
                    yield block.removesuffix("\n")
                    on_bytes(file.tell() - reported)
                    reported = file.tell()
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(
            f"Cannot read {path}: {error}. Check that the file is whole and readable."
        ) from error


def _split_if_clean(block: str) -> pa.ListArray | None:
    try:
        lines = pc.split_pattern(pa.scalar(block), "\n").values
    except UnicodeEncodeError:
        return None
    rows = pc.split_pattern(lines, "\t")
    is_clean = (
        "\0" not in block
        and pc.max(pc.binary_length(lines)).as_py() < LONGEST_LINE
        and pc.equal(rows.value_lengths(), WIDTH).false_count == 0
        and pc.or_(pc.equal(rows.values, ""), pc.utf8_is_space(rows.values)).true_count == 0
    )
    return rows if is_clean else None


def _split_line_by_line(block: str, path: Path, first_line: int) -> pa.ListArray:
    rows = []
    for number, line in enumerate(block.split("\n"), first_line):
        if line.strip():
            if fault := _fault_in(line):
                raise InputError(f"{path}:{number}: {fault}")
            rows.append(line.split("\t"))
    return pa.array(rows, pa.list_(pa.string()))


def _fault_in(line: str) -> str | None:
    fields = line.split("\t")
    if UNDECODABLE.search(line):
        return "this is not UTF-8 text, or it holds a NUL. Save the file as UTF-8."
    if len(line) >= LONGEST_LINE:
        return f"the line has {LONGEST_LINE:,} characters or more. Put one triple on each line."
    if len(fields) != WIDTH:
        return (
            f"expected 3 tab-separated fields (head, relation, tail), found {len(fields)} "
            f"in {line[:200]!r}. Correct or remove this line."
        )
    for column, field in enumerate(fields, start=1):
        if not field.strip():
            return f"field {column} of {line[:200]!r} is empty. Fill it in, or remove this line."
    return None


def _columns_named_by(row: list[str]) -> tuple[str, ...] | None:
    names = [name.strip().lower() for name in row]
    for header in HEADERS:
        if sorted(names) == sorted(header):
            return tuple(TRIPLE_COLUMNS[header.index(name)] for name in names)
    return None
