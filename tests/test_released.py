"""Folders that earlier releases wrote, from a graph of random triples. Never regenerate them."""

import shutil

import pytest

import kgeflow

from support import REPOSITORY, tables

GIVEN = {"model.dim": 4, "train.steps": 20, "train.precision": "fp32"}


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(REPOSITORY / "tests/released/v1", tmp_path / "stored")


def test_a_model_gives_the_metrics_that_it_gave(stored):
    report = kgeflow.evaluate(stored / "model", stored / "dataset")
    assert report.mrr == pytest.approx(0.38490560365560367, abs=1e-12)


def test_it_is_not_trained_again(stored):
    before = (stored / "model/model.json").read_text()
    assert kgeflow.train(stored / "dataset", stored / "model", GIVEN).steps == 20
    assert (stored / "model/model.json").read_text() == before


def test_its_checkpoint_is_trained_further(stored):
    before, longer = tables(stored / "model"), {"train.steps": 200}
    report = kgeflow.train(stored / "dataset", stored / "model", longer, resume=True)
    assert (report.resumed_from_step, report.steps) == (20, 200)
    assert (tables(stored / "model") == before) == (report.best_step == 20)
