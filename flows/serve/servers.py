"""The embedded servers: Prefect's and MLflow's, on loopback, for the length of one command.

Each is a process that runs this module. Unlike Prefect's own temporary server, it cannot outlive
its parent, and Ctrl-C does not stop it before the interrupted run is recorded.
"""

import os
import socket
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

import httpx
from filelock import FileLock

from kgeflow.errors import InputError, KgeflowError, WriteError
from kgeflow.io.home import home
from kgeflow.runtime.machine import free_disk
from kgeflow.runtime.processes import on_parent_exit, python_module, tune_gc
from kgeflow.runtime.progress import log
from kgeflow.tasks.registry.addresses import MLFLOW_URL_VARIABLE, TRACKING_URI_VARIABLE

LOOPBACK = "127.0.0.1"
START_TIMEOUT_SECONDS = 300
STOP_TIMEOUT_SECONDS = 10
SECONDS_FOR_OPEN_REQUESTS = 2  # when a server stops
MIN_FREE_BYTES = 2**22  # SQLite's write-ahead log grows to about this
PREFECT_URL_VARIABLE = "PREFECT_API_URL"


class Server:
    """An embedded server. It has its port from the start, and a process from `spawn` on.

    `app_factory` names the function that creates its ASGI application. `variable` is the one by
    which a user names a server to use instead.
    """

    def __init__(
        self,
        name: str,
        app_factory: str,
        health_path: str,
        variable: str,
        port: int,
        log_file: Path,
    ) -> None:
        self.environment: dict[str, str] = {}  # further variables for its process
        self._name = name
        self._app_factory = app_factory
        self._health_path = health_path
        self._variable = variable
        self._log_file = log_file
        self._process: subprocess.Popen[bytes] | None = None
        try:
            self._listener = socket.create_server((LOOPBACK, port))
        except OSError as error:
            raise InputError(
                f"{name} cannot have port {port}: {os.strerror(error.errno or 0)}. Choose "
                f"another with --{name.lower()}-port, or set {variable} to use a "
                "server that is running."
            ) from error
        self.url = f"http://{LOOPBACK}:{self._listener.getsockname()[1]}"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._listener.close()
        if self._process:
            try:
                # This closes its standard input, which tells it to stop.
                self._process.communicate(timeout=STOP_TIMEOUT_SECONDS)
            except subprocess.TimeoutExpired:
                self._process.kill()
                self._process.wait()

    def spawn(self) -> None:
        """Start the server's process, and hand it the listening socket."""
        log.info("Starting %s on %s", self._name, home())
        descriptor = self._listener.fileno()
        with self._listener, self._log_file.open("wb") as output:
            self._process = subprocess.Popen(
                [*python_module(__name__), self._app_factory, str(descriptor)],
                env=os.environ | self.environment,
                pass_fds=[descriptor],
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                process_group=0,  # out of Ctrl-C's reach
            )

    def wait_until_healthy(self) -> None:
        # The socket listens already, so one request will do. It is answered once the server is up,
        # and is reset if the server dies.
        url = self.url + self._health_path
        with suppress(httpx.TransportError):
            response = httpx.get(url, timeout=START_TIMEOUT_SECONDS, trust_env=False)  # no proxy
            if response.status_code == httpx.codes.OK:
                return
        raise self.error("did not start")

    def check_alive(self) -> None:
        if self._process and self._process.poll() is not None:
            raise self.error("has stopped")

    def error(self, problem: str) -> KgeflowError:
        """Explain a failure. On a full disk, the server cannot say why in its log."""
        if free_disk(home()) < MIN_FREE_BYTES:
            return WriteError(
                f"The disk of {home()} is full, and the embedded {self._name} server {problem}. "
                "Make room on it, and repeat the command."
            )
        return KgeflowError(
            f"The embedded {self._name} server {problem}; {self._log_file} says why. "
            f"To use another server, set {self._variable}."
        )


def is_prefect_embedded() -> bool:
    return not os.environ.get(PREFECT_URL_VARIABLE)


def prefect_server(port: int, has_ui: bool) -> Server:
    """Reserve Prefect's port, and point this process's environment at it."""
    folder = _create_prefect_home()
    factory = "kgeflow.flows.serve.prefect_app:create_app"
    log_file = folder / ("serve.log" if has_ui else "server.log")
    server = Server("Prefect", factory, "/api/health", PREFECT_URL_VARIABLE, port, log_file)
    os.environ |= {
        "PREFECT_HOME": str(folder),
        PREFECT_URL_VARIABLE: f"{server.url}/api",
        "PREFECT_UI_ENABLED": str(has_ui),
    }
    _bypass_proxies_for_loopback()
    if has_ui:
        (folder / "ui").mkdir(exist_ok=True)
        server.environment = {
            "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(folder / "ui"),  # its own may be read-only
            "PREFECT_SERVER_UI_API_URL": "/api",  # which holds through a tunnel too
            "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
            # By default, any page in the user's browser could start runs.
            "PREFECT_SERVER_CORS_ALLOWED_ORIGINS": server.url,
        }
    else:
        server.environment = {
            "PREFECT__SERVER_EPHEMERAL": "true",
            # Registering every type of block takes seconds, and only the UI's forms need them.
            "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": "false",
            "PREFECT_SERVER_MEMOIZE_BLOCK_AUTO_REGISTRATION": "false",
        }
    return server


def mlflow_server(port: int) -> Server:
    """Reserve the port of MLflow's UI. Flow runs only link to it, and use the database directly."""
    factory = "kgeflow.tasks.registry.client:create_server_app"
    log_file = home() / "mlflow.log"
    server = Server("MLflow", factory, "/health", TRACKING_URI_VARIABLE, port, log_file)
    server.environment = {"MLFLOW_ENABLE_AI_GATEWAY": "false"}  # it would fetch a catalogue
    os.environ.setdefault(MLFLOW_URL_VARIABLE, server.url)
    return server


def start_servers(servers: Sequence[Server], meanwhile: Callable[[], None] = lambda: None) -> None:
    """Start the servers side by side, call `meanwhile`, and wait until they answer."""
    # Prefect migrates its database as it starts, which two must not do at once.
    with FileLock(_create_prefect_home() / "start.lock", timeout=2 * START_TIMEOUT_SECONDS):
        for server in servers:
            server.spawn()
        meanwhile()
        for server in servers:
            server.wait_until_healthy()


def _create_prefect_home() -> Path:
    folder = home() / "prefect"
    folder.mkdir(exist_ok=True)
    return folder


def _bypass_proxies_for_loopback() -> None:
    exempt = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
    if exempt != "*":
        os.environ["no_proxy"] = f"{exempt},{LOOPBACK}" if exempt else LOOPBACK


def _run_server(app_factory: str, descriptor: int) -> None:
    """Serve an application on an inherited socket, until the parent ends or closes the pipe."""
    import uvicorn  # which the parent does not need

    tune_gc()
    config = uvicorn.Config(
        app_factory,
        factory=True,
        interface="asgi3",
        log_level="error",
        timeout_graceful_shutdown=SECONDS_FOR_OPEN_REQUESTS,
    )
    server = uvicorn.Server(config)

    def stop() -> None:
        server.should_exit = True

    on_parent_exit(stop)
    server.run([socket.socket(fileno=descriptor)])


if __name__ == "__main__":
    _run_server(sys.argv[1], int(sys.argv[2]))
