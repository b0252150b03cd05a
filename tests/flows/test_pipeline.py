"""`kgeflow run`, with a real Prefect server and a real MLflow store."""

import json
import os
import re
import shlex
import signal
import socket
import sqlite3
import subprocess
import sys
import threading
from concurrent.futures import CancelledError
from contextlib import closing
from pathlib import Path

import psutil
import pytest
from mlflow import MlflowClient
from prefect.blocks.system import Secret

import kgeflow
from kgeflow.data.ingest.report import IngestReport
from kgeflow.evaluation import job as evaluation
from kgeflow.tasks import stages
from kgeflow.tasks.callbacks import MlflowTracking

from forking import forking_cli
from harness import command
from processes import Running, cli, cli_json, eventually, is_alive, json_of
from services import shows_steps
from support import (
    TINY,
    UNREFINED,
    checkpoints,
    delimited,
    demo_triples,
    random_splits,
    step_of,
    texts_under,
    train_in_process,
    write_source,
)
from web_server import SECRETS


@pytest.fixture(autouse=True)
def home(shared_prefect, monkeypatch):
    """All share one home, since creating Prefect's and MLflow's databases is slow."""
    monkeypatch.setenv("KGEFLOW_HOME", str(shared_prefect.home))
    return shared_prefect.home


@pytest.fixture(scope="module")
def result(shared_prefect, tmp_path_factory):
    """What a user's first command prints. It starts an embedded server of its own."""
    cwd = tmp_path_factory.mktemp("cwd")
    environment = os.environ | {"KGEFLOW_HOME": str(shared_prefect.home)}
    found = cli_json("run", "demo", "--name", "families", "--shards", 3, cwd=cwd, env=environment)
    assert not list(cwd.iterdir())
    return found


@pytest.fixture(scope="module")
def forked(shared_prefect, tmp_path_factory):
    with forking_cli(shared_prefect.environment, tmp_path_factory.mktemp("outputs")) as run:
        yield run


@pytest.fixture
def store(home):
    uri = f"sqlite:///{home}/mlflow.db"
    return MlflowClient(uri, uri)


def prefect_record(home, flow_run_id=None):
    """The state of a flow run, by default the latest, and of its tasks."""
    with closing(sqlite3.connect(home / "prefect" / "prefect.db")) as database:
        query = (
            "SELECT id, state_type FROM flow_run WHERE id = coalesce(?, id) ORDER BY created DESC"
        )
        found, state = database.execute(query, [flow_run_id]).fetchone()
        query = "SELECT name, state_type FROM task_run WHERE flow_run_id = ?"
        tasks = database.execute(query, [found]).fetchall()
    return state, sorted((name.rsplit("-", 1)[0], state) for name, state in tasks)


def mlflow_runs(store, name):
    return store.search_runs([store.get_experiment_by_name(f"kgeflow/{name}").experiment_id])


def test_the_demo_is_learnt_and_registered_with_no_settings(result, store):
    assert result["metrics"]["mrr"] > 0.5
    assert (result["model_uri"], result["version"]) == ("models:/families/1", 1)
    assert result["promoted"]
    assert result["second_stage"]["rules"] > 0
    assert result["metrics"]["mrr"] >= result["metrics"]["embeddings"]["mrr"] - 0.01
    assert 0 < result["metrics"]["baseline"]["mrr"] < 0.1
    assert store.get_model_version_by_alias("families", "champion").run_id == result["run_id"]
    again = kgeflow.evaluate(result["model_path"], result["dataset_path"], shards=1)
    assert (again.mrr, again.mr) == (result["metrics"]["mrr"], result["metrics"]["mr"])


def test_one_mlflow_run_holds_the_settings_the_curves_and_the_model(result, store):
    run = store.get_run(result["run_id"])
    digest = json.loads(Path(result["dataset_path"], "dataset.json").read_text())["digest"]
    assert run.info.status == "FINISHED"
    assert run.data.params.items() >= {"model.name": "ComplEx", "loss.name": "softmax"}.items()
    assert (run.info.run_name, run.inputs.dataset_inputs[0].dataset.name) == ("families v1", "demo")
    assert run.data.tags["dataset_digest"] == digest
    assert digest.startswith(run.inputs.dataset_inputs[0].dataset.digest)
    assert all(
        run.data.metrics[f"{p}_seconds"] for p in ("sample", "forward", "backward", "update")
    )
    for name in ("mrr", "mr", "hits_at_1", "hits_at_3", "hits_at_10"):
        assert run.data.metrics[f"test_{name}"] == result["metrics"][name]

    loss, mrr = (
        [point.value for point in sorted(points, key=lambda point: point.step)]
        for points in (
            store.get_metric_history(run.info.run_id, n) for n in ("train_loss", "valid_mrr")
        )
    )
    assert loss[-1] < loss[0]
    assert max(mrr) > mrr[0]
    files = store.list_artifacts(run.info.run_id, "model/artifacts/model")
    assert {Path(file.path).name for file in files} >= {"entity.npy", "entities.parquet"}


