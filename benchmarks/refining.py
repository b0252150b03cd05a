"""Measures the second stage on public graphs: its accuracy, its probabilities and its speed.

    KGEFLOW_DATA=graphs python benchmarks/refining.py [GRAPH ...] [--keep FOLDER] [--ablate]

Each graph's model is trained with no settings, unless `--keep` has it from an earlier run. With
`--ablate`, the trees are fitted again without each family of features, and judged on validation
triples. The exit status is 1 if a figure misses its target.
"""

import shutil
import sys
from argparse import ArgumentParser
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from kgeflow import load_model
from kgeflow.arrays import TRIPLE_COLUMNS
from kgeflow.data.dataset import Dataset
from kgeflow.models.folder import StoredModel
from kgeflow.refining.calibration import calibration_error, reliability
from kgeflow.refining.fitting import StageFitter

from harness import graph, kgeflow, note, print_table, timed

LEAST_MRRS = {"fb15k-237": 0.40, "wn18rr": 0.55, "codex-s": 0.47, "kg20c": 0.285}
MAX_SECONDS = 120
MAX_CALIBRATION_ERROR = 0.05
MAX_MILLISECONDS = 50
LEAST_QUERIES_PER_SECOND = 500
SAMPLED_QUERIES = 2000
FAMILIES = ("paths/", "paths/1/", "peers/", "degrees/", "likeness/")


def labelled(dataset: Dataset, split: str) -> pd.DataFrame:
    triples = np.concatenate(list(dataset.stream(split)))
    kinds = (dataset.entities, dataset.relations, dataset.entities)
    return pd.DataFrame(
        {name: own.at(ids) for name, own, ids in zip(TRIPLE_COLUMNS, kinds, triples.T, strict=True)}
    )


def measure_calibration(model: Path, dataset: Dataset) -> float:
    """Take each test query's first answer that is in neither train nor valid. Is it in test?"""
    splits = {split: labelled(dataset, split) for split in ("train", "valid", "test")}
    sets = {split: set(own.itertuples(index=False, name=None)) for split, own in splits.items()}
    both = pd.concat([splits["test"].assign(**{side: None}) for side in ("head", "tail")])
    queries = both.drop_duplicates(ignore_index=True)
    queries = queries.sample(min(len(queries), SAMPLED_QUERIES), random_state=0)
    answers = load_model(model).predict(queries, top=1000, min_probability=1e-4)
    triples = list(answers[list(TRIPLE_COLUMNS)].itertuples(index=False, name=None))
    answers["is_right"] = [triple in sets["test"] for triple in triples]
    is_new = [triple not in sets["train"] and triple not in sets["valid"] for triple in triples]
    firsts = answers[is_new].groupby(level=0).first()
    return calibration_error(reliability(firsts["probability"].values, firsts["is_right"].values))


def measure_speed(model: Path, dataset: Dataset, scratch: Path) -> tuple[float, float]:
    """The milliseconds of one query, and the queries a second of `kgeflow recommend`."""
    loaded = load_model(model)
    queries = labelled(dataset, "test").sample(30, random_state=0).itertuples(index=False)
    seconds = [timed(partial(loaded.predict, head, relation)) for head, relation, _ in queries]
    commonest = dataset.relations[int(dataset.relations.train_degree.argmax())]
    report = kgeflow("recommend", model, "--relation", commonest, "--out", scratch / "t.parquet")
    return 1000 * median(seconds), report["queries"] / report["seconds"]


def measure(name: str, plain: Path, dataset: Path) -> tuple[list[str], bool]:
    model = dataset.with_name(f"{name}-refined")
    shutil.rmtree(model, ignore_errors=True)
    seconds = timed(partial(kgeflow, "refine", plain, dataset, "--out", model))
    metrics = kgeflow("evaluate", model, dataset)
    error = measure_calibration(model, Dataset.open(dataset))
    milliseconds, rate = measure_speed(model, Dataset.open(dataset), dataset.parent)
    passed = metrics["mrr"] >= LEAST_MRRS.get(name, 0) and seconds <= MAX_SECONDS
    passed &= error <= MAX_CALIBRATION_ERROR and milliseconds <= MAX_MILLISECONDS
    passed &= rate >= LEAST_QUERIES_PER_SECOND
    figures = [metrics["embeddings"]["mrr"], metrics["mrr"], metrics["hits_at_10"], error]
    row = [
        *(f"{each:.4f}" for each in figures),
        *(f"{n:.0f}" for n in (seconds, milliseconds, rate)),
    ]
    note(" | ".join([name, *row]))
    return [name, *row], passed


def ablate(name: str, plain: Path, dataset: Path) -> list[str]:
    """The trees' gain in validation MRR with all the features, and then without each family."""
    fitter = StageFitter(StoredModel.open(plain), Dataset.open(dataset), seed=0)
    gains = [fitter.fit(without=prefixes)[1].mrr_gain for prefixes in [(), *zip(FAMILIES)]]
    return [name, *(f"{gain:+.3f}" for gain in gains)]


def main() -> int:
    parser = ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("graphs", nargs="*", default=list(LEAST_MRRS))
    parser.add_argument("--keep", type=Path, help="a folder for the datasets and the models")
    parser.add_argument("--ablate", action="store_true")
    arguments = parser.parse_args()
    with TemporaryDirectory() as scratch:
        folder = arguments.keep or Path(scratch)
        inputs = [(name, folder / f"{name}-default", folder / name) for name in arguments.graphs]
        for name, plain, dataset in inputs:
            kgeflow("ingest", graph(name), "--out", dataset)
            kgeflow("train", dataset, "--out", plain)
        if arguments.ablate:
            header = ["graph", "all features", *(f"without {family}" for family in FAMILIES)]
            print_table(header, [ablate(*each) for each in inputs])
            return 0
        results = [measure(*each) for each in inputs]
    header = ["graph", "embeddings' MRR", "MRR", "Hits@10", "calibration error"]
    header += ["refining, s", "one query, ms", "recommend, queries/s"]
    print_table(header, [row for row, _ in results])
    return 0 if all(passed for _, passed in results) else 1


if __name__ == "__main__":
    sys.exit(main())
