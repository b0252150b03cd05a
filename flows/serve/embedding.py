"""Giving a run a Prefect server when the user has named none, and leaving no trace of it after."""

import logging
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

import httpx

from kgeflow.flows.serve.servers import (
    Server,
    is_prefect_embedded,
    prefect_server,
    start_servers,
)
from kgeflow.runtime.progress import log


class _SharedServer:
    """The embedded server of this process's runs. The first starts it, and the last stops it.

    Prefect's own threads take its address from the environment, so a process can have only one.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._holders = 0
        self._server: Server | None = None
        self._cleanup = ExitStack()

    def acquire(self, meanwhile: Callable[[], None]) -> Server | None:
        """Return the server, or None if the user has named one. Call `release` in both cases."""
        with self._lock:
            if self._server is None and is_prefect_embedded():
                self._start(meanwhile)
            else:
                meanwhile()
            self._holders += 1
            return self._server

    def release(self) -> None:
        with self._lock:
            self._holders -= 1
            if not self._holders:
                self._server = None
                self._cleanup.close()

    def _start(self, meanwhile: Callable[[], None]) -> None:
        with ExitStack() as cleanup:
            before = dict(os.environ)
            server = cleanup.enter_context(prefect_server(0, has_ui=False))
            changed = dict(os.environ.items() - before.items())
            cleanup.callback(_restore, {name: before.get(name) for name in changed})
            _reload_prefects_settings()
            start_servers([server], meanwhile)
            cleanup.enter_context(_without_prefects_log())
            self._cleanup = cleanup.pop_all()
        self._server = server


_SHARED = _SharedServer()


@contextmanager
def prefect_for_one_run(meanwhile: Callable[[], None]) -> Iterator[None]:
    """Have a server until the end of the block. `meanwhile` is called while it starts."""
    server = _SHARED.acquire(meanwhile)
    try:
        yield
    except httpx.HTTPError as error:  # from Prefect's client
        if server is None:
            raise
        raise server.error("has failed") from error
    finally:
        _SHARED.release()


def _restore(variables: dict[str, str | None]) -> None:
    for name, value in variables.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
    _reload_prefects_settings()


def _reload_prefects_settings() -> None:
    """Prefect reads the environment when it is imported, which may have been before."""
    if context := sys.modules.get("prefect.context"):
        context.refresh_global_settings_context()


@contextmanager
def _without_prefects_log() -> Iterator[None]:
    """Someone who has named no server wants kgeflow's log, and not two lines for every task."""

    def is_wanted(record: logging.LogRecord) -> bool:
        return log.isEnabledFor(logging.DEBUG) or not record.name.startswith("prefect")

    with ExitStack() as filters:
        for handler in logging.getLogger().handlers:
            handler.addFilter(is_wanted)
            filters.callback(handler.removeFilter, is_wanted)
        yield
