"""Reading the results of a SPARQL SELECT query, as TSV, JSON or XML, parsed by Oxigraph.

Its variables are the columns. As in RDF, a row with a literal is left out, and counted.
"""

import re
from collections.abc import Iterator
from itertools import chain, islice
from typing import IO, Any, cast

from pyoxigraph import (
    BlankNode,
    NamedNode,
    QueryResultsFormat,
    QuerySolutions,
    parse_query_results,
)

from kgeflow.arrays import TRIPLE_COLUMNS
from kgeflow.data.dataset import WEIGHT
from kgeflow.data.ingest.readers import nesting, tabular, text
from kgeflow.data.ingest.readers.columns.names import STRONG_RELATIONS
from kgeflow.data.ingest.readers.context import SAMPLE_ROWS, Batch, NumberedRow, ReadContext
from kgeflow.data.ingest.readers.detection import FileStart
from kgeflow.data.ingest.readers.tabular import TableSchema

TSV_START = re.compile(r"\?\w+(\t\?\w+)+[\r\n]+(.*\t)?(<\w[\w+.-]*:[^<>\s]*>|_:\w+)(\t|\r|\n|$)")
JSON_START = re.compile(r'(?s)\{\s*"(head|results)"\s*:\s*\{.*"(vars|bindings)"\s*:\s*\[')
ANNOTATION = re.compile(r"(?i).(label|name|description)$")
XML_NAMESPACE = "http://www.w3.org/2005/sparql-results#"


def detect(start: FileStart, _: str) -> bool:
    is_xml = start.is_xml and XML_NAMESPACE in start.text
    return bool(is_xml or TSV_START.match(start.text) or JSON_START.match(start.text))


def read(context: ReadContext) -> Iterator[Batch]:
    encoding = text.find_encoding(context)
    with text.open_text(context.file, encoding) as file:
        first = file.read(1024).lstrip()[:1]
        syntax = {"{": QueryResultsFormat.JSON, "<": QueryResultsFormat.XML}.get(first)
        if first == "{":
            nesting.check_json(context, encoding)
        elif first == "<":
            nesting.check_xml(context)
        else:
            nesting.check_triple_terms(iter(lambda: file.read(text.BLOCK_CHARACTERS), ""), context)
        file.seek(0)
        stream = cast(IO[bytes], text.Utf8Stream(file))
        try:
            results = parse_query_results(stream, syntax or QueryResultsFormat.TSV)
            if not isinstance(results, QuerySolutions):
                raise context.error("is the answer to an ASK query. Export that of a SELECT.")
            yield from _to_batches(results, 1 if syntax else 2, context)
        except SyntaxError as error:
            raise context.error(
                f"is not valid as SPARQL's results: {str(error)[:300].rstrip('.')}. Correct it, or "
                "fetch it again."
            ) from error


def _to_batches(results: QuerySolutions, first_line: int, context: ReadContext) -> Iterator[Batch]:
    solutions = enumerate(map(list, results), first_line)
    names = [variable.value for variable in results.variables]
    sample = list(islice(solutions, SAMPLE_ROWS))
    if not sample:
        return
    used = list(range(len(names)))
    with_nodes = [i for i in used if any(_is_node(terms[i]) for _, terms in sample)]
    if not (context.options.columns or context.options.time or context.wants_only_nodes):
        used = _without_annotations(names, with_nodes)
    rows = [[_label(terms[i]) for i in used] for _, terms in sample]
    found = context.roles.map_columns([names[i] for i in used], len(used), rows, context)
    columns = {role: used[index] for role, index in found.items()}
    # A column of literals that the user has chosen, or has called the relation, is to be read.
    must_be_nodes = [
        index
        for role, index in columns.items()
        if role in TRIPLE_COLUMNS
        and (index in with_nodes or not (context.options.columns or _is_relation(names[index])))
    ]

    def to_rows() -> Iterator[NumberedRow]:
        for line, terms in chain(sample, solutions):
            if all(terms[i] is None or _is_node(terms[i]) for i in must_be_nodes):
                yield line, list(map(_label, terms))
            else:
                context.literal_count += 1

    schema = TableSchema(0, len(names), len(names), columns, header=None)
    yield from tabular.to_batches(to_rows(), schema, context)


def _without_annotations(names: list[str], with_nodes: list[int]) -> list[int]:
    """Leave out the columns of literals, such as ?itemLabel, that are no part of the triple."""

    def has_a_role(name: str) -> bool:
        if len(names) <= 3:
            return not ANNOTATION.search(name)
        # An object may be a literal in all of the first rows, and a node further down.
        return name.lower() in ("o", "obj", "object", "tail", "target", WEIGHT) or (
            len(with_nodes) == 2 and _is_relation(name)
        )

    return [
        i
        for i, name in enumerate(names)
        if len(with_nodes) < 2 or i in with_nodes or has_a_role(name)
    ]


def _is_relation(name: str) -> bool:
    return name.lower() in (*STRONG_RELATIONS, "type")


def _is_node(term: object) -> bool:
    return isinstance(term, NamedNode | BlankNode)


def _label(term: Any) -> str:
    return f"_:{term.value}" if isinstance(term, BlankNode) else str(getattr(term, "value", ""))
