"""Measures how much of a training with no settings goes to its trials, on two large graphs.

    KGEFLOW_DATA=graphs python benchmarks/trials.py

The exit status is 1 if they take over a third of it.
"""

import json
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from kgeflow.models.folder import HISTORY, MODEL

from harness import TWO_CORES, graph, kgeflow, note, print_table
from size import generate

GENERATED = (2_000_000, 500_000)  # triples, and the entities that they are drawn from
MAX_SHARE = 1 / 3


def measure(name: str, source: Path, scratch: Path) -> tuple[list[object], bool]:
    """Return the graph's row of the table, and whether it kept the limit."""
    dataset = scratch / name
    model = scratch / f"{name}.model"
    kgeflow("ingest", source, "--out", dataset)
    report = kgeflow("train", dataset, "--out", model, cores=TWO_CORES)
    whole = report["wall_seconds"]
    # Loading and saving the main fit count as the trials', so this is an upper bound.
    share = 1 - (report["seconds"] + report["validation_seconds"]) / whole
    trials = json.loads((model / HISTORY).read_text())["trials"]
    manifest = MODEL.read_manifest(model)
    row = [
        name,
        len(trials),
        manifest["model"]["dim"],
        f"{manifest['train']['epochs']}, stopped by {report['stopped_by']}",
        f"{report['validation_mrr']:.3f}",
        f"{whole:.0f}",
        f"**{share:.2f}**",
    ]
    note(f"{row} after {trials}")
    return row, share <= MAX_SHARE


def main() -> int:
    with TemporaryDirectory() as folder:
        scratch = Path(folder)
        sources = {"decagon": graph("decagon"), "random": generate(scratch / "source", *GENERATED)}
        results = [measure(name, source, scratch) for name, source in sources.items()]
    header = ["", "trials", "floats", "epochs", "valid MRR", "seconds", "the trials' share"]
    print_table(header, [row for row, _ in results])
    return 0 if all(passed for _, passed in results) else 1


if __name__ == "__main__":
    sys.exit(main())
