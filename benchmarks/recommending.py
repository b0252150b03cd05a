"""Times `kgeflow.recommend` for every entity, beside the bare matrix products.

    python benchmarks/recommending.py [--entities N ...] [--dim D]

The tables are random, and each entity has ten known links. kgeflow's time includes opening the
model and writing the table. The products use all cores, in blocks whose results are dropped. Each
figure is the median of alternating runs. The exit status is 1 if a ratio is over 1.5.
"""

import logging
import sys
from argparse import ArgumentParser
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import kgeflow
from kgeflow.arrays import Floats, blocks

from harness import print_table
from lookups import MAX_RATIO, open_as, time_in_turns, write_tables

LINKS_PER_ENTITY = 10
BLOCK = 4096


def write_known(folder: Path, entities: int) -> None:
    heads = np.arange(entities).repeat(LINKS_PER_ENTITY)
    tails = np.random.default_rng(0).integers(entities, size=len(heads))
    columns = {"head": heads, "relation": 0 * heads, "tail": tails, "trained": heads >= 0}
    pq.write_table(pa.table(columns), folder / "known.parquet")


def multiply(table: Floats) -> None:
    out = np.empty((BLOCK, BLOCK), np.float32)
    for rows in blocks(len(table), BLOCK):
        for columns in blocks(len(table), BLOCK):
            left, right = table[rows], table[columns]
            np.matmul(left, right.T, out=out[: len(left), : len(right)])


def main() -> int:
    parser = ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--entities", type=int, nargs="+", default=[15_000, 50_000])
    parser.add_argument("--dim", type=int, default=256)
    arguments = parser.parse_args()
    logging.disable()
    cases = {
        "links, ComplEx": ("ComplEx", {"relation": "0"}),
        "links, TransE_l2": ("TransE_l2", {"relation": "0"}),
        "neighbours": ("ComplEx", {"similar": True}),
    }
    rows = []
    ratios = []
    for entities in arguments.entities:
        with TemporaryDirectory() as scratch:
            folder = Path(scratch)
            write_tables(folder, entities, arguments.dim)
            write_known(folder, entities)
            products = partial(multiply, np.load(folder / "entity.npy"))
            for name, (model, request) in cases.items():
                open_as(folder, model, arguments.dim)
                recommend = partial(kgeflow.recommend, folder, folder / "out.parquet", **request)
                ours, bare = time_in_turns(recommend, products, repeats=3 if entities < 2e4 else 1)
                ratios.append(ours / bare)
                rows.append(
                    [name, f"{entities:,}", f"{ours:.1f}", f"{bare:.1f}", f"{ratios[-1]:.2f}"]
                )
    print_table(["top 10", "entities", "s", "the bare products, s", "ratio"], rows)
    return 0 if max(ratios) <= MAX_RATIO else 1


if __name__ == "__main__":
    sys.exit(main())
