"""Every task of the flow can run in another process."""

import dataclasses
import inspect
import os
from pathlib import PurePath

import pytest
from prefect import Task
from prefect.task_runners import ProcessPoolTaskRunner
from pydantic import BaseModel

from kgeflow.evaluation.metrics import Tally
from kgeflow.tasks import sharded, stages
from kgeflow.tasks.store import leases

from support import TINY, demo_triples, write_triples


def assert_plain(value):
    """Allow only paths, JSON-like values, and frozen records of those."""
    if isinstance(value, BaseModel):
        assert value.model_config["frozen"], value
        assert_plain(vars(value))
    elif dataclasses.is_dataclass(value):
        assert value.__dataclass_params__.frozen or isinstance(value, Tally), value
        assert_plain(vars(value))
    elif isinstance(value, dict):
        assert_plain([*value.keys(), *value.values()])
    elif isinstance(value, list | tuple):
        for item in value:
            assert_plain(item)
    else:
        assert isinstance(value, PurePath | str | int | float | None), value


@pytest.fixture
def pool(pipeline):
    with ProcessPoolTaskRunner(max_workers=1) as runner:
        yield runner


def test_every_task_takes_plain_data_and_runs_in_another_process(
    pipeline, pool, tmp_path, monkeypatch
):
    settings = TINY | {"train.epochs": 5}
    source = write_triples(tmp_path / "graph.tsv", demo_triples(), without="person/001")
    first = pipeline(str(source), settings=settings)

    pids = tmp_path / "pids"
    pids.mkdir()
    leased = set()

    def record_pid(task, task_run, state):
        (pids / task.name).write_text(str(os.getpid()))

    def submit_and_wait(task, *arguments):
        assert_plain(arguments)
        parameters = inspect.signature(task.fn).bind(*arguments).arguments
        future = pool.submit(task.with_options(on_completion=[record_pid]), parameters)
        assert_plain(future.result())
        with leases.lock_leases():
            leased.update(leases.collect_leased_folders())
        return future

    monkeypatch.setattr(Task, "submit", submit_and_wait)
    monkeypatch.setattr(Task, "__call__", lambda *arguments: submit_and_wait(*arguments).result())

    write_triples(source, demo_triples())
    settings |= {"retrain.refit": True, "recommend.relations": "lives_in"}
    changed = pipeline(str(source), settings=settings, shards=2)
    assert (changed.version, changed.warm_start, changed.gate.champion) == (2, True, 1)
    assert leased >= {first.model_path, changed.model_path, changed.dataset_path}

    leased.clear()
    repeated = pipeline(str(source), settings=settings, shards=1)
    assert (repeated.version, repeated.metrics.mrr) == (2, changed.metrics.mrr)
    assert leased >= {changed.model_path, changed.dataset_path}

    tasks = {
        value.name for value in (vars(stages) | vars(sharded)).values() if isinstance(value, Task)
    }
    assert {file.name for file in pids.iterdir()} == tasks
    assert str(os.getpid()) not in {file.read_text() for file in pids.iterdir()}
