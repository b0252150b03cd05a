"""The flow on events with times: the newest are held out, and then learned by a refit."""

import random
import shutil
from datetime import date, timedelta

import pytest

import kgeflow
from kgeflow.tasks.registry.client import mlflow_client
from kgeflow.tasks.store.pruning import prune

from in_process import cli_json
from support import TINY, UNREFINED, delimited, demo_triples, read_split, tables

GOOD = TINY | {"train.epochs": 15}
GRAPH = demo_triples()


@pytest.fixture
def night(pipeline, no_worker_processes, tmp_path):
    def night(triples, settings=GOOD):
        rows = [(*t, date(2024, 1, 1) + timedelta(days=n // 100)) for n, t in enumerate(triples)]
        source = tmp_path / "graph.csv"
        source.write_text(delimited([("head", "relation", "tail", "day"), *rows]))
        return pipeline(str(source), settings=settings, shards=1, ingestion={"time": "day"})

    return night


def held_out(result):
    return {t for split in ("valid", "test") for t in read_split(result.dataset_path, split)}


def test_the_served_version_learns_tomorrow_and_no_gate_ranks_what_was_learned(night, home):
    first = night(GRAPH[:6000])
    assert held_out(first) == set(GRAPH[5400:6000])
    assert (first.refit, first.metrics.before_refit, first.metrics.caveats) == (True, True, [])
    before = kgeflow.evaluate(first.model_path / "before-refit", first.dataset_path)
    served = cli_json("evaluate", "models:/graph@champion", first.dataset_path)
    assert served["mrr"] > before.mrr + 0.05
    assert (before.mrr, served["contaminated"]) == (first.metrics.mrr, True)
    assert "before the refit" in first.report_path.read_text()
    with mlflow_client() as client:
        [run] = client.search_runs([client.get_run(first.run_id).info.experiment_id])
    assert (run.data.metrics["test_mrr"], "refit" in run.data.tags["metrics_of"]) == (
        before.mrr,
        True,
    )

    second = night(GRAPH[:6200])
    assert (second.promoted, second.warm_start, second.refit) == (True, True, True)
    assert held_out(second) == set(GRAPH[6000:6200])
    assert 0 < second.gate.triples <= 100
    assert (second.gate.earlier_triples, "too few" in second.gate.warning) == (None, True)

    # An experiment is measured on the champion's own splits, against its tables from before.
    experiment = night(GRAPH[:6200], TINY | {"train.steps": 5})
    assert (experiment.warm_start, experiment.held) == (False, True)
    assert held_out(experiment) == held_out(second)
    assert experiment.gate.champion_mrr == pytest.approx(second.gate.challenger_mrr, abs=0.02)

    prune(7, models=True, dry_run=False)
    served_tables = tables(second.model_path)
    assert not first.model_path.exists()
    # The champion as trained, refit and refined, and the download that this process still holds.
    assert len(list(home.glob("models/graph/*/model.json"))) == 4
    for folder in ("models", "datasets"):  # as on another machine
        shutil.rmtree(home / folder)
    again = night(GRAPH[:6200])
    assert (again.version, again.metrics.mrr) == (2, second.metrics.mrr)
    assert tables(again.model_path) == served_tables

    # Nothing can be ranked if nothing is new, or all has a new entity. The usual training passes.
    shrunk = night(GRAPH[50:6200])
    assert (shrunk.promoted, shrunk.metrics) == (True, None)
    assert tables(shrunk.model_path) == tables(shrunk.model_path / "before-refit")
    grown = GRAPH[50:6200] + [(f"newcomer/{n}", "lives_in", "town/01") for n in range(20)]
    assert night(grown, GOOD | {"train.lr": 5}).held
    usual = night(grown)
    assert (usual.promoted, "cannot be compared" in usual.gate.warning) == (True, True)


def test_a_refit_champion_is_not_replaced_on_junk_or_by_luck(night):
    night(GRAPH[:6000])
    draw = random.Random(0)
    junk = [(draw.choice(GRAPH)[0], "parent_of", draw.choice(GRAPH)[0]) for _ in range(1000)]
    assert "the new triples may be wrong" in night(GRAPH[:6000] + junk).summary
    useless = night(GRAPH[:6006], {"model.dim": 8, "train.epochs": 1, "train.lr": 1e-6})
    assert (useless.gate.triples, useless.held, useless.champion) == (2, True, 1)


def test_a_refit_can_be_turned_off(night):
    result = night(GRAPH, GOOD | UNREFINED | {"retrain.refit": False})
    assert (result.refit, result.metrics.before_refit) == (False, False)
    assert not kgeflow.evaluate(result.model_path, result.dataset_path).contaminated
