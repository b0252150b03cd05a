"""Reading a file of tab-separated triples, with every label exactly as typed.

Arrow's reader does the work. It cannot say on which line a fault lies, so after one the file is
read again in Python.
"""

import gzip
import io
import re
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, NoReturn

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from kgeflow.arrays import TRIPLE_COLUMNS
from kgeflow.errors import InputError
from kgeflow.progress import log

LONGEST_LINE = 2**22  # bytes, and the size of the blocks that are read
GZIP_MAGIC = b"\x1f\x8b"
HEADERS = (
    ("head", "relation", "tail"),
    ("subject", "predicate", "object"),
    ("source", "relation", "target"),
    ("source", "type", "target"),
)
UNDECODABLE = re.compile("[\0\udc80-\udcff]")  # NULs are what UTF-16 looks like as UTF-8


def read_labelled_triples(path: Path, on_bytes: Callable[[int], None]) -> Iterator[pa.RecordBatch]:
    """Batches of text columns head, relation and tail. `on_bytes` hears of progress in the file."""
    try:
        yield from _read(path, on_bytes)
    except pa.ArrowInvalid as error:
        _raise_first_fault(path, str(error))
    except (OSError, EOFError, zlib.error) as error:
        raise _unreadable(path, error) from error


def _read(path: Path, on_bytes: Callable[[int], None]) -> Iterator[pa.RecordBatch]:
    first = next(_lines(path), None)
    if first is None:
        return
    first_number, first_line = first
    header = _header_columns(first_line)
    if header:
        log.info("%s:%d is a header, and gives the order of the columns", path, first_number)
    with pa.OSFile(str(path)) as file:
        reader = pa.csv.open_csv(
            pa.CompressedInputStream(file, "gzip") if _is_gzipped(path) else file,
            pa.csv.ReadOptions(
                use_threads=False,
                block_size=LONGEST_LINE,
                skip_rows=first_number if header else first_number - 1,
                column_names=header or TRIPLE_COLUMNS,
            ),
            pa.csv.ParseOptions(delimiter="\t", quote_char=False, invalid_row_handler=_skip_blank),
            pa.csv.ConvertOptions(column_types=dict.fromkeys(TRIPLE_COLUMNS, pa.string())),
        )
        reported = 0
        for batch in reader:
            yield _without_blank_rows(batch.select(TRIPLE_COLUMNS))
            position = file.tell()
            on_bytes(position - reported)
            reported = position


def _header_columns(line: str) -> list[str] | None:
    names = [name.strip().lower() for name in line.split("\t")]
    for header in HEADERS:
        if sorted(names) == sorted(header):
            return [TRIPLE_COLUMNS[header.index(name)] for name in names]
    return None


def _skip_blank(row: pa.csv.InvalidRow) -> str:
    return "error" if row.text.strip() else "skip"


def _without_blank_rows(batch: pa.RecordBatch) -> pa.RecordBatch:
    head, relation, tail = (
        pc.or_(pc.equal(column, ""), pc.utf8_is_space(column)) for column in batch.columns
    )
    any_blank = pc.or_(pc.or_(head, relation), tail)
    if not any_blank.true_count:
        return batch
    if pc.and_(pc.and_(head, relation), tail).true_count < any_blank.true_count:
        raise pa.ArrowInvalid("a label is empty")
    return batch.filter(pc.invert(any_blank))


def _raise_first_fault(path: Path, fallback: str) -> NoReturn:
    try:
        for number, line in _lines(path):
            if fault := _fault_in(line):
                raise InputError(f"{path}:{number}: {fault}")
    except (OSError, EOFError, zlib.error) as error:
        raise _unreadable(path, error) from error
    raise InputError(f"{path} cannot be read as tab-separated triples: {fallback}.")


def _fault_in(line: str) -> str | None:
    fields = line.split("\t")
    if UNDECODABLE.search(line):
        return "this is not UTF-8 text. Save the file as UTF-8."
    if len(line.encode()) >= LONGEST_LINE:
        return f"the line is over {LONGEST_LINE:,} bytes long. Put one triple on each line."
    if len(fields) != len(TRIPLE_COLUMNS):
        return (
            f"expected 3 tab-separated fields (head, relation, tail), found {len(fields)} "
            f"in {line[:200]!r}. Correct or remove this line."
        )
    for column, field in enumerate(fields, start=1):
        if not field.strip():
            return f"field {column} of {line[:200]!r} is empty. Fill it in, or remove this line."
    return None


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    """The lines that are not blank, with their numbers."""
    binary: IO[bytes] | gzip.GzipFile = gzip.open(path) if _is_gzipped(path) else path.open("rb")  # noqa: SIM115
    with io.TextIOWrapper(binary, "utf-8-sig", errors="surrogateescape") as text:
        for number, line in enumerate(iter(lambda: text.readline(LONGEST_LINE), ""), start=1):
            if line.strip():
                yield number, line.removesuffix("\n")


def _is_gzipped(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(GZIP_MAGIC)) == GZIP_MAGIC


def _unreadable(path: Path, error: Exception) -> InputError:
    return InputError(f"Cannot read {path}: {error}. Check that the file is whole and readable.")
