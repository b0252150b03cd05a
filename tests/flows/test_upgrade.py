"""What the released kgeflow left in a KGEFLOW_HOME goes on working with this one."""

import json
import os
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path

import mlflow.pyfunc
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from kgeflow import InputError
from kgeflow.data.dataset import Dataset
from kgeflow.settings.schema import FIELDS
from kgeflow.tasks.registry.client import mlflow_client
from kgeflow.tasks.registry.versions import version_at
from kgeflow.tasks.store import leases
from kgeflow.tasks.store.jobs import find_started_job
from kgeflow.tasks.store.paths import dataset_folder, last_champion
from kgeflow.training.callbacks import TrainerCallback

from oracles import Oracle
from processes import cli_json
from support import TINY, demo_triples, write_triples

pytestmark = pytest.mark.usefixtures("released_package")

SETTINGS = TINY | {"train.steps": 20}
WITH_ANOTHER_DEFAULT = """
import sys
from kgeflow.flows.cli import main
from kgeflow.settings.schema import FIELDS
FIELDS["train.seed"].default = 7
for source in sys.argv[1:3]:
    assert main(["run", source, "--name", sys.argv[3], "--json", *sys.argv[4:]]) == 0
"""
RELEASED_FLOW_AND_PRUNE = """
import sys
from pathlib import Path
from kgeflow.tasks import leases
with leases.leasing():
    leases.held(Path("datasets", "0" * 16))
    with leases.standstill():
        print(*sorted(folder.name for folder in leases.in_use()), flush=True)
    sys.stdin.read()
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("upgrade")


@pytest.fixture(autouse=True)
def home(folder, monkeypatch):
    monkeypatch.setenv("KGEFLOW_HOME", str(folder / "home"))


@pytest.fixture(scope="module")
def release(folder, released_package):
    """The environment in which Python imports the released package."""
    return os.environ | released_package | {"KGEFLOW_HOME": str(folder / "home")}


@pytest.fixture(scope="module")
def source(folder):
    return write_triples(folder / "graph.tsv", demo_triples(), without="person/001")


@pytest.fixture(scope="module")
def first(release, source, shared_prefect):
    """What the release printed for `kgeflow run`."""
    return cli_json("run", source, settings=SETTINGS, env=release | shared_prefect.environment)


def test_the_same_triples_and_settings_give_the_released_version(first, source, pipeline):
    again = pipeline(str(source), settings=SETTINGS)
    assert (again.version, again.run_id, again.promoted) == (1, first["run_id"], False)
    assert str(again.model_path) == first["model_path"]
    # Newer readers read the source again, and find the same graph.
    assert Dataset.open(again.dataset_path).digest == Dataset.open(first["dataset_path"]).digest
    assert again.metrics.mrr == first["metrics"]["mrr"]
    assert asdict(again.gate).items() >= first["gate"].items()
    with mlflow_client() as client:
        assert f"is {again.metrics.mrr:.3f} ± " in version_at(client, again.model_uri).description
        assert "'head': 'person/" in client.get_registered_model("graph").description


def test_the_released_notes_are_read_and_written_alike(first, folder):
    with mlflow_client() as client:
        request = version_at(client, first["model_uri"]).tags["request"]
    with leases.take_lease() as lease:
        job = find_started_job("graph", request, lease)
    assert (str(job.model), str(job.dataset)) == (first["model_path"], first["dataset_path"])
    note = folder / "home/models/graph/notes" / f"{request[:16]}.json"
    assert job.to_json() == json.loads(note.read_text())
    assert last_champion("graph").exists()


def test_the_released_version_predicts_beside_this_package(first, tmp_path):
    with mlflow_client() as client:
        packaged = client.download_artifacts(first["run_id"], "model", str(tmp_path))
    model = mlflow.pyfunc.load_model(packaged)
    oracle = Oracle(Path(first["model_path"]))
    query = {"head": "person/0042", "relation": "lives_in"}

    [score] = model.predict(pd.DataFrame([query | {"tail": "town/07"}]))["score"]
    assert_allclose(score, oracle.score(*query.values(), "town/07"), rtol=1e-5)
    [labels] = model.predict(pd.DataFrame([query]), params={"task": "complete"})["labels"]
    assert labels[0] == oracle.entities[oracle.tails(*query.values()).argmax()]


def test_a_new_default_applies_only_once_the_triples_change(first, source, shared_prefect, folder):
    changed = write_triples(folder / "changed.tsv", demo_triples())
    flags = [f"--set={key}={value}" for key, value in SETTINGS.items()]
    line = [sys.executable, "-P", "-c", WITH_ANOTHER_DEFAULT, source, changed, "graph", *flags]
    printed = subprocess.check_output(line, env=os.environ | shared_prefect.environment, text=True)
    same, new = map(json.loads, printed.splitlines())

    def seed(result):
        return json.loads(Path(result["model_path"], "model.json").read_text())["train"]["seed"]

    assert (same["version"], same["model_path"]) == (1, first["model_path"])
    assert seed(same) == FIELDS["train.seed"].default != 7
    assert (new["version"], new["warm_start"], seed(new)) == (2, True, 7)


def test_each_release_sees_the_others_leases(release):
    line = [sys.executable, "-P", "-c", RELEASED_FLOW_AND_PRUNE]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    names = ["0" * 16, "1" * 16]
    with leases.take_lease() as lease:
        lease.hold(dataset_folder(names[1]))
        with subprocess.Popen(line, env=release, **pipes) as theirs:
            assert theirs.stdout.readline().split() == names
            with leases.lock_leases():
                assert leases.collect_leased_folders() == set(map(dataset_folder, names))


@pytest.mark.usefixtures("no_worker_processes")
def test_a_stopped_training_goes_on_though_a_default_has_changed(source, pipeline, monkeypatch):
    class FailAfterARound(TrainerCallback):
        def __init__(self, key):
            pass

        def on_round_end(self, trainer):
            raise InputError("stopped")

    settings = SETTINGS | {"train.validate_every": 8}
    with monkeypatch.context() as patch:
        patch.setattr("kgeflow.tasks.stages.PrefectProgress", FailAfterARound)
        with pytest.raises(InputError, match="stopped"):
            pipeline(str(source), "stopped", settings)
    monkeypatch.setattr(FIELDS["train.seed"], "default", 7)
    result = pipeline(str(source), "stopped", settings)
    manifest = json.loads((result.model_path / "model.json").read_text())
    assert (manifest["report"]["resumed_from_step"], manifest["train"]["seed"]) == (8, 0)
    assert pipeline(str(source), "stopped", settings).model_path == result.model_path
