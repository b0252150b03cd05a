"""Reading RDF: N-Triples, N-Quads, Turtle, RDF/XML and JSON-LD, parsed by Oxigraph.

An IRI is a label without its brackets. Statements about literals are left out, and counted. As
an entities file, RDF gives its subjects' types, labels and descriptions.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import IO, cast

import pyarrow as pa
from pyoxigraph import BlankNode, Literal, NamedNode, Quad, RdfFormat, parse

from kgeflow.arrays import TRIPLE_COLUMNS
from kgeflow.data.ingest.readers import nesting, text
from kgeflow.data.ingest.readers.context import BATCH_ROWS, Batch, ReadContext
from kgeflow.data.ingest.readers.detection import FileStart
from kgeflow.data.ingest.readers.json_lines import is_record
from kgeflow.data.ingest.sources.files import File
from kgeflow.errors import InputError
from kgeflow.models.labels import DESCRIPTION, NAME, TYPE

SYNTAXES = {
    "ntriples": RdfFormat.N_TRIPLES,
    "nquads": RdfFormat.N_QUADS,
    "turtle": RdfFormat.TURTLE,
    "rdfxml": RdfFormat.RDF_XML,
    "jsonld": RdfFormat.JSON_LD,
}
SYNTAX_BY_SUFFIX = {
    "nt": "ntriples",
    "ntriples": "ntriples",
    "nq": "nquads",
    "nquads": "nquads",
    "ttl": "turtle",
    "turtle": "turtle",
    "n3": "turtle",
}

# Rough patterns of lines, only to detect the syntax.
MAX_MATCHED = 4096  # characters of a line, since the patterns backtrack
IRI = r"<[^<>]*>"
NODE = rf"(?:{IRI}|_:\S+)"
DIRECTIVE = re.compile(rf"(?i)@?(prefix\s+\S*:|base)\s*{IRI}")
STATEMENT = re.compile(rf"{NODE}\s*({IRI}|a\s)\s*[<_\"'\[(\d+-].*[.;,]\s*(#.*)?$")
QUAD = re.compile(rf"{NODE}\s*{IRI}\s*({NODE}|\"(?:[^\"\\]|\\.)*\"\S*)\s*{NODE}?\s*\.\s*(#.*)?$")
ABSOLUTE_START = re.compile(r"(<[A-Za-z][\w+.-]*:[^<>]*>|_:\S+)\s*[<_]|<<|\[\s*<")

BASE_IRI = "kgeflow:/"  # for relative IRIs, whose labels lose it again
GENERATED_NAME = re.compile(r"[0-9a-f]{24,32}")  # the parser's random names for anonymous nodes
ERROR_POSITION = re.compile(r"Parser error (at|between) line.*?: ")
JSON_LD_START = re.compile(r'(?s)[\[{]\s*[{"].*?"?@(context|graph|id)"\s*:')

RDF_TYPE = "http://www.w3.org/1999/02/22-rdf-syntax-ns#type"
# What a literal says of its subject, by the last part of its predicate's IRI.
ATTRIBUTES = {
    **dict.fromkeys(["label", "prefLabel", "name", "title"], NAME),
    **dict.fromkeys(
        ["description", "comment", "definition", "abstract", "IAO_0000115"], DESCRIPTION
    ),
}


def detect(start: FileStart, syntax: str) -> bool:
    if start.is_plain_tsv:
        return False
    if start.is_xml:
        is_rdf = "22-rdf-syntax-ns" in start.text and "<html" not in start.text[:1000].lower()
        return is_rdf and syntax == "rdfxml"
    if JSON_LD_START.match(start.text) and not all(map(is_record, [*start.lines, ""][:2])):
        return syntax == "jsonld"
    return syntax == _detect_syntax(start.lines, start.file)


def _detect_syntax(lines: list[str], file: File) -> str | None:
    """Return the RDF syntax of a file's first lines, without comments, or None if it is not RDF."""
    by_suffix = SYNTAX_BY_SUFFIX.get(file.plain_name.name.rpartition(".")[2])
    has_statements = any(
        DIRECTIVE.match(line) or STATEMENT.match(line[:MAX_MATCHED]) for line in lines[:20]
    )
    if by_suffix and (has_statements or not lines or ABSOLUTE_START.match(lines[0])):
        return by_suffix
    if not has_statements:
        return None
    if any(map(DIRECTIVE.match, lines)) or not ABSOLUTE_START.match(lines[0]):
        return "turtle"
    whole_lines = lines[:-1] or lines  # the last may be cut
    quads = sum(bool(QUAD.match(line[:MAX_MATCHED])) for line in whole_lines)
    return "nquads" if quads > 0.9 * len(whole_lines) else "turtle"  # N-Triples is N-Quads too


