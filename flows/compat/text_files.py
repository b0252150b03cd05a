"""Reads and writes the peers' text files: triples, lists, and mappings from ids to names.

Unlike a source for `kgeflow ingest`, such a file has no header and no quotes, and white space
around a line means nothing.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, product
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kgeflow.arrays import Ints, blocks
from kgeflow.data.ingest.readers import text
from kgeflow.data.ingest.readers.context import ReadContext
from kgeflow.data.ingest.readers.dictionaries import are_ids
from kgeflow.data.ingest.sources.unpacking import open_unpacked
from kgeflow.errors import InputError, excerpt

TAB = "\t"
TABLES = ("entity", "relation")
# The names of those two tables' mappings: as DGL-KE writes them, and as public graphs have them.
TSV_FILES = ("entities.tsv", "relations.tsv")
DICT_FILES = ("entities.dict", "relations.dict")
# What follows a leading id or comes before a trailing one, and so may be a mapping's delimiter.
DELIMITER_PATTERNS = (r"^\d+(\W)", r"^\d+(\W+)", r"(\W)\d+$", r"(\W+)\d+$")

Names = Sequence[pa.Array]  # those of the entities and those of the relations, each by id


class StrictReadContext(ReadContext):
    """Stops at the first bad line, since the peers' commands have no flag to skip one."""

    def reject(self, line: int, cause: str) -> None:
        raise InputError(f"{self.file}:{line}: {cause}. Correct the line.")


@contextmanager
def open_strictly(source: Path) -> Iterator[ReadContext]:
    """Open a file, which may be compressed, for `line_blocks`."""
    with open_unpacked(source) as file:
        yield StrictReadContext(file)


def line_blocks(context: ReadContext, strip: bool = True) -> Iterator[tuple[pa.Array, Ints]]:
    """Yield blocks of the lines that are not blank, with their line numbers."""
    with text.open_text(context.file, text.find_encoding(context)) as file:
        for first, block in text.Lines(file, context).blocks():
            if fault := text.UNDECODABLE.search(block):
                line = first + block.count("\n", 0, fault.start())
                context.reject(line, "it holds a NUL, or bytes that are not UTF-8")
            whole = pa.array(block.split("\n")[:-1], pa.large_string())
            stripped = pc.utf8_trim_whitespace(whole)
            lines = stripped if strip else whole
            has_text = np.array(pc.binary_length(stripped)) > 0
            if has_text.any():
                yield lines.filter(has_text), first + np.flatnonzero(has_text)


def read_lines(source: Path, strip: bool = True) -> tuple[pa.Array, Ints]:
    """Return all the lines that are not blank, with their line numbers."""
    with open_strictly(source) as context:
        found = list(line_blocks(context, strip))
    if not found:
        raise InputError(f"{source} is empty. Check the path.")
    lines, line_numbers = zip(*found, strict=True)
    return pa.concat_arrays(lines), np.concatenate(line_numbers)


def write_rows(path: Path, rows: Iterable[Sequence[object]], delimiter: str = TAB) -> None:
    with path.open("w", encoding="utf-8") as file:
        file.writelines(delimiter.join(map(str, row)) + "\n" for row in rows)


def parse_ids(cells: pa.Array, count: int) -> Ints:
    """Read text as ids, with -1 for a cell that is not a whole number below `count`."""
    cells = pc.utf8_trim_whitespace(cells)
    ids = np.array(pc.if_else(are_ids(cells), cells, "-1").cast(pa.int64()))
    return np.where(ids < count, ids, -1)


def ids_as_names(count: int) -> pa.Array:
    """Return "0", "1" and so on, for rows that have no names."""
    return pa.array(np.arange(count)).cast(pa.large_string())


def read_mapping(source: Path, delimiter: str = TAB) -> pa.Array:
    """Return a mapping's names in the order of their ids.

    Each line has an id and a name, in either order. A line with their count may come first.
    """
    # A name that came from the middle of a raw line may end in a space.
    lines, _ = read_lines(source, strip=not source.name.endswith(".tsv"))
    if len(lines) > 1 and lines[0].as_py() == str(len(lines) - 1):
        lines = lines[1:]
    first = lines[0].as_py()
    lines = pc.utf8_rtrim(lines, TAB)
    delimiters = [delimiter, TAB]
    if TAB not in first:
        matches = (re.search(pattern, first) for pattern in DELIMITER_PATTERNS)
        delimiters += [match[1] for match in matches if match]
    # Where names are numbers too, both orders may fit. Files such as entity2id.txt have ids last.
    orders = (False, True) if "2id" in source.name else (True, False)
    for guess, is_id_first in product(dict.fromkeys(delimiters), orders):
        names = _parse_mapping(lines, guess, is_id_first)
        if names is not None:
            _check_distinct(names, source)
            return names
    raise InputError(
        f"{source} is no mapping: its {len(lines):,} lines do not have each id from 0 to "
        f"{len(lines) - 1:,} once, beside a name. It starts with {excerpt(first)}. "
        "Restore the file that the model was trained with."
    )


def write_mapping(path: Path, names: pa.Array, delimiter: str = TAB) -> None:
    # A block at a time, since Python's strings take far more memory than Arrow's.
    texts = chain.from_iterable(names[rows].to_pylist() for rows in blocks(len(names), 2**16))
    write_rows(path, enumerate(texts), delimiter)


def _parse_mapping(lines: pa.Array, delimiter: str, is_id_first: bool) -> pa.Array | None:
    """Return the names by id, or None unless this layout gives each id from 0 exactly once."""
    cells = pc.split_pattern(lines, delimiter, max_splits=1, reverse=not is_id_first)
    if pc.min(pc.list_value_length(cells)).as_py() < 2:
        return None
    id_column = 0 if is_id_first else 1
    ids = parse_ids(pc.list_element(cells, id_column), len(lines))
    order = np.argsort(ids)
    if not np.array_equal(ids[order], np.arange(len(lines))):
        return None
    return pc.list_element(cells, 1 - id_column).take(order)


def _check_distinct(names: pa.Array, source: Path) -> None:
    counts = pc.value_counts(names)
    if len(counts) < len(names):
        repeated = counts.filter(pc.greater(counts.field("counts"), 1))[0]["values"].as_py()
        raise InputError(
            f"{source} gives {excerpt(repeated)} several ids. Make its names distinct."
        )
