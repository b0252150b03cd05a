"""The two promises: the released API still works, and what the release stored still opens.

The release wrote the folders in released/, from a graph of random triples. Never regenerate them.
"""

import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import kgeflow
from kgeflow.training.callbacks import TrainerCallback
from kgeflow.training.checkpoint import RunRecord

from support import (
    REPOSITORY,
    checkpoints,
    random_splits,
    read_labels,
    read_split,
    train_in_process,
    write_source,
)

GIVEN = {"model.dim": 4, "train.steps": 20, "train.precision": "fp32"}
# Each public name's parameters, fields, members and bases, as JSON.
DESCRIBE_API = """
import inspect, json, kgeflow

def parameters(function):
    found = inspect.signature(function).parameters.values()
    return [[each.name, each.kind.name, repr(each.default)] for each in found]

api = {}
for name in kgeflow.__all__:
    value = getattr(kgeflow, name)
    if inspect.isclass(value):
        api[f"{name} bases"] = [base.__name__ for base in value.__mro__]
        for member, own in inspect.getmembers(value):
            if not member.startswith("_"):
                api[f"{name}.{member}"] = parameters(own) if inspect.isfunction(own) else []
    if inspect.isfunction(value) or hasattr(value, "__dataclass_fields__"):
        api[name] = parameters(value)
print(json.dumps(api))
"""
# Stops a training in its second trial, as Ctrl-C would.
STOP_IN_A_TRIAL = """
import json, sys, kgeflow
from kgeflow.training.shelf import Shelf

def add(shelf, record, fill, add=Shelf.add):
    add(shelf, record, fill)
    if record.place == "step 3 of trial 2":
        sys.exit(0)

Shelf.add = add
kgeflow.train(sys.argv[1], sys.argv[2], json.loads(sys.argv[3]))
sys.exit("it was not stopped")
"""


@pytest.fixture(scope="module")
def release(released_package):
    """Runs a script with the released commit, and returns what it printed."""
    environment = os.environ | released_package

    def run(script, *arguments):
        line = [sys.executable, "-P", "-c", script, *map(str, arguments)]
        return subprocess.check_output(line, env=environment, text=True)

    return run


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
    """It goes on from the stored rows and optimiser state, with the stored curves."""

    class AtStart(TrainerCallback):
        def on_fit_start(self, trainer):
            for name, (rows, state) in trainer.executor.tables.tables.items():
                assert_array_equal(rows, np.load(checkpoint / f"{name}.npy"))
                assert_array_equal(state, np.load(checkpoint / f"{name}.state.npy"))
            started.append(trainer.step)

    model, checkpoint = stored / "model", stored / "model.checkpoints/1-step-20"
    before, started = json.loads((model / "history.json").read_text()), []
    earlier_rows = np.load(model / "entity.npy")
    report = train_in_process(
        stored / "dataset", model, {"train.steps": 200}, resume=True, callbacks=[AtStart()]
    )
    assert (started, report.resumed_from_step, report.steps) == ([20], 20, 200)
    after = json.loads((model / "history.json").read_text())
    for curve in ("training", "validation"):
        assert after[curve][: len(before[curve])] == before[curve]
    assert report.validation_mrr >= before["validation"][-1]["mrr"]
    assert (np.load(model / "entity.npy") == earlier_rows).all() == (report.best_step == 20)
    assert (np.load(checkpoints(model)[-1] / "entity.npy") != earlier_rows).any(axis=1).all()


def test_its_checkpoint_is_written_again_with_the_same_keys(stored):
    content = json.loads((stored / "model.checkpoints/1-step-20/run.json").read_text())
    seconds = content["standing"]["training_seconds"] + content["standing"]["validation_seconds"]
    added = {"lineage": None, "wall_seconds": seconds}
    assert RunRecord.from_json(content).to_json() == added | content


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


def test_the_released_api_is_still_there(release):
    """A function may gain parameters, after the released ones and with defaults."""
    today = subprocess.check_output([sys.executable, "-P", "-c", DESCRIBE_API])
    today, before = json.loads(today), json.loads(release(DESCRIBE_API))
    assert "train" in before
    for name, parts in before.items():
        if name.endswith(" bases"):
            assert set(parts) <= set(today[name]), name
            continue
        by_position = [part for part in parts if part[1] == "POSITIONAL_OR_KEYWORD"]
        assert today[name][: len(by_position)] == by_position, name
        assert [part for part in parts if part not in today[name]] == [], name
        added = [part for part in today[name] if part not in parts]
        assert all("empty" not in default for _, _, default in added), name


def test_a_training_that_the_release_stopped_in_a_trial_goes_on(release, tmp_path):
    """The graph is large enough that a new run would draw its negatives in another way."""
    source = write_source(tmp_path / "source", **random_splits(0, 1500, 3, 4000))
    dataset = kgeflow.ingest(source, tmp_path / "dataset").path
    settings = GIVEN | {"train.trials": 3, "train.checkpoint_seconds": 1e-6}
    release(STOP_IN_A_TRIAL, dataset, tmp_path / "model", json.dumps(settings))
    record = json.loads((checkpoints(tmp_path / "model")[-1] / "run.json").read_text())

    class Titles(TrainerCallback):
        def on_fit_start(self, trainer):
            fits.append((trainer.title, trainer.step))

    fits = []
    train_in_process(dataset, tmp_path / "model", resume=True, callbacks=[Titles()])
    assert (fits[0], fits[-1]) == (("trial 2 of 3", 3), ("train", 0))
    assert (
        json.loads((tmp_path / "model/history.json").read_text())["trials"][:1] == record["trials"]
    )
    manifest = json.loads((tmp_path / "model/model.json").read_text())
    assert manifest["fingerprint"] == record["fingerprint"]
    assert manifest["negatives"]["sampler"] == "uniform"
