"""Measures what an entities file adds: negatives of the right types, and text in the second stage.

    KGEFLOW_DATA=graphs python benchmarks/entities.py negatives GRAPH ENTITIES
    KGEFLOW_DATA=graphs python benchmarks/entities.py text GRAPH ENTITIES

`text` times one `kgeflow run` from the files, with nothing cached but the encoder's download.
"""

import os
from argparse import ArgumentParser
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter

from harness import graph, kgeflow, print_table

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
TYPED_SHARES = (0, 0.5, 0.9)
ROUNDS = 5


def negatives(name: str, entities: Path, scratch: Path) -> None:
    """Validation MRRs without trials, and one worker's speed as a ratio to uniform negatives'."""
    dataset = scratch / "dataset"
    kgeflow("ingest", graph(name), "--entities", entities, "--out", dataset)

    def train(out: str, share: float, *settings: str) -> dict:
        flags = [f"--set={each}" for each in (f"negatives.typed={share}", *settings)]
        return kgeflow("train", dataset, "--out", scratch / out, "--set=train.trials=0", *flags)

    def speed(share: float, seed: int) -> float:
        short = "train.workers=1", "train.steps=400", "train.validate_every=0", f"train.seed={seed}"
        return train("timed", share, *short)["triples_per_second"]

    speeds = [{share: speed(share, seed) for share in TYPED_SHARES} for seed in range(ROUNDS)]
    rows = []
    for share in TYPED_SHARES:
        model = train("model", share)["path"]
        mrrs = [
            kgeflow("evaluate", model, dataset, "--split=valid", *flags)["mrr"]
            for flags in ([], ["--typed"])
        ]
        ratio = median(own[share] / own[0] for own in speeds)
        rows.append([name, f"{share:g}", *(f"{mrr:.4f}" for mrr in mrrs), f"{ratio:.2f}"])
    print_table(["graph", "negatives.typed", "MRR", "typed MRR", "speed"], rows)


def text(name: str, entities: Path, scratch: Path) -> None:
    os.environ["KGEFLOW_HOME"] = str(scratch)
    started = perf_counter()
    result = kgeflow("run", graph(name), "--entities", entities, f"--set=text.encoder={ENCODER}")
    seconds = perf_counter() - started
    metrics = result["metrics"]
    figures = [metrics["embeddings"]["mrr"], metrics["mrr"], metrics["hits_at_10"]]
    times = [result["second_stage"]["seconds"], seconds]
    row = [name, *(f"{each:.3f}" for each in figures), *(f"{each:.0f}" for each in times)]
    print_table(["graph", "embeddings' MRR", "MRR", "Hits@10", "refining, s", "in all, s"], [row])


def main() -> None:
    measures = {"negatives": negatives, "text": text}
    parser = ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("measure", choices=measures)
    parser.add_argument("graph")
    parser.add_argument("entities", type=Path, help="its entities file")
    arguments = parser.parse_args()
    with TemporaryDirectory() as scratch:
        measures[arguments.measure](arguments.graph, arguments.entities, Path(scratch))


if __name__ == "__main__":
    main()
