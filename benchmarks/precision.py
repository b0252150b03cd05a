"""Measures what bf16 gains on this processor, by the size of a step's matrix products.

    KGEFLOW_DATA=graphs python benchmarks/precision.py

The last column is the precision that `auto` takes for that size.
"""

import math
from pathlib import Path
from tempfile import TemporaryDirectory

from harness import CORES, graph, kgeflow, median_and_range, print_table

# Each is a chunk, a number of negatives and a dim.
SHAPES = [(125, 512, 256), (125, 768, 1024), (500, 512, 512), (500, 1024, 1024)]
STEPS = 100
ROUNDS = 3


def measure(dataset: Path, chunk: int, negatives: int, dim: int) -> list[str]:
    settings = {"negatives.chunk": chunk, "negatives.count": negatives, "model.dim": dim}
    settings |= {"train.steps": STEPS, "train.batch_size": 500}
    settings |= {"train.workers": 1, "train.validate_every": 0}

    def rate(precision: str) -> float:
        with TemporaryDirectory(dir=dataset.parent) as out:
            overrides = settings | {"train.precision": precision}
            report = kgeflow(
                "train", dataset, f"--out={out}/m", settings=overrides, cores=CORES[:1]
            )
        return float(report["triples_per_second"])

    ratios = [rate("bf16") / rate("fp32") for _ in range(ROUNDS)]
    return [
        f"{chunk} × {negatives} × {dim}",
        f"{math.log2(chunk * negatives * dim):.2f}",
        median_and_range(ratios),
        kgeflow("plan", dataset, "--no-timing", settings=settings)["settings"]["train"][
            "precision"
        ],
    ]


def main() -> None:
    with TemporaryDirectory() as scratch:
        dataset = Path(scratch, "dataset")
        kgeflow("ingest", graph("fb15k-237"), "--out", dataset)
        rows = [measure(dataset, *shape) for shape in SHAPES]
    print_table(["chunk × negatives × dim", "its log₂", "bf16 to fp32 (range)", "`auto`"], rows)


if __name__ == "__main__":
    main()