def test_prefect_records_every_stage_and_shard(result, store, home):
    flow_run_id = store.get_run(result["run_id"]).data.tags["prefect_flow_run_id"]
    tasks = [
        "ingest",
        "find_champion",
        "check",
        "choose_job",
        "align_dataset",
        "partition",
        "train",
        "refine",
        "index",
    ]
    tasks += [*["evaluate-shard"] * 3, "merge_shards", "publish", "gate", "report"]
    expected = [(task, "COMPLETED") for task in sorted(tasks)]
    assert prefect_record(home, flow_run_id) == ("COMPLETED", expected)


def test_prefect_shows_the_progress_of_training_to_its_end(result, store, home):
    flow_run_id = store.get_run(result["run_id"]).data.tags["prefect_flow_run_id"]
    with closing(sqlite3.connect(home / "prefect" / "prefect.db")) as database:
        query = "SELECT data, description FROM artifact WHERE key = 'training' AND flow_run_id = ?"
        [(percent, description)] = database.execute(query, [flow_run_id]).fetchall()
        query = "SELECT message FROM log WHERE flow_run_id = ? ORDER BY timestamp"
        log = "\n".join(line for [line] in database.execute(query, [flow_run_id]))
        [name] = database.execute(
            "SELECT name FROM flow_run WHERE id = ?", [flow_run_id]
        ).fetchone()
    kept = json.loads(Path(result["model_path"], "model.json").read_text())["report"]["best_step"]
    assert (float(percent), name) == (100, "families v1")
    assert shows_steps(description)
    assert (f"kept step {kept:,}" in description, "left" in description) == (True, False)
    percents = list(map(int, re.findall(r"(\d+) % of the run is done", log)))
    assert percents == sorted(percents) != []
    assert re.search(f"clearly beats.*kept step {kept:,}.*The report: ", log, re.S)


def test_running_again_changes_nothing_and_says_where_to_look(forked, result, store):
    done = forked("run", "demo", "--name", "families")
    assert done.returncode == 0, done.stderr
    [pasted] = re.findall(r"(?m)^  kgeflow (predict models:/families/1 .*)", done.stdout)
    assert len(forked(*shlex.split(pasted)).stdout.splitlines()) == 10
    assert "steps/s" not in done.stderr
    assert len(store.search_model_versions("name = 'families'")) == 1


def test_a_held_version_fails_the_command_only_if_that_is_asked_for(forked, result, tmp_path):
    line = ("run", write_source(tmp_path / "cut", demo_triples()[:300]), "--name", "families")
    strict = forked(*line, "--json", "--fail-if-held", settings=TINY | {"train.steps": 5})
    held = json.loads(strict.stdout)
    assert (strict.returncode, held["promoted"], held["champion"]) == (3, False, 1)
    assert (held["changes"]["added"], held["changes"]["kept"]) == (0, 300)
    again = forked(*line, settings=TINY | {"train.steps": 5})
    assert (again.returncode, "The champion is models:/families/1" in again.stdout) == (0, True)


def test_commands_take_a_registry_uri(forked, result):
    query = ("--head", "person/0042", "--relation", "lives_in")
    expected = json_of(forked("predict", result["model_path"], *query, "--json"))
    assert json_of(forked("predict", "models:/families@champion", *query, "--json")) == expected


def test_a_malformed_line_fails_the_flow_without_a_traceback(forked, home, tmp_path):
    done = forked("run", write_source(tmp_path / "bad", [("a", "r", "b"), ("a", "r")]), "--json")
    assert (done.returncode, done.stdout) == (2, "")
    assert "train.txt:2: expected 3" in done.stderr
    assert "Traceback" not in done.stderr
    assert prefect_record(home) == ("FAILED", [("ingest", "FAILED")])


def test_a_graph_without_test_triples_has_no_metrics(forked, tmp_path):
    found = json_of(
        forked("run", write_source(tmp_path / "all train", [("a", "r", "b")]), "--json")
    )
    assert (found["metrics"], found["model_uri"]) == (None, "models:/all-train/1")


