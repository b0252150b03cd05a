"""Compares the time that `kgeflow plan` predicts with the wall time of `kgeflow train`.

    KGEFLOW_DATA=graphs python benchmarks/durations.py [--keep FOLDER]

The exit status is 1 if an estimate is off by more than a factor of two.
"""

import sys
from argparse import ArgumentParser
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from harness import graph, kgeflow, note, print_table, timed

MAX_FACTOR = 2
CASES = [
    ("umls", {}),
    ("codex-s", {}),
    ("kg20c", {}),
    ("wn18rr", {}),
    ("fb15k-237", {}),
    ("codex-s", {"model.name": "RotatE", "train.epochs": 10}),
]


def main() -> int:
    parser = ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "--keep", type=Path, help="leave the datasets and the models in this folder"
    )
    rows = []
    ratios = []
    with TemporaryDirectory() as scratch:
        folder = parser.parse_args().keep or Path(scratch)
        for name, settings in CASES:
            dataset = kgeflow("ingest", graph(name), "--out", folder / name)["path"]
            model = folder / f"{name}-{settings.get('model.name', 'default')}"
            estimate = kgeflow("plan", dataset, settings=settings)["seconds"]
            seconds = timed(partial(kgeflow, "train", dataset, "--out", model, settings=settings))
            ratios.append(estimate / seconds)
            given = ", ".join(f"`{key}={value}`" for key, value in settings.items()) or "none"
            rows.append([name, given, f"{estimate:.0f}", f"{seconds:.0f}", f"{ratios[-1]:.2f}"])
            note(" | ".join(rows[-1]))
    print_table(["graph", "settings", "estimate, s", "wall time, s", "ratio"], rows)
    return 0 if all(1 / MAX_FACTOR <= ratio <= MAX_FACTOR for ratio in ratios) else 1


if __name__ == "__main__":
    sys.exit(main())
