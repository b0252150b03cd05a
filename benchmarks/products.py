"""Prints how many triples a second the matrix products of a DistMult step allow.

    python benchmarks/products.py CHUNK NEGATIVES DIM

It times the three products on operands that stay in cache, in numpy and in torch, and takes the
faster library.
"""

import sys
import time
from typing import Any

import numpy as np
import torch

REPEATS = 1000


def triples_per_second(library: Any, chunk: int, negatives: int, dim: int) -> float:
    shapes = [(chunk, dim), (negatives, dim), (chunk, negatives), (chunk, dim), (negatives, dim)]
    generator = np.random.default_rng(0)
    queries, candidates, scores, d_queries, d_candidates = (
        library.asarray(generator.standard_normal(shape, np.float32)) for shape in shapes
    )
    started = time.perf_counter()
    for _ in range(REPEATS):
        library.matmul(queries, candidates.T, out=scores)
        library.matmul(scores, candidates, out=d_queries)
        library.matmul(scores.T, queries, out=d_candidates)
    return REPEATS * chunk / (time.perf_counter() - started)


if __name__ == "__main__":
    torch.set_num_threads(1)
    print(max(triples_per_second(library, *map(int, sys.argv[1:])) for library in (np, torch)))
