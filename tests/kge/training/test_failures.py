"""Real processes and real signals."""

import signal
from dataclasses import replace

import pytest

from kgeflow import TrainingError
from kgeflow.data.dataset import Dataset
from kgeflow.training.plan import plan_training
from kgeflow.training.pool import WorkerPool
from kgeflow.training.shared import SharedArrays
from kgeflow.training.workspace import prepare

from support import TINY, Running, command

ENDLESS = TINY | {"train.steps": 10**9, "train.workers": 2, "train.sync_interval": 0}


@pytest.fixture
def training(demo, tmp_path):
    line = command("train", demo, "--out", tmp_path / "out" / "model", settings=ENDLESS)
    with Running(line, tmp_path / "log") as running:
        yield running


@pytest.mark.parametrize("cause", [signal.SIGKILL, signal.SIGSEGV], ids=lambda cause: cause.name)
def test_a_dead_worker_fails_the_run_with_the_cause(training, tmp_path, cause):
    survivor, victim = training.workers
    survivor.suspend()  # the parent must not wait for it first
    victim.send_signal(cause)
    assert training.finish() == 1
    assert f"Worker 1 (process {victim.pid}) was killed by {cause.name}" in training.output
    assert "Traceback" not in training.output
    assert not list((tmp_path / "out").iterdir())


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM], ids=lambda stop: stop.name)
def test_a_stopped_run_leaves_nothing_behind(training, tmp_path, stop):
    training.process.send_signal(stop)
    assert training.finish() == 128 + stop
    assert "Traceback" not in training.output
    assert not list((tmp_path / "out").iterdir())


def test_workers_end_with_a_killed_parent(training):
    assert len(training.workers) == 2
    training.process.kill()
    assert training.finish() == -signal.SIGKILL


def test_an_exception_in_a_worker_reaches_the_parent(demo, tmp_path):
    with SharedArrays(tmp_path) as shared:
        good, other = prepare(plan_training(demo, ENDLESS), Dataset.open(demo), shared).jobs
        with (
            WorkerPool([good, replace(other, arrays={})], threads=1) as pool,
            pytest.raises(TrainingError, match=r"Worker 1 .* failed: KeyError: 'entity'"),
        ):
            pool.call("train", {0: (10**9, None, 1)})
