"""What MLflow has while a model is still training."""

import socket

import pytest

from kgeflow import InputError
from kgeflow.data.dataset import Dataset
from kgeflow.tasks import callbacks
from kgeflow.tasks.callbacks import MlflowTracking
from kgeflow.tasks.registry.client import mlflow_client
from kgeflow.tasks.registry.publishing import publish
from kgeflow.tasks.store.jobs import TrainingJob
from kgeflow.training.callbacks import TrainerCallback
from kgeflow.training.local.executor import InProcessExecutor
from kgeflow.training.planning.plan import plan_training
from kgeflow.training.stage import train_from_plan

from processes import eventually
from support import TINY


@pytest.fixture
def train(demo, tmp_path, monkeypatch):
    monkeypatch.setattr(callbacks, "SECONDS_BETWEEN_POINTS", 0.05)

    def train(settings, *further):
        tracking = MlflowTracking(TrainingJob("graph", "request", demo, source="export.csv"))
        plan = plan_training(Dataset.open(demo), TINY | settings)
        watching = [tracking, *further]
        return train_from_plan(plan, tmp_path / "model", False, watching, InProcessExecutor)

    return train


def only_run():
    with mlflow_client() as client:
        experiment = client.get_experiment_by_name("kgeflow/graph")
        runs = client.search_runs([experiment.experiment_id]) if experiment else []
    assert len(runs) <= 1
    return runs[0] if runs else None


def test_settings_and_curves_arrive_during_training_and_are_logged_once(train, demo):
    seen = {}

    def wait_for(has):
        return eventually(lambda: (run := only_run()) and has(run) and run)

    class Look(TrainerCallback):
        def on_validation_end(self, trainer, metrics):
            if trainer.is_trial:
                seen.setdefault("trial", wait_for(lambda run: run.inputs.dataset_inputs))
            elif len(trainer.state.validation_curve) == 2:
                seen["main"] = wait_for(lambda run: "valid_mrr" in run.data.metrics)

    report = train({"train.steps": 400, "train.trials": 2, "train.validate_every": 100}, Look())
    early, later = seen["trial"].data, seen["main"].data
    assert (early.params["model.dim"], "regularizer.weight" in early.params) == ("16", False)
    assert seen["trial"].inputs.dataset_inputs[0].dataset.name == "export.csv"
    assert {"train_loss", "trial_valid_mrr"} <= later.metrics.keys()

    version = publish("graph", report.path, "request", demo)
    run = only_run()
    assert (run.info.run_name, run.data.params) == ("graph v1", later.params)
    assert "regularizer.weight" not in run.data.tags
    with mlflow_client() as client:
        logged = client.get_metric_history(version.run_id, "train_loss")
    expected = [(point["step"], point["loss"]) for point in report.curves if "loss" in point]
    assert sorted((point.step, point.value) for point in logged) == expected


def test_training_ends_while_mlflow_has_not_answered_its_first_request(train, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        silent.settimeout(60)
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{silent.getsockname()[1]}")
        monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        assert train({"train.steps": 50}).steps == 50
        request, _ = silent.accept()
        with request:
            assert request.recv(10_000).startswith(b"GET /api/")
            request.setblocking(False)
            with pytest.raises(BlockingIOError):  # so the sender has not given up
                request.recv(1)


def test_a_deleted_experiment_stops_the_training(train):
    with mlflow_client() as client:
        client.delete_experiment(client.create_experiment("kgeflow/graph"))
    with pytest.raises(InputError, match="was deleted"):
        train({"train.steps": 10**9})
