"""The pipeline in operation: beside another run, killed, short of disk, offline or paused."""

import io
import json
import os
import re
import shlex
import shutil
import signal
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import psutil
import pytest

from kgeflow.data.ingest.sources.outages import SourceDownError
from kgeflow.errors import InputError
from kgeflow.flows.deployment.deploy import build_pipeline_deployment
from kgeflow.flows.deployment.pauses import pause_all_but
from kgeflow.flows.deployment.pipelines_file import Pipeline
from kgeflow.tasks import stages
from kgeflow.tasks.registry.client import SEARCH_MODELS, mlflow_client
from kgeflow.tasks.registry.versions import fetch_model

from forking import forking_cli
from harness import command
from processes import eventually, json_of
from services import Prefect, create_registry, program, with_a_small_file_system
from support import TINY, UNREFINED, demo_triples, step_of, tables, write_triples

BRIEF = UNREFINED | {"train.steps": 300}
CHECKPOINTED = BRIEF | {"train.steps": 2500, "train.checkpoint_seconds": 0.05}


@pytest.fixture(scope="module")
def outputs(tmp_path_factory):
    """A folder for each of two terminals, with the files `out` and `err` of its latest command."""
    return [tmp_path_factory.mktemp("terminal") for _ in range(2)]


@pytest.fixture(scope="module")
def terminals(shared_prefect, outputs):
    with (
        forking_cli(shared_prefect.environment, outputs[0]) as first,
        forking_cli(shared_prefect.environment, outputs[1]) as second,
    ):
        yield first, second


def training_workers():
    found = []
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            found += [process] * ("kgeflow.training.local.worker_main" in process.cmdline())
    return set(found)


@contextmanager
def training_held(run, others=()):
    """Keep a command that has been started at the start of its training, and yield its worker."""
    eventually(lambda: training_workers() - set(others) or run.done())
    assert not run.done(), run.result().stderr
    [worker] = training_workers() - set(others)
    worker.suspend()
    try:
        yield worker
    finally:
        with suppress(psutil.NoSuchProcess):
            worker.resume()


def registered(name):
    """A model's versions, and the status of each of its MLflow runs."""
    with mlflow_client() as client:
        experiment = client.get_experiment_by_name(f"kgeflow/{name}").experiment_id
        statuses = [run.info.status for run in client.search_runs([experiment])]
        return client.search_model_versions(f"name = '{name}'"), statuses


def test_of_two_equal_runs_at_once_one_waits_and_both_get_one_version(terminals, outputs):
    create_registry()
    with ThreadPoolExecutor() as pool:
        first = pool.submit(terminals[0], "run", "demo", "--json", settings=BRIEF)
        with training_held(first):
            (log := outputs[1] / "err").write_text("")
            second = pool.submit(terminals[1], "run", "demo", "--json", settings=BRIEF)
            eventually(lambda: "Waiting for another run" in log.read_text() or second.done())
    results = [json_of(run.result()) for run in (first, second)]
    assert [result["version"] for result in results] == [1, 1]
    assert sorted(result["promoted"] for result in results) == [False, True]
    assert "Training ComplEx" not in second.result().stderr
    [version], statuses = registered("demo")
    assert statuses == ["FINISHED"]
    with mlflow_client() as client:
        assert len(client.get_metric_history(version.run_id, "train_steps")) == 1


def test_two_sources_at_once_both_register_and_one_is_judged_against_the_other(
    terminals, tmp_path, home
):
    create_registry()
    sources = [write_triples(tmp_path / f"{n}.tsv", demo_triples(), f"person/00{n}") for n in "12"]
    options = ("--name", "both", "--json")
    with ThreadPoolExecutor() as pool:
        first = pool.submit(terminals[0], "run", sources[0], *options, settings=BRIEF)
        with training_held(first) as worker:
            second = pool.submit(terminals[1], "run", sources[1], *options, settings=BRIEF)
            with training_held(second, others=[worker]):
                pass
    results = [json_of(run.result()) for run in (first, second)]
    earlier, later = sorted(results, key=lambda result: result["gate"]["champion"] or 0)
    assert {earlier["version"], later["version"]} == {1, 2}
    assert (earlier["promoted"], later["gate"]["champion"]) == (True, earlier["version"])
    winner = later if later["promoted"] else earlier
    with mlflow_client() as client:
        assert client.get_model_version_by_alias("both", "champion").run_id == winner["run_id"]
    note = json.loads((home / "models/both/notes/champion.json").read_text())
    assert note == Path(winner["model_path"]).name
    assert registered("both")[1] == ["FINISHED"] * 2


def test_a_killed_run_is_resumed_by_the_same_command(terminals, home):
    create_registry()
    with ThreadPoolExecutor() as pool:
        killed = pool.submit(terminals[0], "run", "demo", "--json", settings=CHECKPOINTED)
        eventually(lambda: list(home.glob("models/demo/*.checkpoints/[0-9]*")) or killed.done())
        with training_held(killed) as worker:
            worker.parent().kill()
    assert killed.result().returncode == -signal.SIGKILL
    step = max(map(step_of, home.glob("models/demo/*.checkpoints/[0-9]*")))
    assert registered("demo") == ([], ["RUNNING"])

    result = json_of(terminals[0]("run", "demo", "--json", settings=CHECKPOINTED))
    report = json.loads(Path(result["model_path"], "model.json").read_text())["report"]
    assert 0 < report["resumed_from_step"] == step < report["steps"]
    versions, statuses = registered("demo")
    assert (len(versions), statuses) == (1, ["FINISHED"])


