"""The whole pipeline on large graphs: each stage's time per triple, and its memory.

    KGEFLOW_DATA=graphs python benchmarks/size.py [10M 100M decagon]

It needs 10 GB of memory and 40 GB of disk. The exit status is 1 if a target is missed.
"""

import os
import sqlite3
import sys
from argparse import ArgumentParser
from collections.abc import Iterator
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import csv

from kgeflow.arrays import Ints, blocks
from kgeflow.models.folder import MODEL

from gauges import watch
from harness import command, graph, kgeflow, note, print_table

GENERATED = {"10M": (10**7, 500_000), "100M": (10**8, 5_000_000)}  # triples, entities
RELATIONS, HELD_OUT = 1000, 0.01
SETTINGS = {
    "model.dim": 128,
    "train.epochs": 1,
    "train.batch_size": 1000,
    "negatives.count": 128,
    "negatives.chunk": 250,
}
MOST_GROWTH, MOST_MEMORY = 1.5, 4e9
FULL_RANKING = ("validation", "test")


class Stage(NamedTuple):
    seconds: float
    memory: int  # at its peak, outside the tables


def skewed(generator: np.random.Generator, count: int, among: int) -> Ints:
    """The k-th most frequent has a share that falls as k^(−2/3), and an arbitrary id."""
    ranks = (among * generator.random(count) ** 3).astype(np.int64)
    return ranks * 2_654_435_761 % among


def generate(folder: Path, triples: int, entities: int) -> Path:
    generator, held_out = np.random.default_rng(0), int(HELD_OUT * triples)
    schema = pa.schema([(name, pa.int64()) for name in ("head", "relation", "tail")])
    options = csv.WriteOptions(include_header=False, delimiter="\t")
    folder.mkdir()
    for split, size in {"train": triples, "valid": held_out, "test": held_out}.items():
        with csv.CSVWriter(folder / f"{split}.txt", schema, write_options=options) as writer:
            for rows in blocks(size, 2**22):
                count = rows.stop - rows.start
                columns = [skewed(generator, count, n) for n in (entities, RELATIONS, entities)]
                writer.write_table(pa.table(columns, schema=schema))
    return folder


def task_spans(home: Path) -> Iterator[tuple[str, float, float]]:
    with closing(sqlite3.connect(home / "prefect" / "prefect.db")) as database:
        for name, *ends in database.execute("SELECT name, start_time, end_time FROM task_run"):
            start, end = (datetime.fromisoformat(t).replace(tzinfo=UTC).timestamp() for t in ends)
            yield name.partition("-")[0], start, end


def measure(name: str, scratch: Path) -> tuple[int, dict[str, Stage]]:
    """The training triples, and each stage of one `kgeflow run`."""
    source = generate(scratch / name, *GENERATED[name]) if name in GENERATED else graph(name)
    home = scratch / "home"
    os.environ["KGEFLOW_HOME"] = str(home)
    line = command("run", source, "--json", settings=SETTINGS)
    result, readings = watch(line, home / "models", every=1)
    spans = list(task_spans(home))

    def stage(*tasks: str) -> Stage:
        own = [(start, end) for task, start, end in spans if task in tasks]
        start, end = min(start for start, _ in own), max(end for _, end in own)
        during = [r.memory - r.tables for r in readings if start - 1 <= r.time <= end + 1]
        return Stage(end - start, max(during))

    report = MODEL.read_manifest(Path(result["model_path"]))["report"]
    train, validation = stage("partition", "train"), report["validation_seconds"]
    stages = {
        "ingest": stage("ingest"),
        "partition, load and save": train._replace(
            seconds=train.seconds - report["seconds"] - validation
        ),
        "train": train._replace(seconds=report["seconds"]),
        "validation": train._replace(seconds=validation),
        "test": stage("evaluate", "merge_shards"),
        "publish": stage("publish"),
    }
    note(f"{name}: {result['metrics']['queries']:,} test queries; {stages}")
    return round(report["seconds"] * report["triples_per_second"] / 2), stages


def misses(runs: dict[str, tuple[int, dict[str, Stage]]]) -> Iterator[str]:
    for name, (_, stages) in runs.items():
        yield from (f"{name}: memory in {s}" for s in stages if stages[s].memory > MOST_MEMORY)
        if sum(stages[stage].seconds for stage in FULL_RANKING) > stages["train"].seconds:
            yield f"{name}: ranking took longer than training"
    if runs.keys() >= GENERATED.keys():
        (few, small), (many, large) = (runs[name] for name in GENERATED)
        for stage in [stage for stage in small if stage not in FULL_RANKING]:
            growth = (large[stage].seconds / many) / (small[stage].seconds / few)
            note(f"{stage}: the time per triple grows {growth:.2f} ×")
            if growth > MOST_GROWTH:
                yield f"the time per triple in {stage}"


def main() -> int:
    parser = ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("graphs", nargs="*", default=["decagon", *GENERATED], metavar="GRAPH")
    names, runs = parser.parse_args().graphs, {}
    with TemporaryDirectory() as scratch:  # fills the kernel cache
        kgeflow("ingest", "demo", "--out", f"{scratch}/dataset")
        kgeflow("train", f"{scratch}/dataset", "--out", f"{scratch}/model", settings=SETTINGS)
    for name in names:
        with TemporaryDirectory() as scratch:
            runs[name] = measure(name, Path(scratch))
    columns = [stages for _, stages in runs.values()]
    rows = [
        [stage, *(f"{c[stage].seconds:.0f} s, {c[stage].memory / 1e9:.1f} GB" for c in columns)]
        for stage in columns[0]
    ]
    print_table(["", *runs], rows)
    missed = list(misses(runs))
    for miss in missed:
        print(f"Missed: {miss}")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
