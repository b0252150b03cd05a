"""Times a small `kgeflow run`, beside a bare Prefect flow of one task that logs one MLflow metric.

    python benchmarks/startup.py [--rounds N]

Both use local stores, and start their own Prefect server. They are timed in turns, with new stores
and then with the stores that this left. The exit status is 1 if a median ratio is over 0.7.
"""

import os
import sys
from argparse import ArgumentParser
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from harness import command, median_and_range, print_table, run, timed

MAX_RATIO = 0.7
BARE_FLOW = """
import mlflow
from prefect import flow, task

@task
def log_metric():
    with mlflow.start_run():
        mlflow.log_metric("answer", 42)

@flow
def bare():
    log_metric()

bare()
"""


def time_both(folder: Path, name: str) -> tuple[float, float]:
    """Return the seconds of kgeflow and of the bare flow, with their stores under `folder`."""
    script = folder / "bare.py"
    script.write_text(BARE_FLOW)
    theirs = {
        "PREFECT_HOME": str(folder / "prefect"),
        "MLFLOW_TRACKING_URI": f"sqlite:///{folder}/mlflow.db",
        "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
        "DO_NOT_TRACK": "true",
    }
    line = command("run", "demo", "--name", name, settings={"train.steps": 20})
    ours = timed(partial(run, line, env={"KGEFLOW_HOME": str(folder / "home")}))
    return ours, timed(partial(run, [sys.executable, script], env=theirs))


def main() -> int:
    parser = ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=3)
    rounds = parser.parse_args().rounds
    times: dict[str, list[tuple[float, float]]] = {"new": [], "existing": []}
    for _ in range(rounds):
        with TemporaryDirectory() as scratch:
            os.chdir(scratch)
            for stores, own in times.items():
                own.append(time_both(Path(scratch), name=stores))
            os.chdir("/")
    ratios = {stores: [ours / bare for ours, bare in own] for stores, own in times.items()}
    rows = [
        [
            stores,
            *(f"{median(s):.1f}" for s in zip(*own, strict=True)),
            median_and_range(ratios[stores]),
        ]
        for stores, own in times.items()
    ]
    print_table(["stores", "`kgeflow run`, s", "the bare flow, s", "ratio"], rows)
    return 0 if max(map(median, ratios.values())) <= MAX_RATIO else 1


if __name__ == "__main__":
    sys.exit(main())