def test_an_export_at_a_private_url_is_reported_and_its_credentials_are_kept_nowhere(
    shared_prefect, forked, home, web
):
    rows = [(t, r, h) for h, r, t in random_splits(0, 30, 2, 600)["train"]] + [("007", "```", "NA")]
    web.files[f"/export.csv?token={SECRETS[1]}"] = delimited(
        [("to", "verb", "by"), *rows[::-1]]
    ).encode()
    options = ("--columns", "by,verb,to", "--verbose", "--json")
    # It is not forked, since --verbose must reach Prefect's loggers before they are imported.
    done = cli(
        "run",
        web.private("/export.csv"),
        *options,
        settings=TINY | {"train.steps": 5},
        env=os.environ | shared_prefect.environment,
    )
    assert len(web.logins) == 1
    assert shows_steps(done.stderr)
    found = json.loads(done.stdout)
    assert (found["model_uri"], found["metrics"]["queries"] > 0) == ("models:/export/1", True)
    assert json_of(forked("predict", found["model_path"], "--head=NA", "--tail=007", "--json"))
    assert not [s for s in SECRETS if s in done.stdout + done.stderr + texts_under(home)]
    with closing(sqlite3.connect(home / "prefect" / "prefect.db")) as database:
        query = "SELECT data FROM artifact WHERE key = 'ingestion-report' ORDER BY created DESC"
        [shown] = database.execute(query).fetchone()
    assert re.fullmatch(r"````\n.*head is 'by'.*'```'.*\n````", json.loads(shown), re.S)


@pytest.mark.usefixtures("no_worker_processes")
def test_a_secret_block_gives_the_credentials_and_the_source_is_fetched_once(pipeline, web):
    Secret(value=web.private("/edges")).save("source-url", overwrite=True)
    parameters = {"ingestion": {"held_out": 0}, "credentials": "source-url"}
    for night, content in enumerate([b"a,b\n", b"a,b\nb,c\n"], 1):
        web.files[f"/edges?token={SECRETS[1]}"] = content
        result = pipeline(f"{web.url}/edges", settings={"train.steps": 1}, **parameters)
        assert (result.version, result.metrics) == (night, None)
        assert web.logins == [f"me:{SECRETS[0]}"] * night
    assert IngestReport.of(result.dataset_path).changes  # so the source was read a second time


@pytest.mark.parametrize(
    "stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda s: s.name
)
def test_a_stopped_run_leaves_no_worker_and_no_server(home, store, tmp_path, stop):
    line = command("run", "demo", "--name", stop.name, settings=TINY | {"train.steps": 10**9})
    with Running(line, tmp_path / "log") as running:
        assert len(running.children) == 2
        running.process.send_signal(stop)
        assert running.finish() in (128 + stop, -signal.SIGKILL)
    assert "Traceback" not in running.output
    if stop != signal.SIGKILL:
        assert prefect_record(home)[0] == "CRASHED"
        assert [run.info.status for run in mlflow_runs(store, stop.name)] == ["KILLED"]
        [checkpoint] = (home / "models" / stop.name).glob("*.checkpoints/*")
        assert step_of(checkpoint) > 0


@pytest.mark.usefixtures("no_worker_processes")
def test_shards_give_up_after_ctrl_c(pipeline, monkeypatch, request):
    rank_shard = evaluation.rank_shard
    gave_up = []

    def interrupt_and_rank_for_ever(job, shard):
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        try:
            eventually(lambda: not rank_shard(job, shard))
        except CancelledError:
            gave_up.append(shard)
            raise

    monkeypatch.setattr(evaluation, "rank_shard", interrupt_and_rank_for_ever)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell may ignore it
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    with pytest.raises(KeyboardInterrupt):
        pipeline("demo", "interrupted", TINY | {"train.steps": 1}, shards=1)
    assert gave_up == [0]


def test_a_prefect_retry_resumes_in_the_same_mlflow_run(pipeline, store, monkeypatch):
    earlier_children = set(psutil.Process().children())
    seen = []  # the model's MLflow run, at the start and at the end of each attempt

    class KillTheWorkerOnce(MlflowTracking):
        def on_train_start(self, plan):
            super().on_train_start(plan)
            eventually(lambda: self._run)
            seen.extend(mlflow_runs(store, "retried"))

        def next_pause(self, trainer):
            return 100 if trainer.step < 100 else None

        def on_round_end(self, trainer):
            if trainer.step == 100 and len(seen) == 1:
                [worker] = set(psutil.Process().children()) - earlier_children
                worker.kill()
                eventually(lambda: not is_alive(worker))

        def on_train_end(self, error):
            super().on_train_end(error)
            seen.extend(mlflow_runs(store, "retried"))

    monkeypatch.setattr(stages, "MlflowTracking", KillTheWorkerOnce)
    monkeypatch.setattr(stages.train, "retry_delay_seconds", 0)
    result = pipeline("demo", "retried", UNREFINED | {"train.steps": 300, "train.recoveries": 0})
    [run] = mlflow_runs(store, "retried")
    report = json.loads((result.model_path / "model.json").read_text())["report"]
    assert report["resumed_from_step"] == 100
    statuses = [each.info.status for each in [*seen, run]]
    assert statuses == ["RUNNING", "FAILED", "RUNNING", "RUNNING", "FINISHED"]
    registered = store.get_model_version("retried", "1").run_id
    assert {each.info.run_id for each in [*seen, run]} == {registered}
    assert run.data.metrics["train_steps"] == 300


