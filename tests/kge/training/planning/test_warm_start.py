import json
import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal

import kgeflow
from kgeflow import InputError
from kgeflow.data.dataset import Dataset
from kgeflow.training.planning.plan import plan_warm_start
from kgeflow.training.planning.warm_start import WarmStartSource

from oracles import Oracle
from processes import cli_json
from support import (
    InterruptAt,
    checkpoints,
    demo_triples,
    read_split,
    step_of,
    tables,
    train_in_process,
    write_source,
    write_triples,
)

SMALL = {"model.dim": 32, "negatives.count": 64}
GONE, NEW = "person/0020", "person/0010"


@pytest.fixture(scope="module")
def graphs(tmp_path_factory):
    """Ten people leave, and ten others and a relation arrive."""
    folder, triples = tmp_path_factory.mktemp("graphs"), demo_triples()
    earlier = [triple for triple in triples if triple[1] != "based_in"]
    first = kgeflow.ingest(
        write_triples(folder / "a.tsv", earlier, "person/001"), folder / "a"
    ).path
    source = write_triples(folder / "b.tsv", triples, "person/002")
    return first, kgeflow.ingest(source, folder / "b", previous=first).path


@pytest.fixture(scope="module")
def parent(graphs):
    return train_in_process(
        graphs[0], graphs[0].with_name("parent"), SMALL | {"train.trials": 0}
    ).path


def plan(dataset, parent, stays_clean=False, **overrides):
    dataset = Dataset.open(dataset)
    overrides = SMALL | {key.replace("_", ".", 1): value for key, value in overrides.items()}
    return plan_warm_start(dataset, overrides, WarmStartSource.open(parent, dataset), stays_clean)


def test_every_table_is_matched_by_label(trained, demo, tmp_path):
    triples = [t for t in read_split(demo, "train") if t[1] != "child_of" and GONE not in t]
    source = write_source(tmp_path / "source", [("a first", "a first", NEW), *triples])
    dataset = kgeflow.ingest(source, tmp_path / "dataset").path
    report = train_in_process(dataset, tmp_path / "child", {"train.steps": 0}, warm_start=trained)
    old, new = Oracle(trained), Oracle(report.path)
    assert (report.warm_start, old.entities == new.entities) == (str(trained), False)
    for head, relation, tail in triples[::1000]:
        assert new.score(head, relation, tail) == old.score(head, relation, tail)
        place = new.entities.index(head), old.entities.index(head)
        assert new.heads(relation, tail)[place[0]] == old.heads(relation, tail)[place[1]]


@pytest.mark.slow
def test_a_short_retraining_learns_what_is_new_and_keeps_the_rest(graphs, parent, tmp_path):
    report = cli_json("train", graphs[1], "--out", tmp_path / "child", "--warm-start", parent)
    cold_steps = json.loads((parent / "model.json").read_text())["report"]["steps"]
    assert report["steps"] < cold_steps / 5
    before, after = (kgeflow.evaluate(model, graphs[1]) for model in (parent, report["path"]))
    assert (before.skipped_triples > 0, after.skipped_triples, after.contaminated) == (
        True,
        0,
        False,
    )
    assert after.mrr > before.mrr - 0.03

    child = kgeflow.load_model(report["path"])
    [(_, _, town)] = [t for t in demo_triples() if t[:2] == (NEW, "lives_in")]
    assert child.predict(NEW, "lives_in", top=1)[0].tail == town
    assert GONE not in [found.entity for found in child.similar(NEW, top=10**6)]
    assert_array_equal(child.embed(GONE), kgeflow.load_model(parent).embed(GONE))

    known = pq.read_table(tmp_path / "child/known.parquet").to_pylist()
    labelled = {
        (child.entities[k["head"]], child.relations[k["relation"]], child.entities[k["tail"]])
        for k in known
        if not k["active"] and k["trained"]
    }
    assert labelled == {t for t in read_split(graphs[0], "train") if "person/002" in t[0] + t[2]}


@pytest.mark.parametrize(
    "overrides",
    [
        {"train.optimizer": "adagrad"},
        {"train.optimizer": "row_adagrad", "train.workers": 2},
        {"train.optimizer": "adam"},
        {"train.backend": "torch", "train.tables": "device"},
    ],
    ids=str,
)
def test_the_first_step_leaves_trained_rows_nearly_alone(graphs, parent, tmp_path, overrides):
    """From empty state, it would move each float that it touches by the whole learning rate."""
    overrides |= {"train.steps": 1, "train.lr": 0.2}
    report = train_in_process(graphs[0], tmp_path / "child", overrides, warm_start=parent)
    moves = np.abs(Oracle(report.path).entity - Oracle(parent).entity)
    assert report.steps == 1
    assert 0 < moves[moves.any(axis=1)].mean() < 0.2 / 10


