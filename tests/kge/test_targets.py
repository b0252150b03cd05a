"""`target.relations` aims the split, the validation and the gate's comparison."""

import json

import pytest

import kgeflow
from kgeflow import InputError
from kgeflow.data.dataset import Dataset
from kgeflow.evaluation.compare import ModelPair, compare_with_popularity
from kgeflow.models.folder import StoredModel
from kgeflow.settings.overrides import merge_overrides

from support import TINY, demo_triples, read_split, train_in_process, write_triples


@pytest.mark.parametrize("given", ["b,a", " a , b", '["a", "b"]', "[b, 'a']", ("b", "a", "a")])
def test_every_spelling_of_a_list_is_the_same_setting(given):
    assert merge_overrides({"target.relations": given}) == {"target.relations": ["a", "b"]}


def test_a_label_may_hold_a_comma():
    assert merge_overrides({"target.relations": '["a, b"]'})["target.relations"] == ["a, b"]


def test_only_the_targets_are_held_out_and_they_are_those_that_were_before(tmp_path):
    source = write_triples(tmp_path / "graph.tsv", demo_triples())
    whole = kgeflow.ingest(source, tmp_path / "whole").path
    aimed = kgeflow.ingest(source, tmp_path / "aimed", target_relations="lives_in").path
    for split in ("valid", "test"):
        found = set(read_split(aimed, split))
        assert {relation for _, relation, _ in found} == {"lives_in"}
        assert found >= {triple for triple in read_split(whole, split) if triple[1] == "lives_in"}
    with pytest.raises(InputError, match=r"'lives' is not in the graph. Did you mean 'lives_in'"):
        kgeflow.ingest(source, tmp_path / "typo", target_relations=["lives"])


def test_with_time_the_newest_of_the_targets_are_held_out(tmp_path):
    rows = [
        (f"u{day % 9}", relation, f"p{day}", day + late)
        for relation, late in [("bought", 0), ("saw", 500)]
        for day in range(100)
    ]
    source = tmp_path / "graph.csv"
    source.write_text(
        "head,relation,tail,day\n" + "".join("{},{},{},{}\n".format(*row) for row in rows)
    )
    dataset = kgeflow.ingest(source, tmp_path / "out", time="day", target_relations="bought").path
    assert set(read_split(dataset, "test")) == {row[:3] for row in rows[95:100]}


def test_validation_and_the_gate_rank_only_the_targets(demo, tmp_path):
    settings = TINY | {"train.steps": 100, "train.validate_every": 50}
    aimed = train_in_process(demo, tmp_path / "aimed", settings | {"target.relations": "lives_in"})
    expected = kgeflow.evaluate(aimed.path, demo, "valid", relations="lives_in", baseline=True)
    assert aimed.validation_mrr == expected.mrr
    curve = json.loads((aimed.path / "history.json").read_text())["validation"]
    assert {point["queries"] for point in curve} == {expected.queries}

    model, dataset = StoredModel.open(aimed.path), Dataset.open(demo)
    champion = StoredModel.open(train_in_process(demo, tmp_path / "whole", settings).path)
    pair = ModelPair(model, champion, dataset)
    assert pair.compare_on("valid").challenger_mrr == expected.mrr
    assert pair.compare_on_champions_held_out().triples == expected.queries // 2
    assert compare_with_popularity(model, dataset).champion_mrr == expected.baseline.mrr


def test_a_misspelt_target_stops_training_before_it_starts(demo, tmp_path):
    with pytest.raises(InputError, match=r"no relation 'live_in'. Did you mean 'lives_in'"):
        kgeflow.train(demo, tmp_path / "model", {"target.relations": "live_in"})
