"""`kgeflow serve`: both servers, and a runner for each deployment, until it is told to stop."""

import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

from kgeflow.errors import InUseError
from kgeflow.flows.serve.servers import (
    is_prefect_embedded,
    mlflow_server,
    prefect_server,
    start_servers,
)
from kgeflow.io.home import home
from kgeflow.io.locks import exclusive_lock
from kgeflow.tasks.registry.addresses import is_mlflow_embedded, mlflow_url

SECONDS_BETWEEN_CHECKS = 2


@dataclass(frozen=True)
class ServeReport:
    """What `serve` prints once it is ready."""

    prefect_url: str | None  # The address of Prefect's UI, unless that is turned off.
    mlflow_url: str  # The address of MLflow's UI, or of its database if it has no server.
    deployments: list[str]  # The served pipelines' names in Prefect, as in `kgeflow/NAME`.
    search_deployment: str  # The name of the deployment that starts a search.


def serve(
    config: Path | None,
    prefect_port: int,
    mlflow_port: int,
    announce: Callable[[ServeReport], None],
) -> None:
    """Serve the pipelines of `config` until Ctrl-C or SIGTERM. Call `announce` once all is up."""
    with suppress(KeyboardInterrupt, SystemExit), ExitStack() as stack:
        owns_prefect = is_prefect_embedded()
        servers = []
        if owns_prefect:
            servers.append(stack.enter_context(prefect_server(prefect_port, has_ui=True)))
        if is_mlflow_embedded():
            servers.append(stack.enter_context(mlflow_server(mlflow_port)))
        try:
            stack.enter_context(exclusive_lock(home() / "serve"))
        except InUseError as error:
            raise InUseError(
                f"Another `kgeflow serve` is using {home()}. Stop it, or set another KGEFLOW_HOME."
            ) from error

        # Prefect reads its server's address when it is imported, so the port must be known first.
        from kgeflow.flows import recording
        from kgeflow.flows.deployment.pipelines_file import read_pipelines
        from kgeflow.flows.serve.runners import run_deployments
        from kgeflow.tasks import ui

        pipelines = read_pipelines(config)
        recording.check_mlflow()  # before its server, which would only log a migration
        start_servers(servers)
        recording.check_prefect()
        with run_deployments(pipelines, pause_others=owns_prefect) as runners:
            *names, search = (runner.name for runner in runners)
            announce(ServeReport(ui.prefect_url(), mlflow_url(), names, search))
            while True:
                for server in servers:
                    server.check_alive()
                for runner in runners:
                    runner.check_alive()
                    runner.check_queue()
                time.sleep(SECONDS_BETWEEN_CHECKS)
