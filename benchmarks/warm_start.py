"""Retraining from a champion against training cold, on a graph that has grown.

    KGEFLOW_DATA=graphs python benchmarks/warm_start.py [--rounds N] [--split valid] [GRAPH]

The champion lacks 5 % of the train split: a relation, whole entities, and triples at random. Every
other setting is the default. Then the same 5 % arrives in N parts, with a retraining for each.
The exit status is 1 if a retraining ends more than 0.005 MRR below the cold run, or if one takes
more than a fifth of its time.
"""

import random
import sys
import time
from argparse import ArgumentParser
from collections import Counter, defaultdict
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np

from kgeflow.data.dataset import SPLITS, Dataset
from kgeflow.models.folder import MODEL
from kgeflow.models.labels import Labels

from harness import graph, kgeflow, note, print_table

Triple = tuple[str, ...]

WITHHELD, BY_ENTITY = 0.05, 0.02  # shares of train
TOLERANCE, TIME_SHARE = 0.005, 0.2


class Trained(NamedTuple):
    dataset: Path
    model: Path
    seconds: float  # of the whole command
    step_seconds: float
    dim: int  # which trials may have doubled


def labelled_splits(source: Path) -> dict[str, list[Triple]]:
    with TemporaryDirectory() as scratch:
        dataset = Dataset.open(kgeflow("ingest", source, "--out", Path(scratch, "dataset"))["path"])
        ids = {split: np.concatenate(list(dataset.stream(split))) for split in SPLITS}
    kinds = (dataset.entities, dataset.relations, dataset.entities)
    return {s: list(zip(*map(Labels.at, kinds, ids[s].T), strict=True)) for s in SPLITS}


def arrivals(train: list[Triple]) -> list[list[Triple]]:
    """The withheld triples, in groups that arrive together."""
    generator, uses = random.Random(0), Counter(relation for _, relation, _ in train)
    middling, _ = uses.most_common()[len(uses) // 2]
    groups = [[triple for triple in train if triple[1] == middling]]
    by_entity, taken = defaultdict(list), set(groups[0])
    for triple in train:
        for entity in {triple[0], triple[2]}:
            by_entity[entity].append(triple)
    singles = [[triple] for triple in generator.sample(train, len(train))]
    entities = [by_entity[e] for e in generator.sample(sorted(by_entity), len(by_entity))]
    for share, candidates in ((BY_ENTITY, entities), (WITHHELD, singles)):
        for group in candidates:
            if len(taken) < share * len(train):
                groups.append([triple for triple in group if triple not in taken])
                taken.update(group)
    return generator.sample(groups, len(groups))


def train(
    folder: Path, splits: dict[str, list[Triple]], absent: set[Triple], parent: Trained | None
) -> Trained:
    """A label whose training triples are all absent is in no split."""
    present = [triple for triple in splits["train"] if triple not in absent]
    unborn = {label for t in absent for label in t} - {label for t in present for label in t}
    (source := folder / "source").mkdir(parents=True)
    for split, triples in (splits | {"train": present}).items():
        lines = ("\t".join(triple) + "\n" for triple in triples if unborn.isdisjoint(triple))
        (source / f"{split}.txt").write_text("".join(lines))
    dataset, model = folder / "dataset", folder / "model"
    kgeflow("ingest", source, "--out", dataset, *(["--previous", parent.dataset] if parent else []))
    started = time.perf_counter()
    report = kgeflow(
        "train", dataset, "--out", model, *(["--warm-start", parent.model] if parent else [])
    )
    note(f"{folder.name}: {len(unborn)} labels absent, {report['steps']:,} steps")
    seconds, dim = time.perf_counter() - started, MODEL.read_manifest(model)["model"]["dim"]
    return Trained(dataset, model, seconds, report["seconds"], dim)


def main() -> int:
    parser = ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("graph", nargs="?", default="fb15k-237")
    parser.add_argument("--rounds", type=int, default=10)
    parser.add_argument("--split", default="test")
    arguments = parser.parse_args()
    splits = labelled_splits(graph(arguments.graph))
    groups = arrivals(splits["train"])

    def absent_after(rounds: int) -> set[Triple]:
        later = groups[len(groups) * rounds // arguments.rounds :]
        return {triple for group in later for triple in group}

    with TemporaryDirectory() as scratch:
        champion = latest = train(Path(scratch, "champion"), splits, absent_after(0), None)
        cold = train(Path(scratch, "cold"), splits, set(), None)
        warm = train(Path(scratch, "warm"), splits, set(), champion)
        runs = {"cold, on all of it": cold, "the champion, untouched": champion, "warm": warm}
        for number in range(1, arguments.rounds + 1):
            latest = train(Path(scratch, str(number)), splits, absent_after(number), latest)
            runs[f"retraining {number} of {arguments.rounds}"] = latest
        found = {
            run.model: kgeflow("evaluate", run.model, cold.dataset, "--split", arguments.split)
            for run in runs.values()
        }

    rows = []
    for name, run in runs.items():
        mrr, ranked, skipped = (found[run.model][k] for k in ("mrr", "queries", "skipped_triples"))
        figures = (f"{mrr * ranked / (ranked + 2 * skipped):.4f}", f"{mrr:.4f}", skipped)
        shares = (run.seconds / cold.seconds, run.step_seconds / cold.step_seconds)
        rows.append([name, run.dim, *figures, f"{run.seconds:.0f}", *(f"{s:.2f}" for s in shares)])
    header = ["MRR", "MRR of those it can rank", "triples it cannot", "s", "of cold", "steps alone"]
    print_table(["", "floats", *header], rows)
    lost = max(found[cold.model]["mrr"] - found[run.model]["mrr"] for run in (warm, latest))
    return 0 if lost <= TOLERANCE and warm.seconds <= TIME_SHARE * cold.seconds else 1


if __name__ == "__main__":
    sys.exit(main())
