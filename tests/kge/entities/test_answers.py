"""Names and types in a model's answers, however they are asked for."""

import re

import mlflow.pyfunc
import numpy as np
import pandas as pd
import pytest

import kgeflow
from kgeflow import InputError, load_model
from kgeflow.reporting.page import VersionRecord, write_report
from kgeflow.tasks.registry.packaging import package

import shop
from in_process import cli, cli_json
from support import TINY, read_split, train_in_process

pytestmark = pytest.mark.filterwarnings("ignore:The entity")
QUERY = {"head": "baking_fan/3", "relation": "bought"}


def tails(predictions):
    return [each.tail for each in predictions]


def test_answers_keep_to_the_schema_unless_told_otherwise(model):
    loaded = load_model(model)
    everything = tails(loaded.predict(**QUERY, top=999, any_type=True))
    assert {"dept/music", "baking_fan/4"} < set(everything)
    allowed = {*shop.PRODUCTS, "mystery"}
    assert tails(loaded.predict(**QUERY, top=999)) == [t for t in everything if t in allowed]
    for type_, wanted in {"BULKY": "/0", "department": "dept/"}.items():
        narrowed = tails(loaded.predict(**QUERY, top=999, type=type_))
        assert narrowed == [t for t in everything if wanted in t and "_fan" not in t]
    assert tails(loaded.predict(**QUERY, candidates=["dept/music", "music/1"])) == ["music/1"]
    assert [p.relation for p in loaded.predict("music/1", None, "dept/music")] == ["in_department"]
    assert {n.entity for n in loaded.similar("music/1", type=["department"])} == {
        f"dept/{hobby}" for hobby in shop.HOBBIES
    }
    with pytest.raises(InputError, match=r"the type 'prodcut'\. Did you mean 'product'"):
        loaded.predict(**QUERY, type="prodcut")


def test_a_batch_of_different_relations_gets_what_each_query_would(model):
    loaded = load_model(model)
    queries = [("music/1", "in_department"), tuple(QUERY.values()), ("garden/2", "in_department")]
    frame = loaded.predict(pd.DataFrame(queries, columns=["head", "relation"]), top=5)
    assert frame["tail"].tolist() == [t for q in queries for t in tails(loaded.predict(*q, top=5))]
    assert frame["tail_name"].iloc[0] == "Music"


def test_names_are_shown_and_can_be_typed(model):
    loaded = load_model(model)
    [best] = loaded.predict("item MUSIC 1", "in_department", top=1)
    assert (best.head, best.head_name, best.tail_name) == ("music/1", "Item music 1", "Music")
    [row] = cli_json("predict", model, "--head=Item music 1", "--relation=in_department", "--top=1")
    assert row == {key: value for key, value in vars(best).items() if value is not None}
    [near] = cli_json("similar", model, "Item music 1", "--top=1", "--type=department")
    assert near["entity_name"] == loaded.describe(near["entity"])["name"]
    assert loaded.describe("Whisk")["type"] == ["product"]
    assert (loaded.embed("Music") == loaded.embed("dept/music")).all()

    done = cli("predict", model, "--head=Sam", "--relation=bought")
    assert "'camping_fan/0' ('customer'), 'camping_fan/1' ('customer'). Give the id" in done.stderr
    assert "Did you mean 'Whisk'?" in cli("similar", model, "Wihsk").stderr


def test_the_registered_model_has_them_even_without_the_graph(model, tmp_path):
    package(model, tmp_path / "m", known_triples=False)
    registered = mlflow.pyfunc.load_model(str(tmp_path / "m"))
    frame = pd.DataFrame({"head": ["Shopper 33", "Sam"], "relation": "bought"})
    for options in ({}, {"type": "bulky"}, {"any_type": True}):
        found = registered.predict(frame, {"task": "complete", "top_k": 99} | options)
        expected = load_model(model).predict(**QUERY, top=99, **options)
        assert found["labels"][0] == tails(expected)
        assert found["names"][0] == [each.tail_name or each.tail for each in expected]
        assert "camping_fan/1" in found["error"][1]


