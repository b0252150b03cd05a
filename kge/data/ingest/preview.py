"""Showing how a source will be read, from its first rows alone."""

import re
from dataclasses import replace
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from kgeflow.data.ingest.options import IngestOptions
from kgeflow.data.ingest.readers import detection, text
from kgeflow.data.ingest.readers.context import ReadContext
from kgeflow.data.ingest.readers.formats import FORMATS
from kgeflow.data.ingest.report import IngestReport
from kgeflow.data.ingest.sources.files import File, Layout
from kgeflow.data.ingest.sources.locating import Source
from kgeflow.data.ingest.sources.unpacking import (
    DAMAGE_ERRORS,
    DECOMPRESSORS,
    MAGIC_BYTES,
    Unpacker,
)
from kgeflow.data.ingest.stage import Ingestion, locate_with_entities
from kgeflow.errors import InputError

ROWS = 2000  # of each file
BYTES = 2**18  # of a file whose first lines can be read without the rest
FILES = 3  # of each split
# APOC writes all of the nodes first, so the start of its CSV or JSON Lines may have no edge.
STARTS_WITH_NODES = re.compile(r'.*(\b_id\b.*\b_start\b|"type"\s*:\s*"node")')


def preview(source: Source, **options: Any) -> IngestReport:
    """Ingest the start of a source into a temporary folder, and return the report on that."""
    entities = options.pop("entities", None)
    checked = IngestOptions.parse(**options | {"previous": None, "target_relations": None})
    with TemporaryDirectory(prefix="kgeflow-preview-") as folder:
        scratch = Path(folder)
        names = (scratch / f"start-{number}" for number in count())

        def shorten(layout: Layout) -> Layout:
            splits = {
                split: [_shorten(file, next(names), checked) for file in files[:FILES]]
                for split, files in layout.splits.items()
            }
            return replace(layout, splits=splits)

        located = locate_with_entities(source, entities, scratch, checked, ROWS)
        (scratch / "unpacked").mkdir()
        layout = shorten(Unpacker(scratch / "unpacked").expand(shorten(located)))
        layout = replace(layout, entities=located.entities)
        return Ingestion(layout, checked, None, ROWS).write_to(scratch / "dataset")


def _shorten(file: File, target: Path, options: IngestOptions) -> File:
    """Copy a long file's first lines, decompressed, if they are a whole file of its format."""
    magic = file.read_start(MAGIC_BYTES)
    with file.explain_errors(*DAMAGE_ERRORS), file.path.open("rb") as raw:
        opened = (own(raw) for pattern, own in DECOMPRESSORS.items() if re.match(pattern, magic))
        start = next(opened, raw).read(BYTES)
    if len(start) < BYTES:
        return file
    encoding = options.encoding or text.detect_unicode(start)
    is_wide = encoding.startswith(("utf-16", "utf-32"))
    lines = start.decode(encoding, "ignore") if is_wide else start.decode("latin-1")
    if STARTS_WITH_NODES.match(lines[:4096]):
        return file
    # At a line's end, and not within a quoted field.
    ends = [match.end() for match in re.finditer("[\r\n]", lines)][-50:]
    end = next(
        (end for end in reversed(ends) if lines.count('"', 0, end) % 2 == 0), max(ends, default=0)
    )
    target.write_bytes(lines[:end].encode(encoding if is_wide else "latin-1"))
    context = ReadContext(replace(file, path=target), options)
    try:
        detection.set_format(context)
    except InputError:  # an archive, say
        return file
    is_one_array = context.format == "jsonl" and lines.lstrip().startswith("[")
    is_tar = lines[257:262] == "ustar"
    return (
        context.file
        if FORMATS[context.format].is_line_based and end and not (is_one_array or is_tar)
        else file
    )
