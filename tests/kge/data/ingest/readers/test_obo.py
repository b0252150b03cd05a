import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kgeflow import InputError
from kgeflow.data.ingest.entities import read_entities
from kgeflow.data.ingest.options import IngestOptions

from support import described

ONTOLOGY = r"""format-version: 1.4
! a comment

[Term]
id: X:1
name: oak\, common ! the tree
namespace: plant
def: "A \"hard\" tree! Tall." [BOOK:1]
is_a: X:2 ! tree
relationship: part_of X:3 {source="BOOK:1"} ! forest

[Term]
id: X:9
is_a: X:2
is_obsolete: true

[Typedef]
id: part_of
is_a: overlaps

[Instance]
id: X:4
instance_of: X:1
"""


def test_terms_give_triples_and_descriptions(ingested):
    report, triples = ingested(ONTOLOGY)
    assert triples == [
        ("X:1", "is_a", "X:2"),
        ("X:1", "part_of", "X:3"),
        ("X:4", "instance_of", "X:1"),
    ]
    assert described(report.path)["X:1"] == {
        "name": "oak, common",
        "type": ["plant"],
        "description": 'A "hard" tree! Tall.',
    }


def test_a_bad_clause_has_its_line(ingested):
    with pytest.raises(InputError, match="graph:10: its relationship 'X:3' does not name one term"):
        ingested(ONTOLOGY.replace("part_of X:3", "X:3"))


@given(words=st.text('a!{}="\\:[ \n').map("a{}z".format))
def test_escaped_text_comes_back_as_it_was(tmp_path_factory, words):
    escaped = re.sub(r'[!{}"\\]', r"\\\g<0>", words).replace("\n", r"\n")
    file = tmp_path_factory.getbasetemp() / "terms.obo"
    file.write_text(f'[Term]\nid: X:1\nname: {escaped} ! note\ndef: "{escaped}" [] ! note\n')
    [row] = read_entities(file, IngestOptions()).to_pylist()
    assert (row["name"], row["description"]) == (words, words)


def test_a_modifiers_name_may_be_an_iri(ingested):
    content = '[Term]\nid: X:1\nis_a: X:2 {http://example.org/source="y"} ! two\n'
    assert ingested(content).triples == [("X:1", "is_a", "X:2")]
