"""What the registry's pages say of a model and its versions."""

import re

import mlflow
import pytest

import kgeflow
from kgeflow.settings.schema import GateSettings
from kgeflow.tasks.registry import champions
from kgeflow.tasks.registry.addresses import tracking_uri
from kgeflow.tasks.registry.client import mlflow_client
from kgeflow.tasks.registry.gate import run_gate
from kgeflow.tasks.registry.publishing import publish
from kgeflow.tasks.registry.reports import ensure_report
from kgeflow.tasks.store.leases import take_lease

import shop
from support import TINY, random_splits, train_in_process, write_source, write_triples


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shop")
    entities = shop.write_entities(folder / "entities.csv")
    source = write_triples(folder / "shop.tsv", shop.triples())
    return kgeflow.ingest(source, folder / "dataset", entities=entities, held_out=0.2).path


@pytest.fixture(scope="module")
def good(dataset):
    return train_in_process(dataset, dataset.with_name("good"), TINY | {"train.epochs": 30}).path


@pytest.fixture(scope="module")
def bad(dataset):
    return train_in_process(dataset, dataset.with_name("bad"), TINY | {"train.steps": 1}).path


def register(model, dataset):
    metrics = kgeflow.evaluate(model, dataset, baseline=True)
    version = publish("shop", model, model.name, dataset, [metrics], source="exports/shop.tsv")
    with take_lease() as lease:
        decision = run_gate(version, dataset, GateSettings(), "cpu", lease).decision
    ensure_report(version, model, dataset, decision, metrics, None)
    return version, metrics, decision


def description(number=None):
    with mlflow_client() as client:
        if number is None:
            return client.get_registered_model("shop").description
        return client.get_model_version("shop", str(number)).description


def test_a_models_page_has_its_graph_and_a_call_that_works(good, dataset, monkeypatch, capsys):
    register(good, dataset)
    page = description()
    for words in ("`exports/shop.tsv`", "`customer` (121)", "links `customer` to `product`"):
        assert words in page
    monkeypatch.setenv("MLFLOW_TRACKING_URI", tracking_uri())
    [call] = re.findall(r"```python\n(.*?)```", page, re.S)
    pasted = {}
    exec(call, pasted)
    assert (len(labels := pasted["answers"]["labels"][0]), str(labels)) == (
        5,
        capsys.readouterr().out.strip(),
    )

    model = mlflow.pyfunc.load_model("models:/shop@champion")
    assert tuple(model.input_example.iloc[0]) in shop.triples()
    assert model.predict(model.input_example)["score"].notna().all()


def test_a_version_says_how_good_it_is_and_where_it_stands_now(good, bad, dataset):
    first, metrics, _ = register(good, dataset)
    _, _, decision = register(bad, dataset)
    assert description(1).startswith("The champion: the version in use. This model clearly beats")
    assert f"is {metrics.mrr:.3f} ± " in description(1)
    assert f"baseline's {metrics.baseline.mrr:.3f}" in description(1)
    assert (
        f"/runs/{first.run_id}/artifacts/report.html?workflowType=machine_learning"
        in description(1)
    )
    assert description(2).startswith("Held back by the gate. Don't rely on this model")
    assert f"held it beside version 1. {decision.reason}" in description(2)

    champions.promote("models:/shop/2")
    assert description(1).startswith("An earlier champion.")
    assert re.match(r"The champion: .*champion.\*\* It was promoted by ", description(2), re.S)
    assert "[Version 2]" in description()

    with mlflow_client() as client:
        edited = f"Ask Ann first. {description(1)}"
        client.update_model_version("shop", "1", edited)
        client.update_registered_model("shop", "Ours.")
    champions.rollback("shop")
    assert (description(1), description()) == (edited, "Ours.")
    assert re.match(r"An earlier champion.*champion.\*\* It was rolled back", description(2), re.S)


def test_a_repeat_with_sampled_figures_leaves_the_record_as_it_is(good, dataset, home):
    def record():
        files = {
            file: file.read_bytes() for file in (home / "artifacts").rglob("*.*") if file.is_file()
        }
        with mlflow_client() as client:
            return files, client.get_run(version.run_id).data.metrics, description(1)

    version, _, decision = register(good, dataset)
    before, report = record(), (good / "report.html").read_bytes()
    (good / "report.html").unlink()
    sampled = kgeflow.evaluate(good, dataset, candidates=5, baseline=True)
    assert publish("shop", good, good.name, dataset, [sampled]) == version
    assert ensure_report(version, good, dataset, decision, sampled, None).read_bytes() == report
    assert record() == before


def test_many_long_labels_fit_in_a_description(tmp_path):
    triples = [(h, r * 100, t) for h, r, t in random_splits(0, 20, 60, 400)["train"]]
    dataset = kgeflow.ingest(write_source(tmp_path / "source", triples), tmp_path / "dataset").path
    model = train_in_process(dataset, tmp_path / "model", TINY | {"train.steps": 1}).path
    publish("shop", model, "request", dataset)
    assert len(description()) <= 5000
    assert re.search(r"load_model\('models:/shop/1'\).*, and \d\d more", description(), re.S)
    assert description(1).startswith("Not the champion. This model has not been tested")