def test_recommend_covers_every_entity_of_the_right_type(model, tmp_path):
    out = tmp_path / "t.parquet"
    cli_json("recommend", model, "--relation=bought", "--type=bulky", "--top=2", "--out", out)
    table = pd.read_parquet(out)
    assert set(table["head"]) == {*shop.CUSTOMERS, "browser"}
    assert table["tail"].str.endswith("/0").all()
    assert table["tail_name"].str.startswith("Item ").all()
    table = pd.read_parquet(kgeflow.recommend(model, out, similar=True, type="department").path)
    assert len(table) == 4 * 3


def test_exports_and_the_report_have_them(model, dataset, tmp_path):
    cli_json("export", model, "--format=parquet", "--out", tmp_path / "p")
    row = pd.read_parquet(tmp_path / "p/entities.parquet").set_index("label").loc["music/0"]
    assert (list(row["type"]), row["name"]) == (["bulky", "product"], "Item music 0")
    cli_json("export", model, "--format=projector", "--out", tmp_path / "t")
    metadata = pd.read_csv(tmp_path / "t/metadata.tsv", sep="\t").set_index("entity")
    assert metadata.loc["music/0", "description"] == row["description"] != ""
    page = write_report(model, dataset, VersionRecord("t")).read_text()
    assert "<td>bought<td>customer<td>product<td>" in page
    assert ">Item " in page
    colours = dict(re.findall(r'fill="(#\w+)" data-group="(.*?)"', page))
    assert sorted(colours.values()) == [
        "bulky, product",
        "customer",
        "department",
        "no type",
        "product",
    ]


def test_a_typed_evaluation_ranks_among_the_right_types(model, dataset, demo):
    loaded = load_model(model)
    known = {
        triple for split in ("train", "valid", "test") for triple in read_split(dataset, split)
    }
    products = [*shop.PRODUCTS, "unsold", "mystery"]
    rivals = {
        "bought": products,
        "in_department": [f"dept/{h}" for h in shop.HOBBIES] + ["mystery"],
    }
    ranks = []
    for head, relation, tail in read_split(dataset, "test"):
        others = [(head, relation, t) for t in rivals[relation] if (head, relation, t) not in known]
        ranks.append(1 + (loaded.score(others) > loaded.score([(head, relation, tail)])).sum())
    report = kgeflow.evaluate(model, dataset, typed=True, baseline=True)
    assert report.by_side["tail"].mr == pytest.approx(np.mean(ranks))
    assert report.caveats == ["typed"]
    assert "of the right types" in cli("evaluate", model, dataset, "--typed").stdout
    assert report.mr < kgeflow.evaluate(model, dataset).mr


def test_what_needs_types_says_so(citations, tmp_path):
    dataset = citations.with_name("dataset")
    for words in (
        ("evaluate", citations, dataset, "--typed"),
        ("similar", citations, "a", "--type=paper"),
        ("train", dataset, "--out", tmp_path / "m", "--set=negatives.typed=0.5"),
        ("train", dataset, "--out", tmp_path / "m", "--set=text.encoder=any"),
        ("refine", citations, dataset, "--out", tmp_path / "m", "--set=text.encoder=any"),
    ):
        assert "--entities FILE" in cli(*words).stderr


@pytest.mark.parametrize("name", ["ComplEx", "TransR"])
def test_a_model_learns_from_typed_negatives(dataset, tmp_path, name):
    settings = TINY | {"model.name": name, "train.epochs": 40, "negatives.typed": 0.75}
    trained = train_in_process(dataset, tmp_path / "model", settings).path
    report = kgeflow.evaluate(trained, dataset, typed=True, baseline=True)
    assert report.mrr > 2 * report.baseline.mrr


def test_a_type_fails_only_the_queries_of_a_batch_that_lack_a_relation(model):
    queries = pd.DataFrame({"head": "music_fan/1", "relation": ["bought", None]})
    queries["tail"] = [None, "music/1"]
    found = load_model(model).predict(queries, top=1, type="bulky")
    assert found["tail"][0] == "music/0"
    assert "Only entities have a type" in found["error"][1]
