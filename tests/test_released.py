"""Folders that earlier releases wrote, from a graph of random triples. Never regenerate them."""

import shutil

import pytest

import kgeflow

from support import REPOSITORY, read_labels, read_split, tables, write_source

GIVEN = {"model.dim": 4, "train.steps": 20, "train.precision": "fp32"}


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(REPOSITORY / "tests/released/v1", tmp_path / "stored")


@pytest.mark.parametrize(
    ("model", "dataset", "mrr"),
    [
        ("model", "dataset", 0.38490560365560367),
        ("warm", "successor", 0.3419532627865961),
        ("imported", "successor", 0.1333593875260542),
    ],
)
def test_a_model_gives_the_metrics_that_it_gave(stored, model, dataset, mrr):
    assert kgeflow.evaluate(stored / model, stored / dataset).mrr == pytest.approx(mrr, abs=1e-12)


def test_it_is_not_trained_again(stored):
    before = (stored / "model/model.json").read_text()
    assert kgeflow.train(stored / "dataset", stored / "model", GIVEN).steps == 20
    assert (stored / "model/model.json").read_text() == before


def test_its_checkpoint_is_trained_further(stored):
    before, longer = tables(stored / "model"), {"train.steps": 200}
    report = kgeflow.train(stored / "dataset", stored / "model", longer, resume=True)
    assert (report.resumed_from_step, report.steps) == (20, 200)
    assert (tables(stored / "model") == before) == (report.best_step == 20)


def test_a_successor_keeps_its_ids_and_its_history(stored, tmp_path):
    """Its predecessor had the entity e0, which it lacks."""
    splits = {split: read_split(stored / "dataset", split) for split in ("train", "valid", "test")}
    source = write_source(tmp_path / "source", splits["valid"], test=splits["train"])
    report = kgeflow.ingest(source, tmp_path / "next", previous=stored / "successor")
    assert report.trained_before == len(splits["train"])
    assert read_labels(report.path / "entities.parquet") == read_labels(
        stored / "successor/entities.parquet"
    )


@pytest.mark.parametrize(("name", "contaminated"), [("warm", False), ("imported", True)])
def test_a_warm_or_imported_model_is_started_from(stored, tmp_path, name, contaminated):
    report = kgeflow.train(stored / "successor", tmp_path / "m", GIVEN, warm_start=stored / name)
    assert (report.warm_start, report.contaminated) == (str(stored / name), contaminated)
