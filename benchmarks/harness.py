"""What the benchmarks share: running kgeflow as a user does, on chosen cores, and reporting."""

import json
import os
import platform
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from statistics import median
from typing import Any

Settings = Mapping[str, object]

CORES = sorted(os.sched_getaffinity(0))
TWO_CORES = CORES[:2]
KGEFLOW = [sys.executable, "-P", "-m", "kgeflow.flows.cli"]


def graph(name: str) -> Path:
    """Return the folder of a public graph under KGEFLOW_DATA, or exit."""
    folder = Path(os.environ.get("KGEFLOW_DATA", ""), name).resolve()
    if not folder.is_dir():
        sys.exit(f"Set KGEFLOW_DATA to a folder that holds {name}/ with its three splits.")
    return folder


def run(
    command: Sequence[object], cores: Sequence[int] = CORES, env: Mapping[str, str] | None = None
) -> str:
    """Run a command that is pinned to `cores`, and return its standard output. Exit if it fails."""
    pinned = ["taskset", "--cpu-list", ",".join(map(str, cores)), *map(str, command)]
    done = subprocess.run(pinned, env={**os.environ, **(env or {})}, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{' '.join(pinned)} failed:\n{done.stderr}")
    return done.stdout


def command(*arguments: object, settings: Settings | None = None) -> list[str]:
    """Build a `kgeflow` command line, with a --set for each setting."""
    assignments = [f"--set={key}={value}" for key, value in (settings or {}).items()]
    return [*KGEFLOW, *map(str, arguments), *assignments]


def kgeflow(
    *arguments: object, settings: Settings | None = None, cores: Sequence[int] = CORES
) -> Any:
    """Run a `kgeflow` command, and return the JSON that it prints."""
    return json.loads(run(command(*arguments, "--json", settings=settings), cores))


def timed(action: Callable[[], object]) -> float:
    """Return the wall time of a call, in seconds."""
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


def median_and_range(ratios: Sequence[float], spec: str = ".2f") -> str:
    return f"**{median(ratios):{spec}}** ({min(ratios):{spec}} to {max(ratios):{spec}})"


def note(text: str) -> None:
    """Report progress on standard error, so that standard output has only the results."""
    print(text, file=sys.stderr, flush=True)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a table in Markdown, under a line that names the machine."""
    print(f"\n{describe_machine()}\n")
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(map(str, row)) + " |")


def describe_machine() -> str:
    import numpy as np
    from threadpoolctl import threadpool_info

    lines = Path("/proc/cpuinfo").read_text().splitlines()
    names = (line.partition(": ")[2] for line in lines if line.startswith("model name"))
    blas = (
        f"{library['internal_api']} ({library.get('architecture')} kernels)"
        for library in threadpool_info()
        if library["user_api"] == "blas" and "faiss" not in library["filepath"]
    )
    processor = next(names, platform.machine())
    return f"{processor}, {len(CORES)} cores; numpy {np.__version__} on {next(blas, 'its BLAS')}"
