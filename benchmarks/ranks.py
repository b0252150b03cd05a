"""Compares two ranks under torchrun, on a host and a core each, with one worker on one core.

    KGEFLOW_DATA=graphs python benchmarks/ranks.py [quality speed memory]

The hosts are network namespaces on this machine. The exit status is 1 if a check fails.
"""

import sys
from argparse import ArgumentParser
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory, mkdtemp
from typing import Any, NamedTuple

from kgeflow.models.folder import MODEL

from gauges import peak, watch
from harness import CORES, Settings, command, graph, kgeflow, median_and_range, note, print_table
from hosts import Hosts
from size import generate

MAX_MRR_LOSS = 0.01
MIN_SPEEDUP = 1.7
MAX_MEMORY_RATIO = 0.65  # of each host's memory to the one worker's
WITHOUT_VALIDATION = {"train.steps": 800, "train.validate_every": 0}
LARGE_GRAPH = (3_000_000, 3_000_000)  # triples, and the entities that they are drawn from


class Run(NamedTuple):
    """What one training printed and used."""

    report: dict[str, Any]
    memory: int  # on the host that needed most, torchrun included


class Row(NamedTuple):
    """One line of the table."""

    what: str
    alone: str
    together: str
    result: str
    passed: bool | None = None  # None if it is not checked


def train(dataset: Path, settings: Settings, ranks: int, every: float = 1) -> Run:
    """Train with a core and a host for each rank, reading the memory `every` so many seconds."""
    folder = Path(mkdtemp(dir=dataset.parent))
    line = command("train", dataset, "--out", folder / "model", "--json", settings=settings)
    with Hosts(ranks) as hosts, ThreadPoolExecutor(ranks) as pool:

        def run_on(index: int) -> Run:
            host_line = (
                hosts.torchrun(index, line) if ranks > 1 else [*line, "--set=train.workers=1"]
            )
            report, readings = watch(
                ["taskset", "-c", str(CORES[index]), *host_line], folder, every
            )
            return Run(report, peak(readings).memory)

        runs = list(pool.map(run_on, range(ranks)))
    return Run(runs[0].report, max(run.memory for run in runs))


def quality(dataset: Path, _: int) -> Iterator[Row]:
    models = [train(dataset, {}, ranks, every=5).report["path"] for ranks in (1, 2)]
    alone, together = (kgeflow("evaluate", model, dataset)["mrr"] for model in models)
    gap = together - alone
    yield Row("test MRR", f"{alone:.4f}", f"{together:.4f}", f"{gap:+.4f}", gap >= -MAX_MRR_LOSS)


def speed(dataset: Path, rounds: int) -> Iterator[Row]:
    """Compare triples per second. Ranks derive a larger chunk, so one worker also gets theirs."""
    rates: dict[str, list[float]] = {"default": [], "ranks": [], "same": []}
    for _ in range(rounds):
        reports = [train(dataset, WITHOUT_VALIDATION, ranks, every=5).report for ranks in (1, 2)]
        chunk = MODEL.read_manifest(Path(reports[1]["path"]))["negatives"]["chunk"]
        reports.append(
            train(dataset, WITHOUT_VALIDATION | {"negatives.chunk": chunk}, 1, every=5).report
        )
        note(f"two ranks' seconds: {reports[1]['phase_seconds']}")
        for side, report in zip(rates.values(), reports, strict=True):
            side.append(report["triples_per_second"])
    for what, side in {"triples per second": "default", "both at the ranks' chunk": "same"}.items():
        ratios = [ours / alone for ours, alone in zip(rates["ranks"], rates[side], strict=True)]
        medians = (f"{median(rates[each]):,.0f}" for each in (side, "ranks"))
        passed = median(ratios) >= MIN_SPEEDUP if side == "default" else None
        yield Row(what, *medians, median_and_range(ratios), passed)


def memory(dataset: Path, _: int) -> Iterator[Row]:
    source = generate(dataset.with_name("source"), *LARGE_GRAPH)
    large = dataset.with_name("large")
    note(f"{kgeflow('ingest', source, '--out', large)['entities']:,} entities")
    runs = [train(large, WITHOUT_VALIDATION, ranks) for ranks in (1, 2)]
    share = runs[1].memory / runs[0].memory
    sizes = (f"{run.memory / 1e9:.2f}" for run in runs)
    yield Row("GB on each host", *sizes, f"{share:.0%}", share <= MAX_MEMORY_RATIO)


def main() -> int:
    parts = {part.__name__: part for part in (quality, speed, memory)}
    parser = ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", default=list(parts), metavar="PART")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    with TemporaryDirectory() as scratch:
        dataset = Path(kgeflow("ingest", graph("fb15k-237"), "--out", f"{scratch}/dataset")["path"])
        rows = [row for name in arguments.parts for row in parts[name](dataset, arguments.rounds)]
    print_table(["", "one worker", "two ranks", "", "passed"], rows)
    return 0 if all(row.passed is not False for row in rows) else 1


if __name__ == "__main__":
    sys.exit(main())
