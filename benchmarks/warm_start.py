"""Compares retraining from a champion with training from scratch, on a graph that has grown.

    KGEFLOW_DATA=graphs python benchmarks/warm_start.py [--rounds N] [--split valid] [GRAPH]

The champion lacks 5 % of the train split: a relation, whole entities, and triples at random. Every
other setting is the default. Then the same 5 % arrives in N parts, with a retraining for each.
The exit status is 1 if a retraining ends more than 0.005 MRR below the cold run, or more than a
standard error below the champion on the triples that both know, or takes over a fifth of the time.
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
from kgeflow.evaluation.compare import ModelPair
from kgeflow.models.folder import MODEL, StoredModel
from kgeflow.models.labels import Labels

from harness import graph, kgeflow, note, print_table

Triple = tuple[str, ...]

WITHHELD = 0.05  # the share of train that the champion lacks
BY_ENTITY = 0.02  # up to this share, it lacks a whole relation and whole entities
MAX_MRR_LOSS = 0.005
MAX_TIME_RATIO = 0.2


class Trained(NamedTuple):
    """One training's folders and times."""

    dataset: Path
    model: Path
    seconds: float  # of the whole command
    step_seconds: float
    dim: int  # which trials may have doubled


def read_splits(source: Path) -> dict[str, list[Triple]]:
    with TemporaryDirectory() as scratch:
        dataset = Dataset.open(kgeflow("ingest", source, "--out", Path(scratch, "dataset"))["path"])
        ids = {split: np.concatenate(list(dataset.stream(split))) for split in SPLITS}
    kinds = (dataset.entities, dataset.relations, dataset.entities)
    return {s: list(zip(*map(Labels.at, kinds, ids[s].T), strict=True)) for s in SPLITS}


def withheld_groups(train: list[Triple]) -> list[list[Triple]]:
    """Choose the triples that the champion lacks, in groups that arrive together."""
    generator = random.Random(0)
    uses = Counter(relation for _, relation, _ in train)
    middling, _ = uses.most_common()[len(uses) // 2]
    groups = [[triple for triple in train if triple[1] == middling]]
    taken = set(groups[0])
    by_entity = defaultdict(list)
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
    folder: Path, splits: dict[str, list[Triple]], absent: set[Triple], previous: Trained | None
) -> Trained:
    """Train without the absent triples, from the previous model if there is one.

    A label whose training triples are all absent is left out of every split.
    """
    present = [triple for triple in splits["train"] if triple not in absent]
    absent_labels = {label for t in absent for label in t} - {label for t in present for label in t}
    source = folder / "source"
    source.mkdir(parents=True)
    for split, triples in (splits | {"train": present}).items():
        lines = ("\t".join(triple) + "\n" for triple in triples if absent_labels.isdisjoint(triple))
        (source / f"{split}.txt").write_text("".join(lines))
    dataset = folder / "dataset"
    model = folder / "model"
    keep_ids = ["--previous", previous.dataset] if previous else []
    warm_start = ["--warm-start", previous.model] if previous else []
    kgeflow("ingest", source, "--out", dataset, *keep_ids)
    started = time.perf_counter()
    report = kgeflow("train", dataset, "--out", model, *warm_start)
    seconds = time.perf_counter() - started
    note(f"{folder.name}: {len(absent_labels)} labels absent, {report['steps']:,} steps")
    dim = MODEL.read_manifest(model)["model"]["dim"]
    return Trained(dataset, model, seconds, report["seconds"], dim)


def main() -> int:
    parser = ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("graph", nargs="?", default="fb15k-237")
    parser.add_argument("--rounds", type=int, default=10)
    parser.add_argument("--split", default="test")
    arguments = parser.parse_args()
    splits = read_splits(graph(arguments.graph))
    groups = withheld_groups(splits["train"])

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
        reports = {
            run.model: kgeflow("evaluate", run.model, cold.dataset, "--split", arguments.split)
            for run in runs.values()
        }
        whole = Dataset.open(cold.dataset)
        untouched = StoredModel.open(champion.model)
        against_champion = {
            run.model: ModelPair(StoredModel.open(run.model), untouched, whole).compare_on(
                arguments.split
            )
            for run in runs.values()
        }

    rows = []
    for name, run in runs.items():
        report = reports[run.model]
        both = against_champion[run.model]
        mrr, ranked, skipped = (report[key] for key in ("mrr", "queries", "skipped_triples"))
        figures = (
            f"{mrr * ranked / (ranked + 2 * skipped):.4f}",
            skipped,
            f"{both.challenger_mrr:.4f}",
        )
        shares = (run.seconds / cold.seconds, run.step_seconds / cold.step_seconds)
        rows.append([name, run.dim, *figures, f"{run.seconds:.0f}", *(f"{s:.2f}" for s in shares)])
    header = ["", "floats", "MRR", "triples it cannot rank", "MRR on what both know", "seconds"]
    print_table([*header, "ratio to cold", "ratio of the steps alone"], rows)
    lost = max(reports[cold.model]["mrr"] - reports[run.model]["mrr"] for run in (warm, latest))
    retrained = [against_champion[run.model] for run in (warm, latest)]
    is_no_worse = all(both.loss <= both.standard_error for both in retrained)
    is_quick = warm.seconds <= MAX_TIME_RATIO * cold.seconds
    return 0 if lost <= MAX_MRR_LOSS and is_no_worse and is_quick else 1


if __name__ == "__main__":
    sys.exit(main())
