"""Compares `kgeflow extend` with a retraining, for entities that a model has never seen.

    KGEFLOW_DATA=graphs python benchmarks/extending.py [GRAPH ...] [--keep FOLDER] [--split valid]

A twentieth of a graph's entities are withheld with all their triples, and a model is trained on the
rest. It is then extended with their training triples, and ranks their held-out ones. The exit
status is 1 if it reaches less than 0.9 of the MRR of a model that was trained on the whole graph.
"""

import sys
from argparse import ArgumentParser
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from kgeflow.data.dataset import SPLITS, Dataset

from harness import graph, kgeflow, note, print_table
from refining import labelled

GRAPHS = ("codex-s", "kg20c", "fb15k-237")
WITHHELD_SHARE = 0.05
LEAST_RATIO = 0.9


def ingest(splits: dict[str, pd.DataFrame], out: Path) -> Path:
    with TemporaryDirectory() as source:
        for split, triples in splits.items():
            triples.to_csv(Path(source, f"{split}.csv"), index=False)
        kgeflow("ingest", source, "--out", out)
    return out


def measure(name: str, folder: Path, split: str, model: str | None) -> tuple[list[str], bool]:
    whole = folder / name
    kgeflow("ingest", graph(name), "--out", whole)
    dataset = Dataset.open(whole)
    splits = {each: labelled(dataset, each) for each in SPLITS}
    count = round(WITHHELD_SHARE * len(dataset.entities))
    withheld = dataset.entities.at(
        np.random.default_rng(0).permutation(len(dataset.entities))[:count]
    )
    is_new = {
        each: own[["head", "tail"]].isin(withheld).any(axis=1) for each, own in splits.items()
    }
    old = {each: own[~is_new[each]] for each, own in splits.items()}
    new = {each: own[is_new[each]] for each, own in splits.items()}

    settings = ["--set", f"model.name={model}"] if model else []
    stem = f"{name}-{model or 'default'}"
    retrained, before, extended = (folder / f"{stem}{end}" for end in ("", "-before", "-extended"))
    kgeflow("train", whole, "--out", retrained, *settings)
    kgeflow("train", ingest(old, folder / f"{name}-old"), "--out", before, *settings)
    new["train"].to_csv(folder / "new.csv", index=False)
    report = kgeflow("extend", before, folder / "new.csv", "--out", extended)

    def mrrs(asked: pd.DataFrame, models: list[Path]) -> list[float]:
        """A triple that a model cannot rank counts as wrong. All the others stay as a filter."""
        others = pd.concat([splits["valid"], splits["test"]])
        ranked = {"train": splits["train"], "valid": others, "test": asked}
        found = [kgeflow("evaluate", each, ingest(ranked, folder / "asked")) for each in models]
        return [own["mrr"] * own["queries"] / (2 * len(asked)) for own in found]

    of_retraining, of_extension = mrrs(new[split], [retrained, extended])
    ratio = of_extension / of_retraining
    figures = [of_retraining, of_extension, ratio, *mrrs(old[split], [before, extended])]
    row = [name, f"{count:,}", *(f"{each:.3f}" for each in figures), f"{report['seconds']:.1f}"]
    note(" | ".join(row))
    return row, ratio >= LEAST_RATIO


def main() -> int:
    parser = ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("graphs", nargs="*", default=GRAPHS)
    parser.add_argument("--keep", type=Path, help="a folder for the datasets and the models")
    parser.add_argument("--split", default="test", help="valid, to tune the method")
    parser.add_argument("--model", help="its name (default: ComplEx)")
    arguments = parser.parse_args()
    with TemporaryDirectory() as scratch:
        folder = arguments.keep or Path(scratch)
        results = [measure(g, folder, arguments.split, arguments.model) for g in arguments.graphs]
    header = ["graph", "new entities", "retrained", "extended", "ratio"]
    header += ["other queries, before", "after", "seconds"]
    print_table(header, [row for row, _ in results])
    return 0 if all(passed for _, passed in results) else 1


if __name__ == "__main__":
    sys.exit(main())
