"""What kgeflow reaches with no settings, or only a model's name, and how long it takes.

KGEFLOW_DATA=graphs python benchmarks/quality.py [GRAPH ...] [--models NAME ...]
"""

import time
from argparse import ArgumentParser
from pathlib import Path
from tempfile import TemporaryDirectory

from harness import graph, kgeflow, note, print_table


def measure(name: str, model_name: str | None) -> list[str]:
    settings = {"model.name": model_name} if model_name else {}
    with TemporaryDirectory() as scratch:
        dataset, model = Path(scratch, "dataset"), Path(scratch, "model")
        kgeflow("ingest", graph(name), "--out", dataset)
        started = time.perf_counter()
        kgeflow("train", dataset, "--out", model, settings=settings)
        seconds = time.perf_counter() - started
        test = kgeflow("evaluate", model, dataset)
    metrics = [f"{test[key]:.3f}" for key in ("mrr", "hits_at_1", "hits_at_10")]
    row = [name, model_name or "the default", *metrics, f"{seconds:.0f}"]
    note(" | ".join(row))
    return row


def main() -> None:
    parser = ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("graphs", nargs="*", default=["fb15k-237", "wn18rr", "codex-s", "umls"])
    parser.add_argument("--models", nargs="+", default=[None])
    arguments = parser.parse_args()
    rows = [measure(name, model) for name in arguments.graphs for model in arguments.models]
    print_table(["graph", "model", "test MRR", "Hits@1", "Hits@10", "seconds to train"], rows)


if __name__ == "__main__":
    main()
