"""Reading networkx's edge lists, in which a line has two nodes and a Python dict of properties."""

import ast
import re
from collections.abc import Iterator

from kgeflow.data.ingest.readers import records, text
from kgeflow.data.ingest.readers.context import Batch, ReadContext
from kgeflow.data.ingest.readers.detection import FileStart
from kgeflow.errors import excerpt

DICT_START = re.compile(r"""([\t,;| ])\{(?:\}\s*$|['"])""")
# networkx does not quote a node with spaces, so such an edge can be recognised but not read.
SPACED_EDGE = re.compile(r"[^\t{]*[^\t{,;|] \{('.*)?\}")
NUMPY_SCALAR = re.compile(r"\bnp\.\w+\(([^()]*)\)")  # as in np.float64(0.5)


def detect(start: FileStart, _: str) -> bool:
    lines = start.lines[:-1] or start.lines
    return bool(lines) and all(
        line[0] not in '{["' and (_split(line) or SPACED_EDGE.fullmatch(line))
        for line in lines[:20]
    )


def read(context: ReadContext) -> Iterator[Batch]:
    with text.open_text(context.file, text.find_encoding(context)) as file:
        yield from records.edges_to_batches(_parse(text.Lines(file, context), context), context)


def _parse(lines: text.Lines, context: ReadContext) -> Iterator[tuple[int, records.Record]]:
    for number, line in lines.non_blank():
        parts = _split(line)
        if parts and (properties := _parse_dict(parts[2])) is not None:
            yield number, {"head": parts[0], "tail": parts[1], "properties": properties}
        elif not parts and SPACED_EDGE.fullmatch(line) and not line.startswith("#"):
            cause = "is not two nodes and a dict (nodes with spaces need tabs between them)"
            context.reject(number, f"{excerpt(line)} {cause}")
        elif not line.startswith("#"):
            context.reject(number, f"{excerpt(line)} is not two nodes and a dict of plain values")


def _split(line: str) -> tuple[str, str, str] | None:
    """Cut a line into its three parts. The character before the dict is the delimiter."""
    match = DICT_START.search(line)
    nodes = line[: match.start()].split(match[1]) if match else []
    if not (match and len(nodes) == 2 and line.rstrip().endswith("}")):
        return None
    return nodes[0], nodes[1], line[match.start() + 1 :]


def _parse_dict(literal: str) -> dict[str, object] | None:
    for spelling in (literal, NUMPY_SCALAR.sub(r"\1", literal)):
        try:
            value = ast.literal_eval(spelling)
        except (SyntaxError, ValueError, TypeError, MemoryError, RecursionError):
            continue
        return value if isinstance(value, dict) else None
    return None