def test_a_diverged_run_is_neither_retried_nor_published(forked, store):
    done = forked("run", "demo", "--name", "nan", settings={"train.lr": 1e30, "train.steps": 50})
    assert (done.returncode, done.stderr.count("Training ComplEx")) == (1, 1)
    assert "not finite" in done.stderr
    assert [run.info.status for run in mlflow_runs(store, "nan")] == ["FAILED"]
    assert not store.search_model_versions("name = 'nan'")


@pytest.mark.parametrize("variable", ["PREFECT_API_URL", "MLFLOW_TRACKING_URI"])
def test_a_named_server_that_is_down_is_explained(forked, tmp_path, monkeypatch, variable):
    with socket.socket() as refusing:  # bound, so that it is ours, and not listening
        refusing.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{refusing.getsockname()[1]}"
        monkeypatch.setenv(variable, f"http://me:secret@{address}")
        monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
        monkeypatch.setenv("PREFECT_HOME", str(tmp_path / "prefect"))
        run = cli if variable == "PREFECT_API_URL" else forked
        done = run("run", "demo", settings=TINY | {"train.steps": 2, "publish.retry_seconds": 1})
    assert done.returncode == 1
    assert address in done.stderr
    assert variable in done.stderr
    assert "Traceback" not in done.stderr
    assert "secret" not in done.stderr


def test_a_store_that_cannot_work_is_refused_before_training(forked, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", str(tmp_path / "mlruns"))
    done = forked("run", "demo", "--name", "never")
    assert done.returncode == 2
    assert "MLFLOW_TRACKING_URI" in done.stderr
    assert "Training" not in done.stderr


def test_it_trains_on_other_hosts_and_goes_on_to_the_registry(forked, hosts, tmp_path, monkeypatch):
    monkeypatch.setenv("KGEFLOW_SSH", str(hosts.write_ssh(tmp_path / "ssh")))
    settings = UNREFINED | {"train.steps": 300, "cluster.hosts": ",".join(hosts.addresses)}
    result = json_of(forked("run", "demo", "--name", "spread", "--json", settings=settings))
    assert (result["model_uri"], result["promoted"]) == ("models:/spread/1", True)
    assert result["metrics"]["mrr"] > 0.05
    [checkpoint] = checkpoints(result["model_path"])
    assert (checkpoint / "entity.1.npy").exists()


def test_an_imported_champion_is_where_the_next_run_starts(forked, demo, tmp_path):
    settings = TINY | {"model.reciprocal": False, "train.steps": 400}
    own, theirs, model = (tmp_path / name for name in ("own", "theirs", "imported"))
    before = kgeflow.evaluate(train_in_process(demo, own, settings).path, demo).mrr
    json_of(forked("export", own, "--format", "dglke", "--out", theirs, "--json"))
    first = json_of(forked("import", theirs, "--out", model, "--register", "moved", "--json"))
    assert (first["model_uri"], first["champion"]) == ("models:/moved/1", True)

    brief = {"train.steps": 10}
    result = json_of(forked("run", "demo", "--name", "moved", "--json", settings=brief))
    assert (result["warm_start"], result["metrics"]["contaminated"]) == (True, True)
    assert result["metrics"]["mrr"] > 0.8 * before
    assert not result["gate"]["promoted"]  # since what it was trained on is not known

    json_of(forked("import", theirs, "--out", model, "--trained-on", demo, "--json"))
    report = train_in_process(demo, tmp_path / "child", brief, warm_start=model)
    assert (report.warm_start, report.contaminated) == (str(model), False)


def test_telemetry_is_off(tmp_path):
    script = (
        "import kgeflow.flows.pipeline, mlflow.telemetry.utils, prefect.settings\n"
        "print(mlflow.telemetry.utils.is_telemetry_disabled())\n"
        "print(prefect.settings.get_current_settings().server.analytics_enabled)\n"
    )
    # Without the variables by which the two would know that this is a test or CI.
    bare = {"PATH": os.environ["PATH"], "HOME": str(tmp_path)}
    bare["PYTHONPATH"] = os.environ.get("PYTHONPATH", "")
    done = subprocess.run(
        [sys.executable, "-P", "-c", script], env=bare, capture_output=True, text=True
    )
    assert done.stdout.split() == ["True", "False"], done.stderr
