"""A Prefect server for the length of one command, unless PREFECT_API_URL names one."""

import http.client
import os
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from kgeflow.errors import KgeflowError
from kgeflow.home import home
from kgeflow.progress import log

LOOPBACK = "127.0.0.1"
SECONDS_TO_START, SECONDS_TO_STOP = 300, 10

# The API and the recording of task runs, without a UI or a scheduler.
SERVER_ENVIRONMENT = {"PREFECT_UI_ENABLED": "false", "PREFECT__SERVER_EPHEMERAL": "true"}


def is_embedded() -> bool:
    return not os.environ.get("PREFECT_API_URL")


@contextmanager
def embedded_prefect() -> Iterator[None]:
    """Start the server and point this process at it. Prefect must not have been imported yet."""
    state = home() / "prefect"
    state.mkdir(exist_ok=True)
    os.environ["PREFECT_HOME"] = str(state)
    log.info("Starting Prefect on %s", state)
    with socket.create_server((LOOPBACK, 0)) as listener:
        port = listener.getsockname()[1]
        # The server migrates its database as it starts, which two must not do at once.
        starting = FileLock(state / "start.lock")
        starting.acquire(timeout=2 * SECONDS_TO_START)
        server = _start(listener, state / "server.log")
    try:
        try:
            _wait_until_healthy(port, state / "server.log")
        finally:
            starting.release()
        os.environ["PREFECT_API_URL"] = f"http://{LOOPBACK}:{port}/api"
        _bypass_proxies()
        yield
    finally:
        _stop(server)


def _start(listener: socket.socket, log_file: Path) -> subprocess.Popen[bytes]:
    with log_file.open("wb") as output:
        return subprocess.Popen(
            [sys.executable, "-P", "-m", "kgeflow.flows.server", str(listener.fileno())],
            env=os.environ | SERVER_ENVIRONMENT,
            pass_fds=[listener.fileno()],
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            process_group=0,
        )


def _wait_until_healthy(port: int, log_file: Path) -> None:
    # The socket listens already, so the request is answered once the server is up, and is reset
    # if the server dies.
    connection = http.client.HTTPConnection(LOOPBACK, port, timeout=SECONDS_TO_START)
    with closing(connection), suppress(OSError, http.client.HTTPException):
        connection.request("GET", "/api/health")
        if connection.getresponse().status == http.client.OK:
            return
    raise KgeflowError(
        f"The embedded Prefect server did not start; {log_file} says why. "
        "To use another server, set PREFECT_API_URL."
    )


def _bypass_proxies() -> None:
    exempt = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
    if exempt != "*":
        os.environ["no_proxy"] = f"{exempt},{LOOPBACK}" if exempt else LOOPBACK


def _stop(server: subprocess.Popen[bytes]) -> None:
    try:
        server.communicate(timeout=SECONDS_TO_STOP)  # closes its standard input
    except subprocess.TimeoutExpired:
        server.kill()
        server.wait()
