"""What kgeflow reaches with no settings, and how long it takes.

KGEFLOW_DATA=graphs python benchmarks/quality.py [GRAPH ...]
"""

import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from harness import graph, kgeflow, note, print_table

GRAPHS = ("fb15k-237", "wn18rr", "codex-s", "umls")


def measure(name: str) -> list[str]:
    with TemporaryDirectory() as scratch:
        dataset, model = Path(scratch, "dataset"), Path(scratch, "model")
        kgeflow("ingest", graph(name), "--out", dataset)
        started = time.perf_counter()
        kgeflow("train", dataset, "--out", model)
        seconds = time.perf_counter() - started
        test = kgeflow("evaluate", model, dataset)
    row = [
        name,
        *(f"{test[key]:.3f}" for key in ("mrr", "hits_at_1", "hits_at_10")),
        f"{seconds:.0f}",
    ]
    note(" | ".join(row))
    return row


if __name__ == "__main__":
    rows = [measure(name) for name in sys.argv[1:] or GRAPHS]
    print_table(["graph", "test MRR", "Hits@1", "Hits@10", "seconds to train"], rows)
