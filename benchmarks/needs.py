"""Compares the memory and the disk that `kgeflow plan` predicts with what training uses.

    KGEFLOW_DATA=graphs python benchmarks/needs.py

The exit status is 1 if a prediction is more than a quarter off, or a run is over its limit.
"""

import math
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from gauges import peak, watch
from harness import command, graph, kgeflow, note, print_table

TOLERANCE = 0.25


class Case(NamedTuple):
    """One training. Its options are flags and settings, with spaces between them."""

    title: str
    graph: str
    options: str
    max_memory: float = math.inf


CASES = [
    Case("the default", "fb15k-237", "train.steps=600"),
    Case("8 workers, 1,024 floats", "wn18rr", "model.dim=1024 train.workers=8 train.steps=200"),
    Case("Adam, 2,048 floats", "wn18rr", "model.dim=2048 train.optimizer=adam train.steps=60"),
    Case("RESCAL, 256 floats", "fb15k", "model.name=RESCAL model.dim=256 train.steps=40"),
    Case("the torch back end", "fb15k-237", "train.backend=torch train.steps=100"),
    Case(
        "a batch of 272,115, with 256 negatives each",
        "fb15k-237",
        "train.batch_size=272115 negatives.chunk=1 negatives.count=256 model.dim=64 "
        "train.workers=1 train.steps=1",
    ),
    Case(
        "RotatE at its paper's settings",
        "fb15k",
        "--recipe=rotate-fb15k-rotate train.steps=8 train.validate_every=0",
        max_memory=1.5e9,
    ),
]


def measure(case: Case, scratch: Path) -> tuple[list[str], bool]:
    """Return the case's row of the table, and whether the plan was close enough."""
    dataset = scratch / case.graph
    kgeflow("ingest", graph(case.graph), "--out", dataset)
    options = [word if word.startswith("--") else f"--set={word}" for word in case.options.split()]
    planned = kgeflow("plan", dataset, "--no-timing", *options)
    with TemporaryDirectory(dir=scratch) as out:  # fills the kernel cache
        kgeflow("train", dataset, f"--out={out}/m", *options, "--set=train.steps=1")
    with TemporaryDirectory(dir=scratch) as out:
        line = command("train", dataset, f"--out={out}/m", *options, "--json")
        _, readings = watch(line, Path(out), 0.1)
    used = {"memory_bytes": peak(readings).memory, "disk_bytes": readings[-1].disk}
    errors = {key: planned[key] / used[key] - 1 for key in used}
    passed = used["memory_bytes"] < case.max_memory and max(map(abs, errors.values())) <= TOLERANCE
    row = [f"{case.graph}, {case.title}{'' if passed else ': failed'}"]
    for key in used:
        row += [f"{used[key] / 1e6:,.0f}", f"{errors[key]:+.0%}"]
    note(" | ".join(row))
    return row, passed


def main() -> int:
    with TemporaryDirectory() as scratch:
        results = [measure(case, Path(scratch)) for case in CASES]
    header = ["", "memory, MB", "the plan's error", "disk, MB", "the plan's error"]
    print_table(header, [row for row, _ in results])
    return 0 if all(passed for _, passed in results) else 1


if __name__ == "__main__":
    sys.exit(main())
