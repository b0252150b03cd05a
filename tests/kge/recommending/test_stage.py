import csv
import shutil

import duckdb
import numpy as np
import pandas as pd
import pytest

import kgeflow
from kgeflow import InputError
from kgeflow.recommending import job
from kgeflow.recommending.recommender import Request
from kgeflow.tasks.registry.packaging import link_published_files

from in_process import cli, cli_json
from oracles import Oracle
from support import demo_triples, write_model

COLUMNS = ["head", "relation", "tail", "rank", "score"]


@pytest.mark.parametrize(("side", "given"), [("tail", "head"), ("head", "tail")])
def test_every_entity_on_that_side_gets_its_best_new_links(trained, tmp_path, side, given):
    report = kgeflow.recommend(trained, tmp_path / "t.parquet", "lives_in", side=side, top=3)
    table = pd.read_parquet(report.path)
    known = pd.DataFrame(demo_triples(), columns=COLUMNS[:3]).query("relation == 'lives_in'")
    assert (list(table.columns), report.rows) == (COLUMNS, 3 * known[given].nunique())
    assert set(table[given]) == set(known[given])

    oracle = Oracle(trained)
    degrees = pd.read_parquet(trained / "entities.parquet").set_index("label")["train_degree"]
    for anchor in known[given].unique()[::25]:
        scores = (
            oracle.tails(anchor, "lives_in") if side == "tail" else oracle.heads("lives_in", anchor)
        )
        banned = {anchor, *known[known[given] == anchor][side], *degrees.index[degrees == 0]}
        best = pd.Series(scores, oracle.entities, float).drop(list(banned)).nlargest(3)
        own = table[table[given] == anchor]
        assert (own[side].tolist(), own["rank"].tolist()) == (best.index.tolist(), [1, 2, 3])
        np.testing.assert_allclose(own["score"], best, rtol=1e-5)


@pytest.mark.filterwarnings("ignore:The entity")
def test_its_rows_are_those_of_predict_and_similar(trained, tmp_path):
    model = kgeflow.load_model(trained)
    links = pd.read_parquet(kgeflow.recommend(model, tmp_path / "l.parquet", "located_in").path)
    for head, own in list(links.groupby("head"))[:3]:
        expected = model.predict(head, "located_in", exclude_known=True)
        assert list(zip(own["tail"], own["score"], strict=True)) == [
            (p.tail, p.score) for p in expected
        ]

    near = pd.read_parquet(kgeflow.recommend(model, tmp_path / "n.parquet", similar=True).path)
    assert near["entity"].unique().tolist() == model.entities
    expected = model.similar(pd.DataFrame({"entity": ["town/07"]})).drop(columns="error")
    assert near.query("entity == 'town/07'").to_numpy().tolist() == expected.to_numpy().tolist()


def test_shards_write_the_same_table_as_threads(citations, tmp_path):
    model = shutil.copytree(citations, tmp_path / "model")
    whole = kgeflow.recommend(model, tmp_path / "t.parquet", ["likes", "cites"]).path
    request = Request(("likes", "cites"))
    assert job.find_table(model, request) is None
    shutil.rmtree(model)
    link_published_files(citations, model, known_triples=False)
    sharded = job.RecommendationJob(
        model, citations.with_name("dataset"), request, 9, "cpu", tmp_path
    )
    table = job.join_shards(sharded, [job.write_shard(sharded, shard) for shard in range(9)])
    pd.testing.assert_frame_equal(pd.read_parquet(table), pd.read_parquet(whole))
    assert job.find_table(model, request) == table
    assert job.find_table(model, Request(("likes", "cites"), top=3)) is None


def test_files_choose_the_entities_and_the_candidates_and_add_names(citations, tmp_path):
    files = {
        "queries": "new\nnobody\na\n",
        "candidates": "b\nc\nnewer\n",
        "names": "c\tthe third\n",
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    flags = [f"--{name}={tmp_path / name}" for name in files]
    out = tmp_path / "new folder/t.CSV"
    report = cli_json("recommend", citations, "--relation", "cites", "--out", out, *flags)
    assert (report["skipped_entities"], report["untrained_entities"]) == (["nobody"], 1)
    rows = duckdb.read_csv(str(out)).select("head, tail, rank, tail_name").fetchall()
    assert rows[2:] == [("a", "c", 1, "the third")]  # it cites b already
    assert {row[:2] for row in rows[:2]} == {("new", "b"), ("new", "c")}


def test_a_spreadsheet_runs_no_label_and_parquet_changes_none(tmp_path, caplog):
    labels = ["=1+1", "'=1+1", "@home", "-7", 'a,"b"\nc', "007"]
    model = write_model(tmp_path / "m", "DistMult", np.eye(6), np.ones((1, 6)), labels, ["r"])
    for name in ("t.csv", "t.parquet"):
        kgeflow.recommend(model, tmp_path / name, similar=True, top=1)
    with (tmp_path / "t.csv").open(newline="") as file:
        written = [row["entity"] for row in csv.DictReader(file)]
    assert written == ["'=1+1", "''=1+1", "'@home", *labels[3:]]
    assert "apostrophe" in caplog.text
    assert pd.read_parquet(tmp_path / "t.parquet")["entity"].tolist() == labels


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"relation": None}, "either --relation"),
        ({"similar": True}, "either --relation"),
        ({"relation": "cite"}, "Did you mean 'cites'"),
        ({"out": "t.xlsx"}, "ends in .parquet or .csv"),
        ({"out": "model/entities.parquet"}, "one of a model's own files"),
        ({"side": "both"}, "Use tail or head"),
        ({"top": None}, "1 or more"),
        ({"entities": ["x"]}, "none of the listed"),
        ({"candidates": ["x"]}, "none of the listed candidates"),
    ],
)
def test_a_mistake_is_explained_and_costs_no_file(
    citations, tmp_path, monkeypatch, arguments, message
):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(citations, "model")
    (tmp_path / "t.csv").write_text("yesterday's")
    with pytest.raises(InputError, match=message):
        kgeflow.recommend(**{"model": "model", "out": "t.csv", "relation": "cites"} | arguments)
    assert (tmp_path / "t.csv").read_text() == "yesterday's"


def test_a_model_without_its_graph_says_which_flags_it_needs(tmp_path):
    model = write_model(tmp_path / "m", "DistMult", np.eye(2), np.ones((1, 2)), ["a", "b"], ["r"])
    (tmp_path / "queries").write_text("a\n")
    line = ["recommend", model, "--relation", "r", "--out", tmp_path / "t.csv"]
    assert "--queries" in cli(*line).stderr
    line += ["--queries", tmp_path / "queries"]
    assert "--keep-known" in cli(*line).stderr
    assert cli_json(*line, "--keep-known")["rows"] == 2
