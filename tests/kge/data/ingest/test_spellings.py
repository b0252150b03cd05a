"""Labels that differ only in letter case, surrounding spaces or Unicode form."""

import shutil

from support import delimited, described

ROWS = [
    ("Paris", "in", "France"),
    ("Paris", "near", "Orléans"),
    ("paris ", "In", "Europe"),
    ("Orle\u0301ans", "in", "France"),
]


def test_they_stay_distinct_and_are_counted(ingested, caplog):
    report, triples = ingested(delimited(ROWS))
    assert triples == sorted(ROWS)
    assert {kind: own["labels"] for kind, own in report.label_variants.items()} == {
        "entities": 4,
        "relations": 2,
    }
    assert r"'Orle\u0301ans' and 'Orl\xe9ans'" in caplog.text
    assert "--join-labels" in caplog.text


def test_joined_they_take_the_commonest_spelling(ingested, tmp_path):
    (tmp_path / "nodes.csv").write_text("id,type\nPARIS,city\n")
    report, triples = ingested(delimited(ROWS), join_labels=True, entities=tmp_path / "nodes.csv")
    assert triples == [
        ("Orléans", "in", "France"),
        ("Paris", "in", "Europe"),
        ("Paris", "in", "France"),
        ("Paris", "near", "Orléans"),
    ]
    assert (report.label_variants, described(report.path)["Paris"]) == ({}, {"type": ["city"]})


def test_a_predecessors_spelling_stays(ingested, tmp_path):
    first = shutil.move(ingested("PARIS,in,France\n").report.path, tmp_path / "first")
    triples = ingested(delimited(ROWS), join_labels=True, previous=first).triples
    assert ("PARIS", "in", "Europe") in triples
