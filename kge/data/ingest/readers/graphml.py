"""Reading GraphML, as networkx, Gephi, igraph and APOC write it."""

from collections.abc import Iterator
from itertools import count
from xml.etree.ElementTree import Element, iterparse

from kgeflow.data.ingest.readers import nesting, records
from kgeflow.data.ingest.readers.context import Batch, ReadContext
from kgeflow.data.ingest.readers.detection import FileStart


def detect(start: FileStart, _: str) -> bool:
    return start.is_xml and "<graphml" in start.text


def read(context: ReadContext) -> Iterator[Batch]:
    nesting.check_xml(context)
    return records.edges_to_batches(enumerate(_parse(context), 1), context)


def _parse(context: ReadContext) -> Iterator[records.Record]:
    """Yield the edges, and note the nodes."""
    names: dict[str, str] = {}  # of the properties, by the ids of their keys
    defaults: dict[str, dict[str, str]] = {"node": {}, "edge": {}}
    graphs: list[Element] = []  # that are open, since a node may hold one
    positions = count()

    def to_record(element: Element) -> records.Record:
        data = {
            names.get(child.get("key", ""), child.get("key", "")): _text_of(child)
            for child in element.iterfind("{*}data")
        }
        own = dict(element.attrib)
        if _tag(element) == "edge" and "label" in own:  # which is where APOC puts the type
            own["relation"] = own.pop("label")
        return {**own, "properties": defaults[_tag(element)] | data}

    for event, element in iterparse(context.file.path, ("start", "end")):
        tag = _tag(element)
        if event == "start":
            graphs += [element] * (tag == "graph")
        elif tag == "graph":
            graphs.pop()
        elif tag == "key":
            key = element.get("id", "")
            names[key] = element.get("attr.name") or element.get("yfiles.type") or key
            for kind, own in defaults.items():
                default = element.find("{*}default")
                if default is not None and element.get("for", "all") in (kind, "all"):
                    own[names[key]] = _text_of(default)
        elif tag == "hyperedge":
            raise context.error("has a hyperedge, which is no triple. Export it as a node.")
        elif tag in defaults and graphs:
            if tag == "node":
                records.add_node(to_record(element), next(positions), context)
            else:
                yield to_record(element)
            graphs[-1].clear()  # so that what was read takes no memory


def _tag(element: Element) -> str:
    return element.tag.rpartition("}")[2]


def _text_of(element: Element) -> str:
    """Its own text. What is nested in it, such as yEd's drawing, is no value."""
    return "" if len(element) else element.text or ""
