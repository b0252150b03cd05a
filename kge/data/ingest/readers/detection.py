"""Detecting a file's format from its content, and calling that format's reader."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from kgeflow.data.ingest.readers import text
from kgeflow.data.ingest.readers.context import Batch, ReadContext
from kgeflow.data.ingest.readers.formats import FORMATS, function
from kgeflow.data.ingest.sources.files import File

SAMPLE_BYTES = 2**16
SAMPLE_LINES = 200
XML_START = re.compile(r"<\?xml|<!--|<!DOCTYPE|<html|<[\w:]+\s+xml(ns|:)|<graphml", re.IGNORECASE)
CONTROL_CHARACTER = re.compile("[\0-\x08\x0e-\x1a]")


@dataclass(frozen=True)
class FileStart:
    """The start of a file, by which a format recognises it. Its last line may be cut."""

    file: File
    raw: bytes
    encoding: str | None

    @cached_property
    def text(self) -> str:
        encoding = self.encoding or text.detect_unicode(self.raw)
        return self.raw.decode(encoding, "replace").lstrip("\ufeff \t\r\n")

    @cached_property
    def lines(self) -> list[str]:
        """The first lines, stripped, without blank ones and comments."""
        lines = [line.strip() for line in re.split("[\r\n]+", self.text)[:SAMPLE_LINES]]
        return [line for line in lines if line and not line.startswith(("#", "// "))]

    @cached_property
    def is_plain_tsv(self) -> bool:
        """Whether it is three columns of labels, which may look like any markup."""
        lines = self.text.splitlines()[:20]
        if len(lines) < 2 or "\0" in self.text:
            return False
        have_three_columns = all(line.count("\t") == 2 for line in lines[:-1])
        unlike_rdf = sum(line[:1].isalnum() and not line.endswith(".") for line in lines)
        return have_three_columns and unlike_rdf > len(lines) / 2

    @property
    def is_xml(self) -> bool:
        return bool(XML_START.match(self.text)) and not self.is_plain_tsv

    @property
    def is_binary(self) -> bool:
        controls = len(CONTROL_CHARACTER.findall(self.text))
        return "\0" in self.text and controls > max(8, len(self.text) // 50)


def read(context: ReadContext) -> Iterator[Batch]:
    """Read a file of any format as batches of unchecked rows."""
    set_format(context)
    batches: Iterator[Batch] = function(FORMATS[context.format].read)(context)
    return batches


def list_tables(context: ReadContext) -> list[str]:
    """List a workbook's sheets, or a database's tables. Other formats have none."""
    set_format(context)
    name = FORMATS[context.format].list_tables
    return function(name)(context) if name else []


def set_format(context: ReadContext) -> None:
    options = context.options
    if context.file.is_query_result:
        context.format = "parquet"
        return
    context.format = options.format or _detect_format(context)
    own = FORMATS[context.format]
    if (options.query and not own.takes_query) or (options.table and not own.list_tables):
        flags = f"{context.roles.table_flag} or --query"
        raise context.error(f"is {context.format}, which has no tables. Drop {flags}.")


def _detect_format(context: ReadContext) -> str:
    start = FileStart(context.file, context.file.read_start(SAMPLE_BYTES), context.options.encoding)
    for name, (_, detect, *_) in FORMATS.items():
        if (
            re.match(detect, start.raw)
            if isinstance(detect, bytes)
            else function(detect)(start, name)
        ):
            return name
    if start.is_xml:
        raise context.error(
            "is a web page, or XML that is neither RDF/XML, GraphML nor SPARQL's results. Export "
            "the graph in one of those, or as CSV."
        )
    raise context.error("is binary, in no format that kgeflow knows. Export it as CSV.")
