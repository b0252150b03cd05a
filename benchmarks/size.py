"""Runs the whole pipeline on large graphs, and measures each stage's time and memory.

    KGEFLOW_DATA=graphs python benchmarks/size.py [10M 100M decagon 200M]

It needs 10 GB of memory and 40 GB of disk, or 60 GB for the graph 200M, which runs only if it is
named. The exit status is 1 if a check fails.
"""

import os
import sqlite3
import sys
from argparse import ArgumentParser
from collections.abc import Iterator
from contextlib import ExitStack, closing
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import csv

from kgeflow.arrays import Ints, blocks
from kgeflow.models.folder import MODEL

from gauges import memory_limit, watch
from harness import command, graph, kgeflow, note, print_table

GENERATED = {"10M": (10**7, 500_000), "100M": (10**8, 5_000_000)}  # triples, entities
RELATIONS = 1000
HELD_OUT = 0.01  # the size of valid, and of test, as a fraction of train's
SETTINGS = {
    "model.dim": 128,
    "train.epochs": 1,
    "train.batch_size": 1000,
    "negatives.count": 128,
    "negatives.chunk": 250,
}
# This graph's tables and triples do not fit in the memory that its run is given.
LARGEST = {"200M": (2 * 10**8, 30_000_000)}
LARGEST_SETTINGS = {"model.dim": 64, "train.optimizer": "row_adagrad", "train.memory_gb": 8}
MAX_GROWTH = 1.5  # of a stage's time per triple, from 10M to 100M
MAX_INGESTION_GROWTH = 1.25
MAX_MEMORY = 4e9
RANKING_STAGES = ("validation", "test")


class Stage(NamedTuple):
    """What one stage used."""

    seconds: float
    memory: int  # at its peak, outside the tables
    total_memory: int  # with them
    disk: int  # all that the run holds, at its peak

    def __str__(self) -> str:
        memory = f"{self.memory / 1e9:.1f} GB ({self.total_memory / 1e9:.1f} with the tables)"
        return f"{self.seconds:.0f} s, {memory}, {self.disk / 1e9:.1f} GB of disk"


def draw_skewed_ids(generator: np.random.Generator, count: int, among: int) -> Ints:
    """Draw ids of which the k-th most frequent has a share that falls as k^(−2/3)."""
    ranks = (among * generator.random(count) ** 3).astype(np.int64)
    return ranks * 2_654_435_761 % among  # so that a frequent id is not a low one


def generate(folder: Path, triples: int, entities: int, uses_all: bool = False) -> Path:
    """Write a random graph's three splits into a new folder.

    With `uses_all`, each entity is the head of a training triple. Otherwise some are in none.
    """
    generator = np.random.default_rng(0)
    held_out = int(HELD_OUT * triples)
    schema = pa.schema([(name, pa.int64()) for name in ("head", "relation", "tail")])
    options = csv.WriteOptions(include_header=False, delimiter="\t")
    folder.mkdir()
    for split, size in {"train": triples, "valid": held_out, "test": held_out}.items():
        with csv.CSVWriter(folder / f"{split}.txt", schema, write_options=options) as writer:
            for rows in blocks(size, 2**22):
                count = rows.stop - rows.start
                columns = [
                    draw_skewed_ids(generator, count, n) for n in (entities, RELATIONS, entities)
                ]
                if uses_all and split == "train":
                    firsts = np.arange(rows.start, min(rows.stop, entities))
                    columns[0][: len(firsts)] = firsts
                writer.write_table(pa.table(columns, schema=schema))
    return folder


def task_spans(home: Path) -> Iterator[tuple[str, float, float]]:
    """Yield the name, the start and the end of each task in the embedded Prefect's database."""
    with closing(sqlite3.connect(home / "prefect" / "prefect.db")) as database:
        for name, *ends in database.execute("SELECT name, start_time, end_time FROM task_run"):
            start, end = (datetime.fromisoformat(t).replace(tzinfo=UTC).timestamp() for t in ends)
            yield name.partition("-")[0], start, end


