"""Measures the time and the memory of `kgeflow refine` on large graphs, beside a short training.

    KGEFLOW_DATA=graphs python benchmarks/refining_size.py [decagon 1M 10M]

The exit status is 1 if refining takes over 4 GB, or ten times the graph over ten times as long.
"""

import sys
from argparse import ArgumentParser
from pathlib import Path
from tempfile import TemporaryDirectory

from gauges import peak, watch
from harness import command, graph, kgeflow, print_table
from size import MAX_MEMORY, generate

GENERATED = {"1M": (10**6, 50_000), "10M": (10**7, 500_000)}  # triples, entities
ONE_EPOCH = {"train.epochs": 1, "train.validate_every": 0, "negatives.count": 256}


def measure(name: str, scratch: Path) -> tuple[float, float, int]:
    """The seconds of one epoch, and the seconds and the bytes of refining."""
    source = generate(scratch / name, *GENERATED[name]) if name in GENERATED else graph(name)
    dataset, model, refined = (scratch / part for part in ("dataset", "model", "refined"))
    kgeflow("ingest", source, "--out", dataset)
    trained = kgeflow("train", dataset, "--out", model, settings=ONE_EPOCH)
    line = command("refine", model, dataset, "--out", refined, "--json")
    report, readings = watch(line, refined, every=0.5)
    return trained["wall_seconds"], report["seconds"], peak(readings).memory


def main() -> int:
    parser = ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("graphs", nargs="*", default=["decagon", *GENERATED])
    results = {}
    for name in parser.parse_args().graphs:
        with TemporaryDirectory() as scratch:
            results[name] = measure(name, Path(scratch))
    rows = [
        [name, f"{epoch:.0f}", f"{seconds:.0f}", f"{memory / 1e9:.1f}"]
        for name, (epoch, seconds, memory) in results.items()
    ]
    print_table(["graph", "one epoch, s", "refining, s", "refining, GB"], rows)
    passed = all(memory <= MAX_MEMORY for *_, memory in results.values())
    if GENERATED.keys() <= results.keys():
        passed &= results["10M"][1] <= 10 * results["1M"][1]
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
