"""The commands that keep models fresh and in use. A command's docstring is its help."""

import os
from argparse import Namespace

from kgeflow.errors import InputError
from kgeflow.flows.cli import text
from kgeflow.flows.cli.exits import EXIT_FAILURE, OutcomeError
from kgeflow.flows.cli.text import Outcome
from kgeflow.io.folders import absolute


def serve(arguments: Namespace) -> None:
    """Run the pipelines on their schedules, with Prefect's and MLflow's web UIs.

    It prints its result once it is ready, and goes on until Ctrl-C.
    """
    from kgeflow.flows.serve import service

    def announce(served: service.ServeReport) -> None:
        arguments.print((served, text.describe_serving(served)))

    service.serve(arguments.config, arguments.prefect_port, arguments.mlflow_port, announce)


def deploy(arguments: Namespace) -> Outcome:
    """Deploy the pipelines to the work pools of an existing Prefect server.

    `PREFECT_API_URL` names the server.
    """
    from kgeflow.tasks.store.paths import STORE_VARIABLE

    _require_prefect_server()
    store = arguments.store or os.environ.get(STORE_VARIABLE)
    if not store:
        raise InputError(
            f"Name a folder that every worker mounts, with --store or {STORE_VARIABLE}."
        )
    from kgeflow.flows.deployment import deploy
    from kgeflow.flows.deployment.pipelines_file import read_pipelines

    pipelines = read_pipelines(arguments.config)
    deployed = deploy.deploy(pipelines, arguments.pool, arguments.training_pool, absolute(store))
    lines = [f"Deployed {name}" for name in (*deployed.deployments, deployed.search_deployment)]
    return deployed, "\n".join([*lines, f"Store: {deployed.store}"])


def worker(arguments: Namespace) -> Outcome:
    """Run the pipelines that are deployed to a work pool, on this machine.

    This is Prefect's process worker, except that Ctrl-C or SIGTERM lets its runs write a checkpoint
    before it ends. `PREFECT_API_URL` names the server. The pool is created if it is missing.
    """
    _require_prefect_server()
    if arguments.limit < 1:
        raise InputError(f"--limit cannot be {arguments.limit}: it should be at least 1.")
    from kgeflow.flows.deployment.worker import work

    stopped = work(arguments.pool, arguments.limit, arguments.with_healthcheck)
    return stopped, f"Stopped {stopped.worker}"


def promote(arguments: Namespace) -> Outcome:
    """Make a version the champion, whatever the gate decided.

    The champion is the version that `models:/NAME@champion` loads.
    """
    from kgeflow.tasks.registry import champions

    uri = f"models:/{arguments.model}/{arguments.version}" if arguments.version else arguments.model
    change = champions.promote(uri)
    return change, text.describe_champion_change(change)


def rollback(arguments: Namespace) -> Outcome:
    """Make the previous champion the champion again."""
    from kgeflow.tasks.registry import champions

    name = arguments.name.removeprefix("models:/").removesuffix("@champion")
    change = champions.rollback(name)
    return change, text.describe_champion_change(change)


def prune(arguments: Namespace) -> Outcome:
    """Free disk: delete the datasets and checkpoints that no alias or running flow needs."""
    from kgeflow.runtime.progress import format_bytes
    from kgeflow.tasks.store import pruning

    pruned = pruning.prune(arguments.keep_days, arguments.models, arguments.dry_run)
    verb = "Would free" if arguments.dry_run else "Freed"
    total = f"{verb} {format_bytes(pruned.freed_bytes)}" if pruned.removed else "Nothing to free"
    return pruned, "\n".join([*map(str, pruned.removed), total])


def doctor(_: Namespace) -> Outcome:
    """Check this machine's folders, kernels, GPUs and servers, and say how to mend what fails.

    It also prints what a bug report needs, without any secret.
    """
    from kgeflow.flows import checkup

    report = checkup.doctor()
    outcome = report, text.describe_checkup(report)
    if failed := [check.name for check in report.checks if check.status == "failed"]:
        raise OutcomeError(f"These checks failed: {', '.join(failed)}.", outcome, EXIT_FAILURE)
    return outcome


def _require_prefect_server() -> None:
    if not os.environ.get("PREFECT_API_URL"):
        raise InputError("Set PREFECT_API_URL to the server that has the work pools.")
