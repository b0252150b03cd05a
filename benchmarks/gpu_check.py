"""Checks training and evaluation on a GPU, and writes one file of results.

    KGEFLOW_DATA=graphs make gpu-check

It needs no network, and only the engine's dependencies. `--small --device cpu` takes the same
checks through in seconds, without a GPU or a graph. The exit status is 1 if a check fails.
"""

import json
import multiprocessing
import sys
import time
import traceback
from argparse import ArgumentParser
from multiprocessing.connection import Connection
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

import kgeflow
from kgeflow.data.dataset import Dataset
from kgeflow.io.folders import Json

from gpu_checks import CHECKS, FULL, SMALL, Subject
from harness import describe_machine, graph, note

SECONDS_IN_ALL = 450
SECONDS_FOR_EACH = 200  # so that a check that hangs leaves time for the others


def run_check(name: str, subject: Subject, results: Connection) -> None:
    try:
        results.send({"passed": True, "figures": CHECKS[name](subject)})
    except Exception as error:  # torch, Triton and the C compiler each have their own
        results.send({"passed": False, "error": repr(error), "traceback": traceback.format_exc()})


def run_apart(name: str, subject: Subject, seconds: float) -> Json:
    """Run a check in a process of its own, since a failure in CUDA spoils the one that meets it."""
    context = multiprocessing.get_context("fork")  # this process never uses the GPU
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=run_check, args=(name, subject, sender))
    process.start()
    sender.close()
    try:
        if receiver.poll(seconds):
            return receiver.recv()
        return {"passed": False, "error": f"it did not end within {seconds:.0f} s"}
    except EOFError:
        process.join()
        return {"passed": False, "error": f"it crashed with the status {process.exitcode}"}
    finally:
        process.kill()
        process.join()


def main() -> int:
    deadline = time.monotonic() + SECONDS_IN_ALL
    parser = ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("checks", nargs="*", default=list(CHECKS), help=", ".join(CHECKS))
    parser.add_argument("--device", default="cuda:0")
    parser.add_argument("--small", action="store_true")
    parser.add_argument("--out", type=Path, default=Path("gpu-check.json"))
    arguments = parser.parse_args()
    size = SMALL if arguments.small else FULL
    source = size.source if arguments.small else graph(size.source)

    checks: Json = {}
    versions = {"python": sys.version, "torch": torch.__version__, "cuda": torch.version.cuda}
    results = {"machine": describe_machine(), **versions, "graph": size.source, "checks": checks}
    with TemporaryDirectory() as scratch:
        dataset = Dataset.open(kgeflow.ingest(source, Path(scratch, "dataset")).path)
        subject = Subject(arguments.device, dataset, size, Path(scratch))
        for name in arguments.checks:
            started = time.monotonic()
            outcome = run_apart(name, subject, max(0, min(SECONDS_FOR_EACH, deadline - started)))
            checks[name] = outcome | {"seconds": time.monotonic() - started}
            arguments.out.write_text(json.dumps(results, indent=2))
            note(f"{name}: {outcome.get('error', 'passed')}")
    note(f"The results are in {arguments.out}")
    return 0 if all(outcome["passed"] for outcome in checks.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
