"""The flow on a graph that changes from night to night."""

import shutil
import socket
from pathlib import Path

import pytest

from kgeflow import KgeflowError
from kgeflow.tasks.registry import champions
from kgeflow.tasks.registry.client import mlflow_client
from kgeflow.tasks.store.pruning import prune

from in_process import cli_json
from support import TINY, UNREFINED, demo_triples, read_labels, read_split, write_triples

GOOD = UNREFINED | {"train.epochs": 15}


@pytest.fixture
def run(pipeline, no_worker_processes, tmp_path):
    """Runs the flow on the demo graph, less the entities whose labels contain `without`."""

    def run(without, settings=GOOD, order=1, **parameters):
        source = write_triples(tmp_path / "graph.tsv", demo_triples()[::order], without)
        return pipeline(str(source), settings=settings, **parameters)

    return run


def champion():
    with mlflow_client() as client:
        return int(client.get_model_version_by_alias("graph", "champion").version)


def test_a_week_of_retraining(run, home):
    first = run("person/001")
    second = run("person/002")
    assert (first.version, first.promoted, first.warm_start) == (1, True, False)
    assert (second.version, second.promoted, second.warm_start) == (2, True, True)
    old, new = (read_labels(result.model_path / "entities.parquet") for result in (first, second))
    assert new[: len(old)] == old
    assert second.gate.challenger_mrr > second.gate.champion_mrr > 0

    narrow = run("person/002", TINY | {"model.dim": 2, "train.steps": 5})
    assert (narrow.version, narrow.promoted, narrow.warm_start) == (3, False, False)
    assert "gate.tolerance" in narrow.report_path.read_text()

    again = run("person/001", GOOD | {"train.stall_seconds": 99}, order=-1)
    assert (again.promoted, champion()) == (False, 2)
    assert (again.version, again.model_path) == (1, first.model_path)

    # Pruning leaves the aliases' folders, and what it frees comes back when it is asked for.
    with mlflow_client() as client:
        client.set_registered_model_alias("graph", "canary", "3")
    triples = read_split(first.dataset_path, "test")
    listed = prune(7, models=True, dry_run=True)
    assert cli_json("prune", "--models")["removed"] == list(map(str, listed.removed))
    kept = {second.model_path, second.dataset_path, narrow.model_path, narrow.dataset_path}
    assert {*home.glob("datasets/*"), *home.glob("models/graph/" + "?" * 16)} == kept
    assert not Path(f"{first.model_path}.checkpoints").exists()
    again = run("person/001")
    assert (again.version, again.metrics.mrr) == (1, first.metrics.mrr)
    assert read_split(again.dataset_path, "test") == triples

    shutil.rmtree(home / "models")  # as on another machine
    everything = run(None, ingestion={"held_out": 0})
    assert (everything.warm_start, everything.promoted) == (True, False)
    assert "No validation triple" in everything.gate.reason
    forced = run(None, GOOD | {"gate.enabled": False}, ingestion={"held_out": 0})
    assert (forced.version, forced.promoted) == (4, True)


def test_a_run_without_mlflow_is_published_later_as_it_was_trained(run, home):
    first = run("person/001")
    with socket.socket() as refusing, pytest.MonkeyPatch.context() as outage:
        refusing.bind(("127.0.0.1", 0))  # bound, so that it is ours, and not listening
        down = f"http://127.0.0.1:{refusing.getsockname()[1]}"
        outage.setenv("MLFLOW_TRACKING_URI", down)
        outage.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
        with pytest.raises(KgeflowError, match=down):
            run(None, GOOD | {"publish.retry_seconds": 0.1})
    [kept] = {file.parent for file in home.glob("models/graph/*/model.json")} - {first.model_path}
    trained = (kept / "entity.npy").stat().st_mtime_ns
    prune(7, models=True, dry_run=False)

    other = run("person/002")  # the champion changes meanwhile
    champions.promote(other.model_uri)
    later = run(None)
    assert (later.version, later.model_path, later.warm_start) == (3, kept, True)
    assert (kept / "entity.npy").stat().st_mtime_ns == trained


def test_new_weights_alone_are_no_experiment_even_after_an_upgrade(run):
    run(None)
    with mlflow_client() as client:
        client.delete_model_version_tag("graph", "1", "given_settings")
    assert run(None, ingestion={"duplicates": "count"}).warm_start


def test_a_version_of_an_earlier_release_is_found_again(run):
    first = run(None)
    with mlflow_client() as client:
        for tag in ("request", "gate", "gate_outcome", "gate_shortfall"):
            client.delete_model_version_tag("graph", "1", tag)
    again = run(None)
    assert (again.version, again.gate, again.run_id) == (1, None, first.run_id)
