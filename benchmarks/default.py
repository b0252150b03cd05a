"""Compares training with no settings with the released commit's: its time, and its MRR.

    KGEFLOW_DATA=graphs python benchmarks/default.py [GRAPH ...]

The two sides run back to back on the same two cores. The exit status is 1 if a graph loses more
than 0.003 of test MRR, or if one of the five main graphs takes more than half of the time.
"""

import sys
from argparse import ArgumentParser
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import released
from harness import TWO_CORES, command, graph, kgeflow, note, print_table, run, timed

MAIN_GRAPHS = ("codex-s", "kg20c", "fb15k-237", "wn18rr", "fb15k")
OTHER_GRAPHS = ("nations", "umls", "wn18")
MAX_TIME_RATIO = 0.5
MAX_MRR_LOSS = 0.003


class Result(NamedTuple):
    """One side's training of one graph."""

    seconds: float
    validation_mrr: float
    test_mrr: float


def measure(dataset: Path, model: Path, environment: dict[str, str]) -> Result:
    line = command("train", dataset, "--out", model)
    run([*line, "--set=train.steps=2"], env=environment)  # fills the kernel cache
    seconds = timed(lambda: run(line, TWO_CORES, environment))
    splits = ("valid", "test")
    valid, test = (kgeflow("evaluate", model, dataset, "--split", split) for split in splits)
    return Result(seconds, valid["mrr"], test["mrr"])


def compare(name: str, scratch: Path, release: dict[str, str]) -> tuple[list[str], bool]:
    """Return the graph's row of the table, and whether it kept its limits."""
    dataset = scratch / name
    kgeflow("ingest", graph(name), "--out", dataset)
    before = measure(dataset, scratch / f"{name}.before", release)
    now = measure(dataset, scratch / f"{name}.now", {})
    ratio = now.seconds / before.seconds
    is_quick = ratio <= MAX_TIME_RATIO or name not in MAIN_GRAPHS
    passed = is_quick and now.test_mrr >= before.test_mrr - MAX_MRR_LOSS
    row = [
        name,
        f"{before.validation_mrr:.4f}, {now.validation_mrr:.4f}",
        f"{before.test_mrr:.4f}, **{now.test_mrr:.4f}**",
        f"{before.seconds:.0f}, {now.seconds:.0f}",
        f"**{ratio:.2f}**",
        "passed" if passed else "failed",
    ]
    note(" | ".join(row))
    return row, passed


def main() -> int:
    parser = ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("graphs", nargs="*", default=[*MAIN_GRAPHS, *OTHER_GRAPHS], metavar="GRAPH")
    arguments = parser.parse_args()
    release = released.unpack(released.folder_for())
    with TemporaryDirectory() as scratch:
        results = [compare(name, Path(scratch), release) for name in arguments.graphs]
    header = ["released, now", "valid MRR", "test MRR", "seconds", "ratio", "check"]
    print_table(header, [row for row, _ in results])
    return 0 if all(passed for _, passed in results) else 1


if __name__ == "__main__":
    sys.exit(main())
