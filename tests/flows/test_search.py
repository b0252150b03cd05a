"""The search flow, with real Prefect, MLflow and workers."""

import signal
from dataclasses import replace
from pathlib import Path

import pytest
from mlflow import MlflowClient

import kgeflow
from kgeflow import InputError, TrainingError
from kgeflow.flows.deployment.pipelines_file import read_pipelines
from kgeflow.settings.overrides import flatten, read_config
from kgeflow.tasks.registry.addresses import tracking_uri
from kgeflow.training.local import processes

from harness import command
from processes import Running, cli, json_of
from services import browser_page, free_port
from support import TINY, UNREFINED, read_split, step_of, write_source

QUICK = UNREFINED | {"train.epochs": 4}
RATES = {"train.lr": {"low": 1e-5, "high": 1.0, "log": True}}


@pytest.fixture
def search(pipeline):
    from kgeflow.flows.search import search

    return lambda space, source="demo", name="demo", settings=QUICK, **options: search(
        str(source), name, space, settings=settings, **{"parallel": 1} | options
    )


def timeless(trials):
    return [replace(trial, seconds=0) for trial in trials]


def mlflow_runs(name="demo"):
    """The search's run, and its trials' runs in order."""
    client = MlflowClient(tracking_uri())
    runs = client.search_runs([client.get_experiment_by_name(f"kgeflow/{name}").experiment_id])
    [parent] = [run for run in runs if run.info.run_name == f"{name} search"]
    nested = [run for run in runs if run.data.tags.get("mlflow.parentRunId") == parent.info.run_id]
    return client, parent, sorted(nested, key=lambda run: int(run.data.tags["trial"]))


def test_trials_share_a_worker_are_pruned_and_logged_and_go_on(search, monkeypatch):
    started = []
    start = processes.WorkerProcess.__init__
    monkeypatch.setattr(
        processes.WorkerProcess, "__init__", lambda *given: started.append(start(*given))
    )
    first = search(RATES, trials=4)
    assert len(started) == 1
    result = search(RATES, trials=10)
    assert result.trials[:4] == first.trials
    assert [trial.number for trial in result.trials] == list(range(1, 11))
    assert len({trial.settings["train.lr"] for trial in result.trials}) == 10
    assert result.best.validation_mrr == max(trial.validation_mrr for trial in result.trials) > 0.1
    assert timeless(search(RATES, name="at once", trials=10).trials) == timeless(result.trials)

    client, parent, nested = mlflow_runs()
    assert parent.info.status == "FINISHED"
    assert parent.data.metrics["best_validation_mrr"] == result.best.validation_mrr
    files = {each.path for each in client.list_artifacts(parent.info.run_id)}
    assert files == {"best.toml", "report.html"}
    validations = {"complete": set(), "pruned": set()}
    for trial, run in zip(result.trials, nested, strict=True):
        assert run.data.params == {"train.lr": str(trial.settings["train.lr"])}
        assert client.get_metric_history(run.info.run_id, "train_loss")
        curve = client.get_metric_history(run.info.run_id, "valid_mrr")
        assert max(point.value for point in curve) == trial.validation_mrr
        validations[trial.state].add(len(curve))
    assert validations["complete"] == {4}
    assert 0 < min(validations["pruned"]) <= max(validations["pruned"]) < 4

    with browser_page() as (page, foreign):
        page.set_viewport_size({"width": 390, "height": 800})
        page.goto(result.report_path.as_uri())
        assert f"Trial {result.best.number} did best" in page.inner_text("body")
        assert (page.locator("meter").count(), page.locator(".wide tr").count()) == (1, 11)
        assert (page.evaluate("document.documentElement.scrollWidth"), foreign) == (390, [])


def test_trials_that_diverge_or_do_not_fit_are_recorded_and_none_is_trained_twice(search):
    space = {"train.lr": [0.2, 1e30], "model.dim": [16, 17, 2**26]}
    result = search(space, parallel=2)
    notes = {(t.settings["train.lr"], t.settings["model.dim"]): t.note for t in result.trials}
    assert len(notes) == len(result.trials) == 6
    assert notes[0.2, 16] is None
    assert "Training diverged" in notes[1e30, 16]
    assert "Use 18" in notes[0.2, 17]
    assert "of memory, and may use only" in notes[0.2, 2**26]
    assert result.best.settings == {"train.lr": 0.2, "model.dim": 16}
    assert [trial.state for trial in result.trials].count("failed") == 5
    assert [run.info.status for run in mlflow_runs()[2]].count("FAILED") == 5

    _, repeat = search({"train.lr": [0.2]}, name="one", trials=2).trials
    assert repeat.note == "It repeats trial 1, and was not trained."
    with pytest.raises(TrainingError, match=r"All 2 trials failed.*Training diverged"):
        search({"train.lr": [1e30, 1e31]}, trials=2)


