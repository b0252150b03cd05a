"""One Prefect server for all the tests that run a flow, and a way to run it in this process."""

import logging
import os
from functools import partial
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import pytest

from kgeflow.training.local.executor import InProcessExecutor
from kgeflow.training.stage import train_from_plan

from services import create_registry


class SharedPrefect(NamedTuple):
    home: Path  # the KGEFLOW_HOME that holds its database
    environment: dict[str, str]  # points another process at it


@pytest.fixture(scope="package")
def shared_prefect(tmp_path_factory):
    from kgeflow.flows.serve.servers import prefect_server, start_servers

    home = tmp_path_factory.mktemp("state") / "my home"
    with patch.dict(os.environ, KGEFLOW_HOME=str(home)):
        before = dict(os.environ)
        server = prefect_server(0, has_ui=False)
        environment = dict(os.environ.items() - before.items())
        start_servers([server])
    with server:
        yield SharedPrefect(home, environment)


@pytest.fixture
def pipeline(shared_prefect, home, monkeypatch):
    """The flow, to be called in this process. That spares a run several seconds of imports."""
    from prefect import context, settings
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker

    from kgeflow.flows.pipeline import pipeline

    create_registry()
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    log = logging.getLogger("kgeflow")  # the flow adds a handler to it, and sets its level
    monkeypatch.setattr(log, "handlers", log.handlers.copy())
    level = log.level
    shared = {
        settings.PREFECT_API_URL: shared_prefect.environment["PREFECT_API_URL"],
        settings.PREFECT_HOME: shared_prefect.environment["PREFECT_HOME"],
        settings.PREFECT_SERVER_EPHEMERAL_ENABLED: False,
    }
    with settings.temporary_settings(shared):
        # Prefect's own threads would not see those, and would start a server in ~/.prefect.
        monkeypatch.setattr(context, "GLOBAL_SETTINGS_CONTEXT", context.SettingsContext.get())
        yield pipeline
        # Left to the interpreter's exit, these would find the server gone.
        EventsWorker.drain_all(timeout=60)
        APILogWorker.drain_all(timeout=60)
    log.setLevel(level)


@pytest.fixture
def no_worker_processes(monkeypatch):
    """Makes `pipeline` train in this process too, where the workers are not what is tested."""
    in_process = partial(train_from_plan, executor=InProcessExecutor)
    monkeypatch.setattr("kgeflow.tasks.stages.train_from_plan", in_process)
    monkeypatch.setattr("kgeflow.training.refit.train_from_plan", in_process)
