"""Times a top-10 search over a million entities, beside the bare matrix product.

    python benchmarks/lookups.py [--entities N] [--dim D]

The tables are random, and are opened once. Each figure is the median of alternating runs, after
one that is not counted. The exit status is 1 if a search costs more than 1.5 times its product.
"""

import sys
from argparse import ArgumentParser
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import kgeflow
from kgeflow.inference.predictor import BatchPredictor, Options
from kgeflow.models.folder import MODEL, StoredModel

from harness import print_table, timed

MAX_RATIO = 1.5
BATCH = 256


def write_tables(folder: Path, entities: int, dim: int) -> None:
    generator = np.random.default_rng(0)
    for table, file, count in (("entity", "entities", entities), ("relation", "relations", 1)):
        np.save(folder / f"{table}.npy", generator.standard_normal((count, dim), np.float32))
        ids = np.arange(count)
        columns = {"id": ids, "label": ids.astype(str), "active": ids >= 0, "train_degree": 1 + ids}
        pq.write_table(pa.table(columns), folder / f"{file}.parquet")


def open_as(folder: Path, name: str, dim: int) -> StoredModel:
    """Open the folder's tables as those of the model `name`."""
    model = {"name": name, "dim": dim, "gamma": 12, "reciprocal": False}
    MODEL.write_manifest(folder, {"model": model})
    return StoredModel.open(folder)


def time_in_turns(*actions: Callable[[], object], repeats: int) -> list[float]:
    """Return each action's median seconds, over rounds that follow one to warm up."""
    rounds = [[timed(action) for action in actions] for _ in range(1 + repeats)]
    return [median(times) for times in zip(*rounds[1:], strict=True)]


def main() -> int:
    parser = ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--entities", type=int, default=10**6)
    parser.add_argument("--dim", type=int, default=256)
    arguments = parser.parse_args()
    rows = []
    ratios = []
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        write_tables(folder, arguments.entities, arguments.dim)
        table = np.load(folder / "entity.npy")
        stored = {name: open_as(folder, name, arguments.dim) for name in ("ComplEx", "TransE_l2")}
        models = {name: kgeflow.Model(each) for name, each in stored.items()}
        queries = [(str(head), "0", None) for head in range(BATCH)]
        batch = partial(BatchPredictor(stored["ComplEx"]).completions, queries, Options())
        cases = {f"`predict`, {n}": (partial(m.predict, "7", "0"), 1) for n, m in models.items()}
        cases["`similar`"] = (partial(models["ComplEx"].similar, "7"), 1)
        cases[f"`predict`, {BATCH} queries"] = (batch, BATCH)
        for name, (search, count) in cases.items():
            out = np.empty((count, len(table)), np.float32)
            product = partial(np.matmul, table[:count], table.T, out=out)
            ours, bare = time_in_turns(search, product, repeats=30 if count == 1 else 5)
            ratios.append(ours / bare)
            rows.append([name, f"{1000 * ours:,.0f}", f"{1000 * bare:,.0f}", f"{ratios[-1]:.2f}"])
    print_table(["top 10", "ms", "the bare product, ms", "ratio"], rows)
    return 0 if max(ratios) <= MAX_RATIO else 1


if __name__ == "__main__":
    sys.exit(main())
