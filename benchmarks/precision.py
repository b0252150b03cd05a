"""What bf16 gains on this processor, by the size of a step's products, and what `auto` takes.

KGEFLOW_DATA=graphs python benchmarks/precision.py
"""

import math
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from harness import CORES, graph, kgeflow, print_table

SHAPES = [(125, 512, 256), (125, 768, 1024), (500, 512, 512), (500, 1024, 1024)]
STEPS, ROUNDS = 100, 3


def measure(dataset: Path, chunk: int, negatives: int, dim: int) -> list[str]:
    settings = {"negatives.chunk": chunk, "negatives.count": negatives, "model.dim": dim}
    settings |= {"train.steps": STEPS, "train.batch_size": 500}
    settings |= {"train.workers": 1, "train.validate_every": 0}

    def rate(precision: str) -> float:
        with TemporaryDirectory(dir=dataset.parent) as out:
            given = settings | {"train.precision": precision}
            report = kgeflow("train", dataset, f"--out={out}/m", settings=given, cores=CORES[:1])
        return float(report["triples_per_second"])

    ratios = sorted(rate("bf16") / rate("fp32") for _ in range(ROUNDS))
    return [
        f"{chunk} × {negatives} × {dim}",
        f"{math.log2(chunk * negatives * dim):.2f}",
        f"**{median(ratios):.2f}** ({ratios[0]:.2f} to {ratios[-1]:.2f})",
        kgeflow("plan", dataset, settings=settings)["settings"]["train"]["precision"],
    ]


def main() -> None:
    with TemporaryDirectory() as scratch:
        dataset = Path(scratch, "dataset")
        kgeflow("ingest", graph("fb15k-237"), "--out", dataset)
        rows = [measure(dataset, *shape) for shape in SHAPES]
    print_table(["chunk × negatives × dim", "its log₂", "bf16 to fp32 (range)", "`auto`"], rows)


if __name__ == "__main__":
    main()
