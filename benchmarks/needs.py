"""What `kgeflow plan` predicts, beside what training then uses.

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
    title: str
    graph: str
    options: str
    most_memory: float = math.inf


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
        most_memory=1.5e9,
    ),
]


def measure(case: Case, scratch: Path) -> tuple[list[str], bool]:
    dataset = scratch / case.graph
    kgeflow("ingest", graph(case.graph), "--out", dataset)
    options = [word if word.startswith("--") else f"--set={word}" for word in case.options.split()]
    planned = kgeflow("plan", dataset, *options)
    with TemporaryDirectory(dir=scratch) as out:  # fills the kernel cache
        kgeflow("train", dataset, f"--out={out}/m", *options, "--set=train.steps=1")
    with TemporaryDirectory(dir=scratch) as out:
        line = command("train", dataset, f"--out={out}/m", *options, "--json")
        _, readings = watch(line, Path(out), 0.1)
    memory, disk = peak(readings).memory, readings[-1].disk
    pairs = [(planned["memory_bytes"], memory), (planned["disk_bytes"], disk)]
    met = memory < case.most_memory and all(abs(a / b - 1) <= TOLERANCE for a, b in pairs)
    row = [f"{case.graph}, {case.title}{'' if met else ', missed'}"]
    row += [text for a, b in pairs for text in (f"{b / 1e6:,.0f}", f"{a / b - 1:+.0%}")]
    note(" | ".join(row))
    return row, met


def main() -> int:
    with TemporaryDirectory() as scratch:
        results = [measure(case, Path(scratch)) for case in CASES]
    print_table(["", "memory, MB", "the plan", "disk, MB", "the plan"], [row for row, _ in results])
    return 0 if all(met for _, met in results) else 1


if __name__ == "__main__":
    sys.exit(main())
