"""Times the comparison with the champion's graph, beside the ingestion of 10 million triples.

    python benchmarks/check.py

The new graph is the champion's with a twentieth of its training triples replaced. The exit status
is 1 if comparing takes more than a quarter of the time of one ingestion.
"""

import shutil
import sys
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import kgeflow
from kgeflow.data.changes import compare_graphs
from kgeflow.data.dataset import Dataset
from kgeflow.models.folder import StoredModel

from harness import median_and_range, note, print_table, timed
from size import GENERATED, generate

ROUNDS = 3
MAX_RATIO = 0.25


def without_a_twentieth(source: Path, first: int, out: Path) -> Path:
    shutil.copytree(source, out)
    with (source / "train.txt").open() as lines, (out / "train.txt").open("w") as kept:
        kept.writelines(line for number, line in enumerate(lines) if number % 20 != first)
    return out


def measure(source: Path, champion: Path) -> tuple[float, float]:
    with TemporaryDirectory() as scratch:
        dataset = Path(scratch, "dataset")
        ingesting = timed(lambda: kgeflow.ingest(source, dataset))
        comparing = timed(
            lambda: note(compare_graphs(StoredModel.open(champion), Dataset.open(dataset)).summary)
        )
    return ingesting, comparing


def main() -> int:
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        whole = generate(folder / "graph", *GENERATED["10M"])
        old, new = (without_a_twentieth(whole, night, folder / str(night)) for night in range(2))
        dataset = kgeflow.ingest(old, folder / "dataset").path
        settings = {"model.dim": 2, "train.steps": 0, "train.validate_every": 0}
        champion = kgeflow.train(dataset, folder / "champion", settings).path
        rounds = [measure(new, champion) for _ in range(ROUNDS)]

    ratios = [comparing / ingesting for ingesting, comparing in rounds]
    seconds = [f"{median(each):.1f}" for each in zip(*rounds, strict=True)]
    header = ["ingestion, seconds", "comparison, seconds", "ratio (range)"]
    print_table(header, [[*seconds, median_and_range(ratios)]])
    return 0 if median(ratios) <= MAX_RATIO else 1


if __name__ == "__main__":
    sys.exit(main())
