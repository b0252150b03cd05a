"""The shards of a flow run, on a real Dask scheduler with two worker processes."""

import os
import sys
from contextlib import ExitStack
from dataclasses import replace

import pyarrow.parquet as pq
import pytest

from kgeflow import InputError, KgeflowError
from kgeflow.tasks import runners

from processes import eventually
from services import Service, free_port
from support import UNREFINED

SETTINGS = UNREFINED | {"train.epochs": 3, "recommend.relations": "lives_in"}
DASK = [sys.executable, "-m", "dask"]
LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
# Each worker notes its shards. The first to begin one after the file `doom` appears is killed.
PRELOAD = """
import os, signal
from contextlib import suppress
from pathlib import Path
from kgeflow.evaluation.evaluator import Evaluation
from kgeflow.recommending.recommender import Recommender
from kgeflow.training.trials import TrialRunner

def watch(kind, name):
    method = getattr(kind, name)
    def watched(self, part):
        result = method(self, part)
        with suppress(FileNotFoundError):
            Path(f"doom-{name}").unlink()
            os.kill(os.getpid(), signal.SIGKILL)
        Path(f"done-{name}-{getattr(part, 'fingerprint', part)}").touch()
        return result
    setattr(kind, name, watched)

watch(Evaluation, "rank_shard")
watch(Recommender, "rows")
watch(TrialRunner, "run")
"""


class Cluster:
    def __init__(self, folder, exits):
        self.folder = folder
        self._exits = exits
        port = free_port()
        self.address = f"tcp://127.0.0.1:{port}"
        (folder / "preload.py").write_text(PRELOAD)
        self._start("scheduler", "--port", str(port), *LOOPBACK).until_listening(port)

    def add_workers(self, count):
        line = ["worker", self.address, "--no-nanny", "--nthreads=1", "--preload=preload.py"]
        workers = [self._start(*line, *LOOPBACK) for _ in range(count)]
        for worker in workers:
            worker.until(lambda worker=worker: "Registered to" in worker.output)
        return workers

    def _start(self, *words):
        log = self.folder / f"{len(list(self.folder.glob('*.log')))}.log"
        own = {"PREFECT_HOME": str(self.folder), "DASK_TEMPORARY_DIRECTORY": str(self.folder)}
        environment = os.environ | own | {"no_proxy": "127.0.0.1"}
        service = Service([*DASK, *words], log, cwd=self.folder, env=environment)
        return self._exits.enter_context(service)


@pytest.fixture
def cluster(tmp_path):
    with ExitStack() as exits:
        yield Cluster(tmp_path, exits)


@pytest.mark.usefixtures("no_worker_processes")
def test_a_cluster_gives_the_same_results_even_if_workers_are_killed(pipeline, cluster):
    in_threads = pipeline("demo", "threads", SETTINGS, shards=1)
    on_cluster = SETTINGS | {"cluster.scheduler": cluster.address}

    def assert_is_the_same(result):
        assert replace(result.metrics, seconds=0) == replace(in_threads.metrics, seconds=0)
        assert pq.read_table(result.recommendations_path) == pq.read_table(
            in_threads.recommendations_path
        )

    workers = cluster.add_workers(2)
    assert_is_the_same(pipeline("demo", "whole", on_cluster))
    assert len(list(cluster.folder.glob("done-rank_shard-*"))) == 2  # one for each worker

    workers += cluster.add_workers(1)
    for method in ("rank_shard", "rows"):
        (cluster.folder / f"doom-{method}").touch()
    assert_is_the_same(pipeline("demo", "harmed", on_cluster, shards=5))
    eventually(lambda: sum(worker.process.poll() is not None for worker in workers) == 2)

    repeated = pipeline("demo", "threads", on_cluster)
    assert repeated.version == in_threads.version


def test_a_search_runs_its_trials_on_the_workers_and_outlives_one(pipeline, cluster):
    from kgeflow.flows.search import search

    workers = cluster.add_workers(2)
    (cluster.folder / "doom-run").touch()
    space = {"train.lr": {"low": 0.01, "high": 1.0}}
    settings = SETTINGS | {"cluster.scheduler": cluster.address}
    result = search("demo", "searched", space, trials=5, settings=settings, parallel=2)
    assert [trial.number for trial in result.trials if trial.validation_mrr] == [1, 2, 3, 4, 5]
    assert len(list(cluster.folder.glob("done-run-*"))) == 5
    assert sum(worker.process.poll() is not None for worker in workers) == 1


@pytest.mark.usefixtures("no_worker_processes")
def test_a_cluster_without_workers_is_not_waited_for_without_end(pipeline, cluster, monkeypatch):
    monkeypatch.setattr(runners, "SECONDS_WITHOUT_WORKERS", 0.5)
    with pytest.raises(KgeflowError, match=f"{cluster.address}: it has had no worker"):
        pipeline("demo", "idle", SETTINGS | {"cluster.scheduler": cluster.address})


@pytest.mark.parametrize("address", ["tcp://127.0.0.1:{port}", "ray://127.0.0.1:{port}", "a:b:c"])
def test_a_scheduler_that_does_not_answer_is_refused_before_training(
    pipeline, home, monkeypatch, address
):
    monkeypatch.setattr(runners, "SECONDS_TO_CONNECT", 0.2)
    address = address.format(port=free_port())
    with pytest.raises(InputError, match=f"No Dask scheduler answers at {address}"):
        pipeline("demo", "absent", SETTINGS | {"cluster.scheduler": address})
    assert not (home / "models").exists()


def test_without_the_extra_the_message_names_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "prefect_dask", None)
    with pytest.raises(InputError, match="extra `cluster`"):
        runners.check_runner({"cluster.scheduler": "tcp://127.0.0.1:1"})
