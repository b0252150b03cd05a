"""What the benchmarks share: running kgeflow as a user does, on chosen cores, and reporting."""

import json
import os
import platform
import subprocess
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

Settings = Mapping[str, object]

CORES = sorted(os.sched_getaffinity(0))
KGEFLOW = [sys.executable, "-P", "-m", "kgeflow.flows.cli"]


def graph(name: str) -> Path:
    folder = Path(os.environ.get("KGEFLOW_DATA", ""), name).resolve()
    if not folder.is_dir():
        sys.exit(f"Set KGEFLOW_DATA to a folder that holds {name}/ with its three splits.")
    return folder


def run(
    command: Sequence[object], cores: Sequence[int] = CORES, env: Mapping[str, str] | None = None
) -> str:
    """The standard output of a command that is pinned to `cores`."""
    pinned = ["taskset", "--cpu-list", ",".join(map(str, cores)), *map(str, command)]
    done = subprocess.run(pinned, env={**os.environ, **(env or {})}, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{' '.join(pinned)} failed:\n{done.stderr}")
    return done.stdout


def command(*arguments: object, settings: Settings | None = None) -> list[str]:
    assignments = [f"--set={key}={value}" for key, value in (settings or {}).items()]
    return [*KGEFLOW, *map(str, arguments), *assignments]


def kgeflow(
    *arguments: object, settings: Settings | None = None, cores: Sequence[int] = CORES
) -> Any:
    return json.loads(run(command(*arguments, "--json", settings=settings), cores))


def note(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """In Markdown, under a line that names the machine."""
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
        if library["user_api"] == "blas"
    )
    processor = next(names, platform.machine())
    return f"{processor}, {len(CORES)} cores; numpy {np.__version__} on {next(blas, 'its BLAS')}"
