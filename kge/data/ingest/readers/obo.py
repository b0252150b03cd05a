"""Reading ontologies in the OBO flat file format, versions 1.2 and 1.4.

A term's `is_a` and `relationship` lines are triples. Its name, namespace and `def` describe it.
"""

import re
from collections.abc import Iterator

from kgeflow.data.ingest.readers import records, text
from kgeflow.data.ingest.readers.context import Batch, ReadContext
from kgeflow.data.ingest.readers.detection import FileStart
from kgeflow.errors import excerpt
from kgeflow.models.labels import DESCRIPTION, NAME, TYPE

ENTITY_STANZAS = ("[Term]", "[Instance]")  # a [Typedef] declares a relation
LINKING_TAGS = ("is_a", "instance_of", "relationship")
ATTRIBUTE_TAGS = {"name": NAME, "namespace": TYPE, "def": DESCRIPTION}
QUOTED = re.compile(r'"((?:[^"\\]|\\.)*)"')
# After a value may come {modifiers}, and a comment that starts with !.
TRAILER = re.compile(r"""\s+\{[^\s={}]+\s*=.*\}\s*(!.*)?$|(^|\s)!.*""")
ESCAPES = {"n": "\n", "t": "\t", "W": " "}

Clause = tuple[int, str, str]  # its line, its tag and its value


def detect(start: FileStart, _: str) -> bool:
    lines = [line for line in start.lines if not line.startswith("!")]
    has_header = bool(lines) and re.fullmatch(r"format-version:\s*[\w.]+", lines[0])
    return bool(has_header or re.search(r"(?m)^\[Term\]\s*^id:", start.text))


def read(context: ReadContext) -> Iterator[Batch]:
    with text.open_text(context.file, text.find_encoding(context)) as file:
        stanzas = _stanzas(text.Lines(file, context), context)
        edges = (edge for stanza in stanzas for edge in _read_term(*stanza, context))
        yield from records.edges_to_batches(edges, context)


def _stanzas(lines: text.Lines, context: ReadContext) -> Iterator[tuple[int, list[Clause]]]:
    """Yield the first line and the clauses of each term."""
    start = 0  # of a term that is being read
    clauses: list[Clause] = []
    for number, padded in lines.non_blank():
        line = padded.strip()
        tag, colon, value = line.partition(":")
        if line.startswith("["):
            if start:
                yield start, clauses
            start = number if line.startswith(ENTITY_STANZAS) else 0
            clauses = []
        elif start and not line.startswith("!"):
            if problem := text.encoding_problem(line) if colon else "it has no tag":
                context.reject(number, problem)
            else:
                clauses.append((number, tag.strip(), _parse_value(tag.strip(), value.strip())))
    if start:
        yield start, clauses


def _read_term(
    start: int, clauses: list[Clause], context: ReadContext
) -> Iterator[tuple[int, records.Record]]:
    values = {tag: value for _, tag, value in reversed(clauses)}
    if values.get("is_obsolete") == "true":
        return
    if not values.get("id"):
        context.reject(start, "the term has no id")
        return
    context.nodes.add(values["id"], {name: values.get(tag) for tag, name in ATTRIBUTE_TAGS.items()})
    for line, tag, value in clauses:
        if tag in LINKING_TAGS:
            words = value.split() if tag == "relationship" else [tag, *value.split()]
            if len(words) == 2:
                yield line, {"head": values["id"], "relation": words[0], "tail": words[1]}
            else:
                context.reject(line, f"its {tag} {excerpt(value)} does not name one term")


def _parse_value(tag: str, value: str) -> str:
    quoted = QUOTED.match(value) if tag == "def" else None
    plain = quoted[1] if quoted else TRAILER.sub("", value).strip()
    return re.sub(r"\\(.)", lambda match: ESCAPES.get(match[1], match[1]), plain)
