"""Reading an entities file into a dataset."""

import gzip
import json
import sqlite3
from contextlib import closing

import pandas as pd
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

import kgeflow
from kgeflow import InputError
from kgeflow.data.ingest.schema import _choose_types, _count_types

import shop
from in_process import cli, cli_json
from support import read_split, write_triples

TRIPLES = [("007", "likes", "b"), ("b", "likes", "c")]
EXPECTED = {
    "007": (["agent", "person"], "James", 'a "secret" agent, licensed'),
    "b": (["person"], None, None),
    "c": (None, None, None),
    "d": (None, "Dee", None),
}
RECORDS = [
    {"id": "007", "type": ["person", "agent"], "name": "James", "description": EXPECTED["007"][2]},
    {"id": "b", "type": ["person"]},
    {"id": "d", "name": "Dee"},
]
CSV = '007,person|agent,James,"a ""secret"" agent, licensed"\nb,person,,\nd,,Dee,\n'
TEXTS = {
    "clean": f"id,type,name,description\n{CSV}",
    "other names": f"Node ID,Category,Title,Definition\n{CSV}",
    "neo4j": f"key:ID(Spy),:LABEL,name:string,abstract\n{CSV.replace('|', ';')}",
    "title and gaps": f"Our people,,,\n\nID,TYPE,NAME,DESCRIPTION\n,,,\n{CSV}\n",
    "case and spaces": f"id,type,name,description\n{CSV}b,Person , ,\nd,, Dee ,\nb,person,,\n",
    "rows that fill gaps": f"id,type,name,description\n007,,James,\n{CSV.replace('James', '')}",
    "tabs": "name\tid\tdescription\ttype\tage\n"
    'James\t007\ta "secret" agent, licensed\tagent, person\t1\n\tb\t\tperson\t2\nDee\td\t\t\t3\n',
    "json lines": "\n".join(map(json.dumps, RECORDS)),
}


@pytest.fixture
def ingest(tmp_path):
    def ingest(entities, triples=TRIPLES, out="dataset", **options):
        if isinstance(entities, str):
            (tmp_path / "nodes").write_text(entities)
            entities = tmp_path / "nodes"
        source = write_triples(tmp_path / "graph.tsv", triples)
        return kgeflow.ingest(source, tmp_path / out, entities=entities, held_out=0, **options)

    return ingest


def attributes(report):
    rows = pq.read_table(report.path / "entities.parquet").to_pylist()
    return {
        row["label"]: (row.get("type"), row.get("name"), row.get("description"))
        for row in rows
        if row["active"]
    }


@pytest.mark.parametrize("text", TEXTS.values(), ids=TEXTS)
def test_each_spelling_of_a_file_gives_the_same_entities(ingest, text):
    report = ingest(text)
    assert attributes(report) == EXPECTED
    assert (report.entities_without_row, report.entities_without_triple) == (1, 1)
    assert (report.unseen_entities, report.digest) == (0, ingest(TEXTS["clean"], out="2").digest)


def test_it_can_be_any_table_that_ingest_reads(ingest, tmp_path):
    frame = pd.DataFrame(RECORDS)
    flat = frame.assign(type=["person|agent", "person", None])
    edges = pd.DataFrame(TRIPLES, columns=["source", "type", "target"])
    frame.to_parquet(tmp_path / "a.parquet")
    (tmp_path / "a.gz").write_bytes(gzip.compress(TEXTS["clean"].encode()))
    with pd.ExcelWriter(tmp_path / "a.xlsx") as book:
        edges.to_excel(book, sheet_name="edges", index=False)
        flat.to_excel(book, sheet_name="nodes", index=False)
    with closing(sqlite3.connect(tmp_path / "a.db")) as database:
        flat.to_sql("nodes", database, index=False)
        flat[:1].to_sql("old_nodes", database, index=False)
    for source in (frame, *(tmp_path / f"a.{kind}" for kind in ("parquet", "gz", "xlsx"))):
        assert attributes(ingest(source)) == EXPECTED
    with pytest.raises(InputError, match="Choose one with --entity-table"):
        ingest(tmp_path / "a.db")
    assert attributes(ingest(tmp_path / "a.db", entity_table="nodes")) == EXPECTED