def test_a_disk_that_fills_up_is_explained_and_costs_no_version(
    terminals, shared_prefect, home, tmp_path
):
    """The home moves to a small disk for one run, which has its embedded Prefect server there."""
    create_registry()
    champion = json_of(terminals[0]("run", "demo", "--json", settings=TINY | {"train.steps": 1}))
    champions_tables = tables(Path(champion["model_path"]))
    (home / "prefect").mkdir()
    with (  # a copy of Prefect's database is quicker than a new one
        closing(sqlite3.connect(shared_prefect.home / "prefect/prefect.db")) as database,
        closing(sqlite3.connect(home / "prefect/prefect.db")) as copy,
    ):
        database.backup(copy)
    before = home.rename(tmp_path / "before")
    home.mkdir()
    script = f"""{{
        cp -a {before}/. {home}
        count() {{ ls -d {home}/models/demo/*.checkpoints/[0-9]* | wc -l; }}
        timeout 200 {shlex.join(command("run", "demo", settings=CHECKPOINTED))} &
        while kill -0 $! && [ $(count) -lt 2 ]; do sleep 0.05; done
        while kill -0 $!; do cat /dev/zero >> {home}/filler; sleep 0.02; done 2>/dev/null
        wait $!; echo "status $?"; rm {home}/filler
        cp -a {home} {tmp_path}/after
    }}"""
    done = with_a_small_file_system(home, "64m", script)
    assert (done.stdout, "Traceback" in done.stderr) == ("status 1\n", False), done.stderr
    assert re.search(f"^error: .*{home}.*(is full|No space left)", done.stderr, re.M)

    shutil.copytree(tmp_path / "after", home, dirs_exist_ok=True)
    assert len(registered("demo")[0]) == 1
    assert tables(fetch_model("models:/demo@champion")) == champions_tables
    assert json_of(terminals[0]("run", "demo", "--json", settings=CHECKPOINTED))["version"] == 2
    assert registered("demo")[1] == ["FINISHED"] * 2


def test_a_wrong_mlflow_is_refused_before_any_work(terminals, web, home, monkeypatch):
    web.files[SEARCH_MODELS] = 401
    for uri, told in {web.url: "answers 401", f"uc:{web.url}": "or Unity Catalog"}.items():
        monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
        done = terminals[0]("run", "demo", settings=BRIEF)
        assert (done.returncode, told in done.stderr) == (2, True), done.stderr
    assert not (home / "datasets").exists()


@pytest.mark.usefixtures("no_worker_processes")
def test_a_download_is_repeated_after_an_outage_and_not_after_a_mistake(pipeline, web, monkeypatch):
    monkeypatch.setattr(stages.ingest, "retry_delay_seconds", 0)
    web.files["/edges"] = [None, 503, 429, b"a,b\n", 404, *[503] * 6]
    parameters = {"settings": {"train.steps": 1}, "ingestion": {"held_out": 0}}
    assert pipeline(f"{web.url}/edges", **parameters).version == 1
    for kind, requests in {InputError: 1, SourceDownError: 6}.items():
        web.logins.clear()
        with pytest.raises(kind):
            pipeline(f"{web.url}/edges", **parameters)
        assert len(web.logins) == requests


def test_standard_input_is_not_read_again_after_a_failure(pipeline, monkeypatch):
    readings = []

    def fail_to_write(ingestion, lease):
        readings.append(ingestion)
        raise ConnectionError("the store's mount has dropped")

    monkeypatch.setattr(stages.ingest, "retry_delay_seconds", 0)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"a,r,b\n")))
    monkeypatch.setattr("kgeflow.tasks.store.datasets._write_dataset", fail_to_write)
    with pytest.raises(ConnectionError):
        pipeline("-", "piped")
    assert len(readings) == 1


def test_a_read_only_home_is_explained(home):
    home.mkdir(mode=0o555)
    # Root ignores permissions, unless it gives up this capability.
    as_user = [program("setpriv"), "--bounding-set=-dac_override", "--inh-caps=-dac_override"]
    line = [*as_user * (os.geteuid() == 0), *command("run", "demo")]
    done = subprocess.run(line, capture_output=True, text=True)
    assert (done.returncode, "Traceback" in done.stderr) == (2, False), done.stderr
    assert f"{home}: it is read-only for this user. Set KGEFLOW_HOME" in done.stderr


@pytest.mark.usefixtures("pipeline")
def test_a_pipeline_that_returns_to_the_file_resumes_unless_an_operator_paused_it(shared_prefect):
    prefect = Prefect(shared_prefect.environment["PREFECT_API_URL"].removesuffix("/api"))
    names = ("running", "paused")

    def deploy_both():
        for name in names:
            build_pipeline_deployment(Pipeline(name=name, source="demo")).apply()

    deploy_both()
    prefect.pause("paused")
    for _ in range(2):  # restarts without them
        pause_all_but(set())
    assert list(map(prefect.switches, names)) == [[False], [False]]
    deploy_both()
    assert list(map(prefect.switches, names)) == [[True], [False]]
    prefect.pause("running")
    deploy_both()
    assert list(map(prefect.switches, names)) == [[False], [False]]