def read(context: ReadContext) -> Iterator[Batch]:
    is_line_based = context.format in ("ntriples", "nquads")
    quads = _parse_lines(context) if is_line_based else _parse_document(context)
    anonymous: dict[str, str] = {}

    def label(term: NamedNode | BlankNode) -> str:
        if isinstance(term, NamedNode):
            return term.value.removeprefix(BASE_IRI)
        if is_line_based or not GENERATED_NAME.fullmatch(term.value):
            return f"_:{term.value}"
        # Numbering them in order of appearance gives the same labels every time.
        numbered = f"_:anonymous/{context.file_index}/{len(anonymous)}"
        return anonymous.setdefault(term.value, numbered)

    if context.wants_only_nodes:
        _collect_nodes(quads, label, context)
    while block := list(islice(quads, BATCH_ROWS)):
        rows = []
        for quad in block:
            head = quad.subject
            tail = quad.object
            if isinstance(head, NamedNode | BlankNode) and isinstance(tail, NamedNode | BlankNode):
                rows.append((label(head), label(quad.predicate), label(tail)))
        context.literal_count += len(block) - len(rows)
        if rows:
            arrays = (pa.array(column, pa.string()) for column in zip(*rows, strict=True))
            columns = dict(zip(TRIPLE_COLUMNS, arrays, strict=True))
            yield Batch(columns, lines=[0] * len(rows))  # the parser tells no line numbers


def _collect_nodes(
    quads: Iterable[Quad], label: Callable[[NamedNode | BlankNode], str], context: ReadContext
) -> None:
    """Of several names or descriptions, take one in English or in no language, and then the least.

    So the order of the statements, which means nothing, changes nothing.
    """
    best: dict[tuple[str, str], tuple[bool, str]] = {}
    for subject, predicate, value, _ in quads:
        if not isinstance(subject, NamedNode | BlankNode):
            continue
        if predicate.value == RDF_TYPE and isinstance(value, NamedNode):
            context.nodes.add(label(subject), {TYPE: _last_part(value)})
        elif isinstance(value, Literal) and (attribute := ATTRIBUTES.get(_last_part(predicate))):
            found = not (value.language or "en").startswith("en"), value.value
            key = label(subject), attribute
            best[key] = min(best.get(key, found), found)
    for (node, attribute), (_, words) in best.items():
        context.nodes.add(node, {attribute: words})


def _last_part(term: NamedNode) -> str:
    return re.split("[/#]", term.value.rstrip("/#"))[-1]


def _parse_lines(context: ReadContext) -> Iterator[Quad]:
    """Parse N-Triples or N-Quads a block at a time, and a block with an error a line at a time.

    The parser's own recovery can lose the lines after a bad one.
    """
    syntax = SYNTAXES[context.format]
    encoding = _encoding(context)
    with text.open_text(context.file, encoding) as file:
        for first_line, block in text.Lines(file, context).blocks():
            nesting.check_triple_terms([block], context)
            try:
                yield from list(parse(block.encode(), syntax))
            except (SyntaxError, UnicodeError):
                for number, line in enumerate(block.split("\n"), first_line):
                    try:
                        yield from list(parse(line.encode(errors="surrogateescape"), syntax))
                    except SyntaxError as error:
                        context.reject(number, _describe_error(error, syntax))


def _encoding(context: ReadContext) -> str:
    """RDF is Unicode, so other bytes are a mistake."""
    return context.options.encoding or text.detect_unicode(context.file.read_start(4096))


def _parse_document(context: ReadContext) -> Iterator[Quad]:
    """Parse Turtle, RDF/XML or JSON-LD as one stream, in which any error is final.

    It is lenient, so that a wrong language tag or IRI does not cost the whole file.
    """
    syntax = SYNTAXES[context.format]
    encoding = _encoding(context)
    if syntax == RdfFormat.JSON_LD:
        nesting.check_json(context, encoding)
    elif syntax == RdfFormat.RDF_XML:
        declared_encoding = nesting.check_xml(context)
        if declared_encoding and encoding == "utf-8":
            encoding = declared_encoding
    with text.open_text(context.file, encoding) as file:
        if syntax == RdfFormat.TURTLE:
            nesting.check_triple_terms(iter(lambda: file.read(text.BLOCK_CHARACTERS), ""), context)
            file.seek(0)
        try:
            stream = cast(IO[bytes], text.Utf8Stream(file))
            yield from parse(stream, syntax, base_iri=BASE_IRI, lenient=syntax != RdfFormat.JSON_LD)
        except (SyntaxError, MemoryError) as error:
            if "remote context" in str(error).lower():
                raise context.error(
                    "names a remote @context, and kgeflow fetches none. Put the context's content "
                    "in the place of its address."
                ) from error
            line = f":{error.lineno}" if isinstance(error, SyntaxError) and error.lineno else ""
            raise InputError(
                f"{context.file}{line}: {_describe_error(error, syntax)}. Correct it. "
                "--skip-bad-rows cannot help, since its statements depend on each other."
            ) from error


def _describe_error(error: Exception, syntax: RdfFormat) -> str:
    message = getattr(error, "msg", None) or str(error)
    cause = ERROR_POSITION.sub("", message)[:300].rstrip(".")
    return f"this is not valid {syntax.name}: {cause}"
