import json
import shutil
from pathlib import Path

import pytest

import kgeflow
from kgeflow import InputError
from kgeflow.tasks.registry import champions
from kgeflow.tasks.registry.client import mlflow_client
from kgeflow.tasks.registry.publishing import publish
from kgeflow.tasks.store.leases import process_lease
from kgeflow.tasks.store.paths import model_folder
from kgeflow.tasks.store.pruning import prune

from support import TINY, train_in_process, write_source


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    folder = tmp_path_factory.mktemp("graph")
    triples = [("007", "NA", "1.10"), ("7", "NA", "1.1")]
    source = write_source(folder / "source", triples, triples[:1], triples[1:])
    return kgeflow.ingest(source, folder / "dataset").path


@pytest.fixture(scope="module")
def model(dataset):
    return train_in_process(dataset, dataset.with_name("model"), TINY | {"train.steps": 20}).path


def test_sampled_metrics_are_logged_under_names_of_their_own(model, dataset):
    report = kgeflow.evaluate(model, dataset, candidates=2, filtered=False)
    published = publish("my graph", model, "request", dataset, [report])
    with mlflow_client() as client:
        metrics = client.get_run(published.run_id).data.metrics
    assert metrics["test_unfiltered_sampled_mrr"] == report.mrr
    assert "test_mrr" not in metrics

    full = kgeflow.evaluate(model, dataset)
    assert publish("my graph", model, "request", dataset, [full]).run_id == published.run_id
    with mlflow_client() as client:
        assert client.get_run(published.run_id).data.metrics["test_mrr"] == full.mrr


def test_publishing_again_makes_no_second_version_and_moves_no_alias(model, dataset):
    first = publish("my graph", model, "request", dataset)
    assert champions.promote(first.uri).version == 1
    assert publish("my graph", model, "request", dataset) == first
    assert publish("my graph", model, "other request", dataset) == first
    assert publish("other", model, "request", dataset).run_id != first.run_id

    private = publish("my graph", model, "private", dataset, known_triples=False)
    assert private.number == 2
    for suffix, has_triples in {
        "@champion": True,
        "/1": True,
        "/2": False,
        "/latest": False,
    }.items():
        loaded = kgeflow.load_model(f"models:/my graph{suffix}")
        assert Path(loaded.path, "known.parquet").exists() == has_triples
        assert loaded.entities == ["007", "1.1", "1.10", "7"]
    with mlflow_client() as client:
        experiment = client.get_experiment_by_name("kgeflow/my graph").experiment_id
        assert len(client.search_runs([experiment])) == 2

    for uri, advice in {
        "models:/my graph/9": "Try models:/my graph@champion or models:/my graph/2",
        "models:/my graph@best": "no version",
        "models:/my grph/1": "Did you mean 'my graph'",
        "models:/other": "Write models:/other@champion",
    }.items():
        with pytest.raises(InputError, match=advice):
            kgeflow.load_model(uri)


def test_a_version_is_fetched_once_and_an_alias_is_followed(model, dataset, home):
    first = publish("graph", model, "request", dataset)
    second = publish("graph", model, "private", dataset, known_triples=False)
    champions.promote(first.uri)
    folders = [kgeflow.load_model(uri).path for uri in ("models:/graph@champion", second.uri)]
    shutil.rmtree(home / "artifacts")
    assert kgeflow.evaluate(first.uri, dataset).queries == 2
    champions.promote(second.uri)
    assert kgeflow.load_model("models:/graph@champion").path == folders[1]
    assert not prune(keep_days=7, models=False, dry_run=True).removed  # this process may read it
    (home / "running" / process_lease().id).unlink()
    assert prune(keep_days=7, models=False, dry_run=True).removed == folders[:1]


def test_a_warm_start_from_a_version_without_triples_takes_its_own_folder(model, dataset, tmp_path):
    fingerprint = json.loads((model / "model.json").read_text())["fingerprint"]
    original = shutil.copytree(model, model_folder("graph", fingerprint))
    uri = publish("graph", original, "private", dataset, known_triples=False).uri
    report = kgeflow.train(dataset, tmp_path / "warm", {"train.steps": 1}, warm_start=uri)
    assert (report.warm_start, report.contaminated) == (str(original), False)