def test_a_short_warm_start_moves_the_rows_whose_triples_changed(graphs, parent, tmp_path):
    """One person moves to another town, so that the person's degree stays the same."""
    train = read_split(graphs[0], "train")
    person, _, town = home = next(triple for triple in train if triple[1] == "lives_in")
    moved = [(person, "lives_in", "town/47") if triple == home else triple for triple in train]
    dataset = kgeflow.ingest(
        write_source(tmp_path / "source", moved), tmp_path / "dataset", previous=parent
    ).path
    old = Oracle(parent)
    moves = {}
    for epochs in (8, 80):
        new = Oracle(
            train_in_process(
                dataset, tmp_path / "child", {"train.epochs": epochs}, warm_start=parent
            ).path
        )
        moves[epochs] = np.linalg.norm(new.entity - old.entity, axis=1)
        assert (
            new.score(person, "lives_in", "town/47") > old.score(person, "lives_in", "town/47") + 1
        )
    assert town != "town/47"
    assert moves[8][old.entities.index(person)] > 10 * np.median(moves[8])
    assert np.median(moves[8]) < np.median(moves[80]) / 10


@pytest.mark.parametrize(
    ("overrides", "reason"),
    [
        ({"model_dim": 16}, "its model.dim is 32, not 16"),
        ({"model_name": "DistMult"}, "its model.name is ComplEx, not DistMult"),
        ({"model_reciprocal": False}, "its model.reciprocal is True, not False"),
    ],
)
def test_a_parent_of_another_shape_gives_a_cold_start(graphs, parent, caplog, overrides, reason):
    assert plan(graphs[1], parent, **overrides).warm_start is None
    assert f"Starting cold, not from {parent}: {reason}" in caplog.text


def test_after_a_cold_start_an_entity_that_left_has_no_embedding(graphs, tmp_path):
    model = train_in_process(graphs[1], tmp_path / "cold", SMALL | {"train.steps": 2}).path
    with pytest.raises(InputError, match="left the graph"):
        kgeflow.load_model(model).embed(GONE)

    # It has trained for so little that its child gets nearly the whole length.
    lengths = [plan(graphs[1], model).settings.train.steps, 80 * 2 * 25]
    assert lengths[0] == pytest.approx(lengths[1], rel=0.01)


def test_what_trials_chose_is_kept_where_it_applies(graphs, parent, tmp_path):
    tuned = shutil.copytree(parent, tmp_path / "tuned")
    trials = [{"settings": {"regularizer.weight": weight}} for weight in (0.1, 0.3)]
    (tuned / "history.json").write_text(json.dumps({"trials": trials}))
    manifest = json.loads((tuned / "model.json").read_text())
    manifest["regularizer"]["weight"] = 0.123
    (tuned / "model.json").write_text(json.dumps(manifest))
    kept = plan(graphs[1], tuned)
    assert (kept.settings.regularizer.weight, kept.settings.train.trials) == (0.123, 0)
    assert kept.lineage["tuned"] == {"regularizer.weight": 0.123}
    assert plan(graphs[1], tuned, loss_name="hinge").settings.regularizer.weight != 0.123


def test_a_split_that_an_ancestor_trained_on_is_cold_or_marked(graphs, parent, tmp_path):
    seen = read_split(graphs[0], "train")
    source = write_source(tmp_path / "source", seen[20:], read_split(graphs[0], "valid"), seen[:20])
    dataset, brief = kgeflow.ingest(source, tmp_path / "dataset").path, {"train.steps": 2}
    assert plan(dataset, parent, stays_clean=True).warm_start is None

    child = train_in_process(dataset, tmp_path / "child", brief, warm_start=parent)
    grandchild = train_in_process(dataset, tmp_path / "grandchild", brief, warm_start=child.path)
    assert (child.contaminated, grandchild.contaminated) == (True, True)
    for model in (parent, grandchild.path):
        assert kgeflow.evaluate(model, dataset).caveats == ["contaminated"]
        assert kgeflow.evaluate(model, dataset, "valid").caveats == []


def test_an_unknown_history_is_cold_or_marked_for_good(graphs, parent, tmp_path):
    private = shutil.copytree(parent, tmp_path / "private")
    (private / "known.parquet").unlink()
    assert plan(graphs[1], private, stays_clean=True).warm_start is None
    child = train_in_process(graphs[1], tmp_path / "child", {"train.steps": 2}, warm_start=private)
    assert kgeflow.evaluate(child.path, graphs[1]).contaminated
    assert plan(graphs[1], child.path, stays_clean=True).warm_start is None


def test_a_stopped_warm_start_resumes_exactly_and_remembers_its_parent(graphs, parent, tmp_path):
    overrides = {"negatives.count": 64, "train.steps": 150}
    out, copy = tmp_path / "stopped", shutil.copytree(parent, tmp_path / "parent")
    with pytest.raises(KeyboardInterrupt):
        train_in_process(graphs[1], out, overrides, warm_start=copy, callbacks=[InterruptAt(40)])
    assert step_of(checkpoints(out)[-1]) == 40

    copy.rename(tmp_path / "moved")
    with pytest.raises(InputError, match="no longer at"):
        train_in_process(graphs[1], out, resume=True)
    (tmp_path / "moved").rename(copy)
    assert train_in_process(graphs[1], out, resume=True).warm_start == str(copy)
    assert tables(out) == tables(
        train_in_process(graphs[1], tmp_path / "whole", overrides, warm_start=copy).path
    )
