import json
import re

import pytest
import rdflib

import kgeflow
from kgeflow import InputError

from support import described

TRIPLES = [("_:n", "x:r", "x:a"), ("x:a", "x:r", "x:é")]
LINES = '<x:a> <x:r> <x:é> .\n# a comment\n_:n <x:r> <x:a> .\n<x:a> <x:name> "A, b"@en .\n'
XML = """<?xml version="1.0" encoding="{}"?>{}
<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#" xmlns:x="x:">
<rdf:Description rdf:about="x:a"><x:r rdf:resource="x:é"/><x:name>A</x:name></rdf:Description>
<rdf:Description rdf:nodeID="n"><x:r rdf:resource="x:a"/></rdf:Description>
</rdf:RDF>"""
JSON_LD = {
    "@context": {"@vocab": "x:", "r": {"@type": "@id"}},
    "@graph": [{"@id": "x:a", "r": "x:é", "name": "A"}, {"@id": "_:n", "r": "x:a"}],
}
SYNTAXES = {
    "N-Triples": LINES,
    "with tabs and a BOM": LINES.replace("> ", ">\t").encode("utf-8-sig"),
    "in UTF-16": LINES.encode("utf-16"),
    "in UTF-16 without a BOM": LINES.encode("utf-16-be"),
    "N-Quads": LINES.replace(" .\n", " <x:graph> .\n"),
    "Turtle": '@prefix : <x:> .\n:a :r :é ; :name "A" .\n_:n :r :a .',
    "a bad language tag": '@prefix : <x:> .\n:a :r :é; :name "A"@notalanguage.\n_:n :r :a.',
    "JSON-LD": json.dumps(JSON_LD),
    "JSON-LD, indented": json.dumps(JSON_LD, indent=2),
    "RDF/XML": XML.format("UTF-8", ""),
    "RDF/XML in Latin-1": XML.format("ISO-8859-1", "").encode("latin-1"),
}


@pytest.mark.parametrize("content", SYNTAXES.values(), ids=SYNTAXES)
def test_the_content_decides_and_literals_are_counted(ingested, content):
    report, triples = ingested(content, "graph.csv")
    assert (triples, report.literals) == (TRIPLES, 1)


@pytest.mark.parametrize("syntax", ["N-Quads", "Turtle"])
def test_rdf_in_an_nt_file_is_held_to_n_triples(ingested, syntax):
    with pytest.raises(InputError, match=r"graph\.nt:1: this is not valid N-Triples"):
        ingested(SYNTAXES[syntax], "graph.nt")


def test_a_bad_line_takes_no_other_with_it(ingested):
    report, triples = ingested(f'<x:a> <x:r> "open .\n{LINES}', "graph.nt", skip_bad_rows=True)
    assert (triples, [row["line"] for row in report.skipped]) == (TRIPLES, [1])


def test_anonymous_nodes_and_relative_iris_get_repeatable_labels(ingested):
    assert ingested("<a> <r> [ <r> [] ] .", "graph.ttl").triples == [
        ("_:anonymous/0/0", "r", "_:anonymous/0/1"),
        ("a", "r", "_:anonymous/0/0"),
    ]


def test_a_remote_context_is_not_fetched(ingested, web):
    web.files["/context"] = json.dumps({"@context": JSON_LD["@context"]}).encode()
    with pytest.raises(InputError, match="remote @context"):
        ingested(json.dumps(JSON_LD | {"@context": f"{web.url}/context"}))
    assert not web.logins


PLANTS = """@prefix : <http://x.example/> . @prefix rdfs: <http://www.w3.org/2000/01/rdf-schema#> .
:oak a :Tree, :Plant ; :near :elm ; rdfs:label "Eiche"@de, "oak"@en ; rdfs:comment "Tall." ."""


def test_as_the_entities_file_it_describes_them_and_its_triples_stay(ingested, tmp_path):
    plain = ingested(PLANTS)
    assert (len(plain.triples), any(described(plain.report.path).values())) == (3, False)
    report, triples = ingested(PLANTS, entities=tmp_path / "graph")
    oak = {"name": "oak", "type": ["Plant", "Tree"], "description": "Tall."}
    assert (triples, described(report.path)["http://x.example/oak"]) == (plain.triples, oak)


def test_an_rdflib_graph_is_a_source(ingested):
    assert ingested(rdflib.Graph().parse(data=PLANTS)).triples == ingested(PLANTS).triples


LAUGHS = "".join(f'<!ENTITY e{i + 1} "{f"&e{i};" * 10}">' for i in range(12))


@pytest.mark.parametrize(
    ("content", "told"),
    [
        ("@prefix : <x:> .\n:a :r :b .\n:a :r", r"graph:3: this is not valid Turtle"),
        (SYNTAXES["RDF/XML"].rpartition("\n")[0], "not whole XML"),
        (XML.format("UTF-8", f'<!DOCTYPE r [<!ENTITY e0 "ha">{LAUGHS}]>'), "XML entity of over"),
        (
            f"{LINES}<x:a> <x:r> {'<<( <x:a> <x:r> ' * 10**5}<x:b>{' )>>' * 10**5} .",
            "nested deeper",
        ),
        ('{"@id": "x:a", "x:r": ' * 10**5 + "1" + "}" * 10**5, "nested deeper"),
        ('<x:a> <x:name> "A" .', "is empty.*1 statements about literals"),
    ],
    ids=["cut Turtle", "cut XML", "entities", "nesting", "nested JSON-LD", "only literals"],
)
def test_what_cannot_be_used_is_explained(ingested, content, told):
    with pytest.raises(InputError, match=told):
        ingested(content)


@pytest.mark.slow
def test_the_w3c_suite_is_judged_rightly(graph, tmp_path):
    def verdict(file):
        try:
            return kgeflow.ingest(file, tmp_path / "out") and "Positive"
        except InputError as error:
            is_malformed = re.search(r"\.nt:\d+: this is not valid N-Triples", str(error))
            return "Negative" if is_malformed else "Positive" if "is empty" in str(error) else error

    suite = graph("../ntriples")
    case = r"rdft:TestNTriples(Positive|Negative)Syntax.*?mf:action\s+<(.*?)>"
    cases = re.findall(case, (suite / "manifest.ttl").read_text(), re.S)
    assert len(cases) == 70
    assert [(verdict(suite / name), name) for _, name in cases] == cases