def test_a_search_that_failed_for_memory_starts_anew_with_more(search):
    with pytest.raises(TrainingError, match="of memory, and may use only"):
        search(RATES, settings=QUICK | {"train.memory_gb": 0.3}, trials=1)
    assert search(RATES, trials=1).best.state == "complete"


def test_each_model_begins_with_its_own_defaults(search, demo):
    names = ["RotatE", "DistMult"]
    trials = search(RATES | {"model.name": names}, trials=2).trials
    plans = [kgeflow.plan(demo, QUICK | {"model.name": name}, timed=False) for name in names]
    assert [t.settings["train.lr"] for t in trials] == [p.settings["train"]["lr"] for p in plans]


def test_the_test_split_plays_no_part(search, demo, tmp_path):
    train, valid, test = (read_split(demo, split) for split in ("train", "valid", "test"))
    entities = sorted({end for head, _, tail in train + valid for end in (head, tail)})
    rivals = {(head, relation, e) for head, relation, _ in valid[:40] for e in entities}
    results = []
    for name, own in {"few": test[:1], "rivals": sorted(rivals - {*train, *valid})}.items():
        source = write_source(tmp_path / name, train, valid, own)
        results.append(timeless(search(RATES, source, name, trials=2).trials))
    assert results[0] == results[1]


@pytest.mark.usefixtures("no_worker_processes")
def test_the_winner_is_a_config_and_can_be_registered(search, pipeline, tmp_path):
    space = {"model.name": ["DistMult", "TransE_l2"], "negatives.count": [8]}
    result = search(space, trials=2, register_winner=True)
    settings = read_config(result.config_path)
    assert settings == QUICK | result.best.settings | {"train.trials": 0, "ranker.enabled": "false"}
    assert (result.run.version, result.run.promoted) == (1, True)
    assert result.best.settings["model.name"] in repr(kgeflow.load_model(result.run.model_uri))
    assert pipeline("demo", "demo", settings).version == 1

    file = tmp_path / "pipelines.toml"
    config = result.config_path.relative_to(tmp_path)
    entry = f'name = "a"\nsource = "demo"\nconfig = "{config}"\nsettings.train.epochs = 9'
    file.write_text(f"[[pipelines]]\n{entry}")
    [deployed] = read_pipelines(file)
    assert deployed.parameters.keys() == {"name", "source", "settings"}
    assert dict(flatten(deployed.parameters["settings"])) == settings | {"train.epochs": 9}


def test_a_time_limit_stops_a_trial_which_goes_on_with_more_time(search, caplog):
    space = {"train.steps": [3000]}
    result = search(space, minutes=1e-4)
    [trial] = result.trials
    assert (trial.state, result.best) == ("pruned", trial)
    assert trial.note == "It was stopped at 7% of its length: the search ran out of time."
    assert search(space, minutes=1e-4).trials == [trial]

    [whole] = search(space, minutes=10).trials
    assert (whole.number, whole.state) == (1, "complete")
    assert "Resuming from step 200" in caplog.text
    assert [run.info.status for run in mlflow_runs()[2]] == ["FINISHED"]


def test_trials_are_logged_once_mlflow_is_back(search, monkeypatch):
    with monkeypatch.context() as down:
        down.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{free_port()}")
        down.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
        trials = search(RATES, trials=2).trials
    assert search(RATES, trials=2).trials == trials
    assert len(mlflow_runs()[2]) == 2


def test_a_graph_without_validation_triples_is_refused(search, tmp_path):
    source = write_source(tmp_path / "source", [("a", "r", "b")], test=[("b", "r", "a")])
    with pytest.raises(InputError, match="compares its trials on validation triples"):
        search(None, source, ingestion={"held_out": 0})


def test_the_command_resumes_within_a_trial_after_ctrl_c(
    shared_prefect, tmp_path, home, monkeypatch
):
    monkeypatch.setenv("PREFECT_API_URL", shared_prefect.environment["PREFECT_API_URL"])
    monkeypatch.setenv("PREFECT_HOME", shared_prefect.environment["PREFECT_HOME"])
    (tmp_path / "space.toml").write_text('"train.steps" = [8000]')
    arguments = ["search", "demo", "--space", tmp_path / "space.toml"]
    with Running(command(*arguments, settings=TINY), tmp_path / "log") as running:
        running.process.send_signal(signal.SIGINT)
        assert running.finish() == 130
    [checkpoint] = home.glob("searches/demo/*/trial-1.checkpoints/*-step-*")
    assert mlflow_runs()[1].info.status == "KILLED"

    done = cli(*arguments, "--json", settings=TINY)
    assert f"Resuming from step {step_of(checkpoint):,}" in done.stderr
    result = json_of(done)
    assert [trial["settings"]["train.steps"] for trial in result["trials"]] == [8000]
    assert result["best"] == result["trials"][0]
    assert read_config(Path(result["config_path"]))["train.steps"] == 8000
    assert not checkpoint.parent.exists()