def test_columns_can_be_named(ingest):
    text = f"sku,sort,name,blurb\n{CSV}"
    with pytest.raises(InputError, match=r"none is clearly the id.*--entity-columns"):
        ingest(text)
    assert attributes(ingest(text, entity_columns="id=sku,type=2,description=Blurb")) == EXPECTED


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("id,name\nb,Bee\nc,Cee\nb,Bea\n", "'b' has the name 'Bee' on line 2, and 'Bea' on line 4"),
        ("id,type\nb,x\n\nb,y\n", r"on line 2, .* on line 4. .*several types, write them as a\|b"),
        ("id,name\nb,Bee\n,Nobody\n", "nodes:3: the id is empty"),
        ("b,Bee\nc,Cee\n", "has no header"),
        ("id,name\n", "holds no entities"),
        ("id,age\nb,3\n", "none is clearly a type, a name or a description"),
        ("id,name\n7,James\n", "its ids are like '7', and the triples' like '007'"),
        ("<http://a> <http://b> <http://c> .\n", "a graph whose nodes have types"),
    ],
)
def test_a_mistake_is_named(ingest, tmp_path, text, problem):
    with pytest.raises(InputError, match=problem):
        ingest(text)
    assert not (tmp_path / "dataset").exists()


def test_a_change_to_them_alone_is_a_change_and_leaves_the_splits(dataset, tmp_path):
    source = dataset.with_name("shop.csv")
    rows = shop.entities()
    reports = [kgeflow.ingest(source, tmp_path / "d", held_out=0.1)]
    assert read_split(tmp_path / "d", "test") == read_split(dataset, "test")
    for own in (rows, rows[::-1], [(*rows[0][:3], "new text"), *rows[1:]]):
        entities = shop.write_entities(tmp_path / "entities.csv", own)
        reports.append(kgeflow.ingest(source, tmp_path / "d", entities=entities, held_out=0.1))
    none, first, reordered, changed = (report.digest for report in reports)
    assert (first == reordered, len({none, first, changed})) == (True, 3)


def test_a_later_dataset_keeps_them_unless_it_has_a_file(ingest):
    first = ingest(TEXTS["clean"])
    kept = ingest(None, TRIPLES[1:], "kept", previous=first.path)
    assert attributes(kept) == {label: EXPECTED[label] for label in "bcd"}
    replaced = ingest("id,name\nc,Cee\n", TRIPLES[1:], "replaced", previous=first.path)
    assert attributes(replaced) == {"b": (None, None, None), "c": (None, "Cee", None)}
    assert pq.read_table(replaced.path / "entities.parquet")["name"][0].as_py() == "James"


def test_text_too_large_for_arrows_string_gives_the_same_datasets(ingest, monkeypatch):
    def ingest_in_turn(prefix):
        first = ingest(TEXTS["rows that fill gaps"], out=f"{prefix}-first")
        later = [
            ingest(own, TRIPLES[1:], f"{prefix}-{index}", previous=first.path)
            for index, own in enumerate([None, "id,description\nc,Cee\n"])
        ]
        return [(report.digest, attributes(report)) for report in (first, *later)]

    usual = ingest_in_turn("usual")
    monkeypatch.setattr("kgeflow.models.labels.MAX_STRING_BYTES", 30)  # in place of 2 GiB
    assert ingest_in_turn("large") == usual


def test_the_report_shows_the_schema_and_what_breaks_it(dataset, tmp_path):
    words = "ingest", dataset.with_name("shop.csv"), "--out", tmp_path / "d", "--held-out", "0"
    words += "--entities", dataset.with_name("entities.csv")
    done = cli(*words)
    assert "bought: customer → product\n  in_department: product → department" in done.stdout
    assert f"{shop.MISTAKE}: its tail has the type department" in done.stderr
    report = cli_json(*words)
    assert [own["exceptions"] for own in report["schema"]] == [1, 0]
    assert report["types"] == {"customer": 121, "product": 41, "bulky": 4, "department": 4}


KINDS = st.lists(st.sampled_from("abcdef"), unique=True).map(lambda own: tuple(sorted(own)))


@given(st.dictionaries(KINDS, st.integers(1, 500), min_size=1), st.integers(1, 5))
def test_a_schema_covers_nearly_all_of_a_roles_triples(kinds, elsewhere):
    uses = _count_types({kind: count * elsewhere for kind, count in kinds.items()})
    chosen = set(_choose_types(kinds, uses, dict.fromkeys("abcdef", 1)))
    typed = {kind: count for kind, count in kinds.items() if kind}
    uncovered = sum(count for kind, count in typed.items() if chosen.isdisjoint(kind))
    assert uncovered <= 0.05 * sum(typed.values())
    assert chosen <= uses.keys()
    if elsewhere == 1 and all(len(kind) < 2 for kind in kinds):  # so a rare type is at home here
        assert not uncovered
