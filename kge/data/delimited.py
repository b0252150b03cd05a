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
from kgeflow.data.dataset import WEIGHT
from kgeflow.errors import InputError
from kgeflow.progress import log

BLOCK = LONGEST_LINE = 2**22  # characters
GZIP_MAGIC = b"\x1f\x8b"
LIGHTEST, HEAVIEST = 1e-15, 1e15  # a weight's square must fit in float32
HEADERS = (
    ("head", "relation", "tail"),
    ("subject", "predicate", "object"),
    ("source", "relation", "target"),
    ("source", "type", "target"),
)
UNDECODABLE = re.compile("[\0\udc80-\udcff]")  # NULs are what UTF-16 looks like as UTF-8

Columns = tuple[str, ...]


def read_labelled_triples(path: Path, on_bytes: Callable[[int], None]) -> Iterator[pa.Table]:
    """Text columns head, relation and tail, and the weights if a header names them, in the file's
    order. `on_bytes` hears of progress."""
    first_line, names = 1, None
    for block in _blocks(path, on_bytes):
        lines = block.count("\n") + 1
        if names is None and block.strip():
            names, block = _read_columns(block, path)
        if names:
            yield _split_if_clean(block, names) or _split_by_line(block, names, path, first_line)
        first_line += lines


def read_labels(path: Path) -> list[str]:
    """A file with one label on each line."""
    lines = (line for block in _blocks(path, lambda _: None) for line in block.split("\n"))
    labels = []
    for number, line in enumerate(lines, start=1):
        if line.strip():
            if fault := _fault_in(line, ("label",)):
                raise InputError(f"{path}:{number}: {fault}")
            labels.append(line)
    if not labels:
        raise InputError(f"{path} holds no labels. Put one on each line.")
    return labels


def _read_columns(block: str, path: Path) -> tuple[Columns, str]:
    """The order of the columns, and the file's first block with its header blanked."""
    line = next(line for line in block.split("\n") if line.strip())
    fields = line.split("\t")
    if all(field[:1] == field[-1:] == '"' for field in fields):
        log.warning("%s seems to quote its fields. The quotes stay in the labels", path)
    if names := columns_named_by(fields):
        log.info("%s starts with a header, which gives the order of its columns", path)
        return names, block.replace(line, "", 1)
    return TRIPLE_COLUMNS, block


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


def _split_if_clean(block: str, names: Columns) -> pa.Table | None:
    try:
        lines = pc.split_pattern(pa.scalar(block.lstrip("\n")), "\n").values
    except UnicodeEncodeError:
        return None
    rows = pc.split_pattern(lines, "\t")
    is_clean = (
        "\0" not in block
        and pc.max(pc.binary_length(lines)).as_py() < LONGEST_LINE
        and pc.equal(rows.value_lengths(), len(names)).false_count == 0
        and pc.or_(pc.equal(rows.values, ""), pc.utf8_is_space(rows.values)).true_count == 0
    )
    return _table(rows, names) if is_clean else None


def _split_by_line(block: str, names: Columns, path: Path, first_line: int) -> pa.Table:
    rows = []
    for number, line in enumerate(block.split("\n"), first_line):
        if line.strip():
            if fault := _fault_in(line, names):
                raise InputError(f"{path}:{number}: {fault}")
            rows.append(line.split("\t"))
    return _table(pa.array(rows, pa.list_(pa.string())), names)


def _table(rows: pa.ListArray, names: Columns) -> pa.Table | None:
    """None if some weight is no weight."""
    columns = {name: pc.list_element(rows, index) for index, name in enumerate(names)}
    if WEIGHT in columns:
        columns[WEIGHT] = pa.array(map(_weight, columns[WEIGHT].to_pylist()), pa.float32())
        if columns[WEIGHT].null_count:
            return None
    return pa.table(columns)


def _weight(text: str) -> float | None:
    try:
        weight = float(text)
    except ValueError:
        return None
    return weight if LIGHTEST <= weight <= HEAVIEST else None


def _fault_in(line: str, names: Columns) -> str | None:
    fields = line.split("\t")
    if UNDECODABLE.search(line):
        return "this is not UTF-8 text, or it holds a NUL. Save the file as UTF-8."
    if len(line) >= LONGEST_LINE:
        return f"the line has {LONGEST_LINE:,} characters or more. Put one triple on each line."
    if len(fields) != len(names):
        may_be_weighted = len(fields) == len(names) + 1 == 4 and _weight(fields[-1])
        hint = " If the last is a weight, add the header head, relation, tail, weight."
        return (
            f"expected {len(names)} tab-separated fields ({', '.join(names)}), found {len(fields)} "
            f"in {line[:200]!r}. Correct or remove this line.{hint if may_be_weighted else ''}"
        )
    for column, (name, field) in enumerate(zip(names, fields, strict=True), start=1):
        if not field.strip():
            return f"field {column} of {line[:200]!r} is empty. Fill it in, or remove this line."
        if name == WEIGHT and _weight(field) is None:
            return (
                f"the weight {field[:200]!r} is not a number from {LIGHTEST:g} to {HEAVIEST:g}. "
                "Correct or remove this line."
            )
    return None


def columns_named_by(row: list[str]) -> Columns | None:
    names = [name.strip().lower() for name in row]
    for header in HEADERS:
        if sorted(names) in (sorted(header), sorted([*header, WEIGHT])):
            roles = dict(zip(header, TRIPLE_COLUMNS, strict=True))
            return tuple(roles.get(name, WEIGHT) for name in names)
    return None
