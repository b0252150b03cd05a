"""Refusing a document that is nested too deeply, or expands too far, before a parser meets it."""

import re
from collections.abc import Iterable
from xml.parsers import expat

import numpy as np

from kgeflow.data.ingest.readers import text
from kgeflow.data.ingest.readers.context import ReadContext
from kgeflow.errors import InputError

MAX_DEPTH = 1000  # far deeper documents overflow the parsers' stacks
MAX_XML_ENTITY_CHARACTERS = 1000
STRING_OR_BRACKETS = re.compile(r'"(?:[^"\\\n]|\\.)*"|(<<)|(>>)')
JSON_STRING = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"', re.DOTALL)
WHOLE_STRINGS = re.compile(rf'(?:[^"]+|{JSON_STRING.pattern})*', re.DOTALL)
KEY_OF_AN_ARRAY = re.compile(r'"(\w+)"\s*:\s*\[')
NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))


def check_json(context: ReadContext, encoding: str) -> set[str]:
    """Check a JSON document's depth and its strings' lengths. Return the keys that hold arrays."""
    depth = 0
    keys = set()
    rest = ""  # a string that goes on in the next block
    with text.open_text(context.file, encoding) as file:
        while block := file.read(text.BLOCK_CHARACTERS) + file.readline(100):
            block = rest + block
            end = match.end() if (match := WHOLE_STRINGS.match(block)) else 0
            block, rest = block[:end], block[end:]
            if len(rest) >= text.MAX_LINE_CHARACTERS:
                raise context.error(
                    f"has a string of {text.MAX_LINE_CHARACTERS:,} characters or more, which is "
                    "the limit. Shorten it."
                )
            keys.update(KEY_OF_AN_ARRAY.findall(block))
            outside = JSON_STRING.sub("", block).encode("ascii", "ignore")
            brackets = np.frombuffer(outside.translate(None, NOT_BRACKETS), np.uint8)
            depths = np.cumsum(np.append(depth, np.where(np.isin(brackets, list(b"[{")), 1, -1)))
            check_depth(int(depths.max()), context)
            depth = int(depths[-1])
    return keys


def check_xml(context: ReadContext) -> str | None:
    """Refuse XML that is cut off, too deep, or an entity bomb. Return the encoding it declares.

    A parser of RDF would accept half a file, and expand entities for ever.
    """
    declared_encoding = None
    depth = 0
    entities: dict[str, str] = {}

    def on_declaration(_version: str, encoding: str | None, _standalone: int) -> None:
        nonlocal declared_encoding
        declared_encoding = encoding

    def change_depth(change: int) -> None:
        nonlocal depth
        depth += change
        check_depth(depth, context)

    def on_entity(name: str, _is_parameter: bool, value: str | None, *_: object) -> None:
        expanded = re.sub(r"&([^;]*);", lambda match: entities.get(match[1], ""), value or "")
        if len(entities.setdefault(name, expanded)) > MAX_XML_ENTITY_CHARACTERS:
            raise context.error(
                f"has an XML entity of over {MAX_XML_ENTITY_CHARACTERS:,} characters. Remove it."
            )

    parser = expat.ParserCreate()
    parser.XmlDeclHandler = on_declaration
    parser.StartElementHandler = lambda *_: change_depth(1)
    parser.EndElementHandler = lambda _: change_depth(-1)
    parser.EntityDeclHandler = on_entity
    with context.file.explain_errors(ValueError, LookupError), context.file.path.open("rb") as file:
        try:
            parser.ParseFile(file)
        except expat.ExpatError as error:
            raise InputError(
                f"{context.file}:{error.lineno}: this is not whole XML: "
                f"{expat.ErrorString(error.code)}. Correct it, or fetch it again."
            ) from error
    return declared_encoding


def check_triple_terms(blocks: Iterable[str], context: ReadContext) -> None:
    """Refuse triple terms, << like this >>, that are nested too deeply."""
    depth = 0
    for block in blocks:
        if depth or "<<" in block:
            for opens, closes in STRING_OR_BRACKETS.findall(block):
                depth = max(0, depth + bool(opens) - bool(closes))
                check_depth(depth, context)


def check_depth(depth: int, context: ReadContext) -> None:
    if depth > MAX_DEPTH:
        raise context.error(f"is nested deeper than the limit of {MAX_DEPTH:,} levels. Flatten it.")