def measure(name: str, scratch: Path) -> tuple[int, dict[str, Stage]]:
    """Run `kgeflow run` once. Return the number of training triples, and each stage's use."""
    sizes = (GENERATED | LARGEST).get(name)
    source = generate(scratch / name, *sizes, uses_all=name in LARGEST) if sizes else graph(name)
    home = scratch / "home"
    os.environ["KGEFLOW_HOME"] = str(home)
    settings = SETTINGS | {"index.enabled": False}
    with ExitStack() as limits:
        prefix = []
        if name in LARGEST:
            settings |= LARGEST_SETTINGS
            prefix = limits.enter_context(memory_limit(1e9 * settings["train.memory_gb"]))
        line = command("run", source, "--json", settings=settings)
        result, readings = watch([*prefix, *line], home, every=1)
    spans = list(task_spans(home))

    def stage(*tasks: str) -> Stage:
        matching = [(start, end) for task, start, end in spans if task in tasks]
        start = min(start for start, _ in matching)
        end = max(end for _, end in matching)
        during = [r for r in readings if start - 1 <= r.time <= end + 1]
        peaks = np.max([(r.memory - r.tables, r.memory, r.disk) for r in during], axis=0)
        return Stage(end - start, *peaks.tolist())

    report = MODEL.read_manifest(Path(result["model_path"]))["report"]
    train = stage("partition", "train")
    validation = report["validation_seconds"]
    stages = {
        "ingest": stage("ingest"),
        "partition, load and save": train._replace(
            seconds=train.seconds - report["seconds"] - validation
        ),
        "train": train._replace(seconds=report["seconds"]),
        "validation": train._replace(seconds=validation),
        "test": stage("evaluate", "merge_shards"),
        "publish": stage("publish"),
        "gate and report": stage("gate", "report"),
    }
    note(f"{name}: {result['metrics']['queries']:,} test queries; {stages}")
    return round(report["seconds"] * report["triples_per_second"] / 2), stages


def failed_checks(runs: dict[str, tuple[int, dict[str, Stage]]]) -> Iterator[str]:
    for name, (_, stages) in runs.items():
        if name in LARGEST:
            limit = 1e9 * LARGEST_SETTINGS["train.memory_gb"]
            yield from (f"{name}: memory in {s}" for s in stages if stages[s].total_memory > limit)
            continue
        yield from (f"{name}: memory in {s}" for s in stages if stages[s].memory > MAX_MEMORY)
        if sum(stages[stage].seconds for stage in RANKING_STAGES) > stages["train"].seconds:
            yield f"{name}: ranking took longer than training"
    if runs.keys() >= GENERATED.keys():
        (few, small), (many, large) = (runs[name] for name in GENERATED)
        for stage in [stage for stage in small if stage not in RANKING_STAGES]:
            growth = (large[stage].seconds / many) / (small[stage].seconds / few)
            note(f"{stage}: the time per triple grows {growth:.2f} ×")
            if growth > (MAX_INGESTION_GROWTH if stage == "ingest" else MAX_GROWTH):
                yield f"the time per triple in {stage}"


def main() -> int:
    parser = ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("graphs", nargs="*", default=["decagon", *GENERATED], metavar="GRAPH")
    names = parser.parse_args().graphs
    runs = {}
    with TemporaryDirectory() as scratch:  # fills the kernel cache
        kgeflow("ingest", "demo", "--out", f"{scratch}/dataset")
        kgeflow("train", f"{scratch}/dataset", "--out", f"{scratch}/model", settings=SETTINGS)
    for name in names:
        with TemporaryDirectory() as scratch:
            runs[name] = measure(name, Path(scratch))
    columns = [stages for _, stages in runs.values()]
    rows = [[stage, *(column[stage] for column in columns)] for stage in columns[0]]
    print_table(["", *runs], rows)
    failures = list(failed_checks(runs))
    for failure in failures:
        print(f"Failed: {failure}")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
