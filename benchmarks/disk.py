"""Compares training from disk, in buckets, with training in memory.

    KGEFLOW_DATA=graphs python benchmarks/disk.py [speed quality]

It needs 10 GB of memory and 35 GB of disk. The exit status is 1 if a check fails.
"""

import shutil
import sys
from argparse import ArgumentParser
from pathlib import Path
from tempfile import TemporaryDirectory

from gauges import memory_limit, peak, watch
from harness import command, graph, kgeflow, note, print_table
from size import SETTINGS, generate

TRIPLES = 20_000_000
ENTITIES = 6_000_000
MEMORY_GB = 2
MIN_SPEED_RATIO = 0.6
QUARTER_OF_16 = {"train.buckets": 16, "train.buckets_in_memory": 4}
MAX_MRR_LOSS = 0.01


def compare_speed(scratch: Path) -> bool:
    """Train 6 GB of tables for an epoch, with all the memory, with 2 GB, and warm with 2 GB."""
    dataset = scratch / "dataset"
    source = generate(scratch / "source", TRIPLES, ENTITIES, uses_all=True)
    kgeflow("ingest", source, "--out", dataset)
    settings = SETTINGS | {"index.enabled": False}

    earlier = scratch / "earlier"

    def train(prefix: list[str], *options: object) -> tuple[float, float, float, float]:
        out = scratch / "out"
        line = command("train", dataset, "--out", out / "model", *options, settings=settings)
        report, readings = watch([*prefix, *line, "--json"], out, every=0.5)
        if not earlier.exists():
            (out / "model").rename(earlier)
        shutil.rmtree(out)
        disk = max(reading.disk for reading in readings)
        return report["triples_per_second"], report["wall_seconds"], peak(readings).memory, disk

    runs = {"in memory": train([])}
    with memory_limit(MEMORY_GB * 1e9) as limited:
        within_limit = f"--set=train.memory_gb={MEMORY_GB}"
        runs["on disk"] = train(limited, within_limit)
        runs["on disk, warm"] = train(limited, within_limit, "--warm-start", earlier)
    planned = kgeflow("plan", dataset, settings=settings | {"train.memory_gb": MEMORY_GB})
    buckets = "{buckets_in_memory} of {buckets} buckets".format(**planned["settings"]["train"])
    note(f"The plan has {buckets}, {planned['seconds']:.0f} s and {planned['memory_bytes']:,} B")
    rows = [
        [name, f"{speed:,.0f}", f"{seconds:.0f}", f"{memory / 1e9:.2f}", f"{disk / 1e9:.1f}"]
        for name, (speed, seconds, memory, disk) in runs.items()
    ]
    print_table(["", "triples per second", "seconds in all", "GB of memory", "GB of disk"], rows)
    ratio = runs["on disk"][0] / runs["in memory"][0]
    print(f"\nOn disk, it has {ratio:.2f} of the speed.")
    most = max(runs[name][2] for name in ("on disk", "on disk, warm"))
    return ratio >= MIN_SPEED_RATIO and most <= MEMORY_GB * 1e9


def compare_quality(scratch: Path) -> bool:
    """Train FB15k-237 with the default settings, and with a quarter of 16 buckets in memory."""
    dataset = scratch / "dataset"
    kgeflow("ingest", graph("fb15k-237"), "--out", dataset)
    mrrs = {}
    for name, settings in {"in memory": {}, "4 of 16 buckets": QUARTER_OF_16}.items():
        kgeflow("train", dataset, "--out", scratch / name, settings=settings)
        mrrs[name] = [
            kgeflow("evaluate", scratch / name, dataset, "--split", split)["mrr"]
            for split in ("valid", "test")
        ]
    rows = [[name, *(f"{mrr:.4f}" for mrr in own)] for name, own in mrrs.items()]
    print_table(["", "valid MRR", "test MRR"], rows)
    (_, in_memory), (_, on_disk) = mrrs.values()
    return bool(on_disk >= in_memory - MAX_MRR_LOSS)


def main() -> int:
    comparisons = {"quality": compare_quality, "speed": compare_speed}
    parser = ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", default=list(comparisons), metavar="quality|speed")
    passed = []
    for name in parser.parse_args().names:
        with TemporaryDirectory() as scratch:
            passed.append(comparisons[name](Path(scratch)))
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
