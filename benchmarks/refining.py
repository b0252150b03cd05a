"""Measures the second stage on public graphs: its accuracy, its probabilities and its speed.

    KGEFLOW_DATA=graphs python benchmarks/refining.py [GRAPH ...] [--keep FOLDER] [--ablate]

Each graph's model is trained with no settings, unless `--keep` has it from an earlier run. With
`--ablate`, the trees are fitted again without each family of features, and judged on validation
triples. With `--false`, it measures the first graph's plausibility. The exit
status is 1 if a figure misses its target.
"""

import shutil
import sys
from argparse import ArgumentParser
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import mlflow.pyfunc
import numpy as np
import pandas as pd

from kgeflow import load_model
from kgeflow.arrays import TRIPLE_COLUMNS
from kgeflow.data.dataset import Dataset
from kgeflow.models.folder import StoredModel
from kgeflow.refining.calibration import calibration_error, reliability
from kgeflow.refining.fitting import StageFitter
from kgeflow.tasks.registry.packaging import package

from harness import graph, kgeflow, note, print_table, timed

LEAST_MRRS = {"fb15k-237": 0.40, "wn18rr": 0.55, "codex-s": 0.47, "kg20c": 0.285}
MAX_SECONDS = 120
MAX_CALIBRATION_ERROR = 0.05
MAX_MILLISECONDS = 50
LEAST_QUERIES_PER_SECOND = 500
SAMPLED_QUERIES = 2000
FAMILIES = ("paths/", "paths/1/", "peers/", "degrees/", "likeness/")
LEAST_ACCURACY = 0.85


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
    """The milliseconds of a registered model's query, and `recommend`'s queries a second."""
    with TemporaryDirectory(dir=scratch) as folder:
        package(model, Path(folder, "registered"), known_triples=True)
        registered = mlflow.pyfunc.load_model(f"{folder}/registered")
        queries = labelled(dataset, "test").sample(30, random_state=0)[["head", "relation"]]
        ask = partial(registered.predict, params={"task": "complete"})
        seconds = [timed(partial(ask, queries[row : row + 1])) for row in range(len(queries))]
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


def classify(plain: Path, dataset: Path, false: list[Path]) -> float:
    """The share of the test triples, and of as many false ones, that `plausibility` gets right."""
    model = plain.with_name("classifier")
    kgeflow("refine", plain, dataset, "--out", model, "--false", false[0])
    true = labelled(Dataset.open(dataset), "test")
    are_right = list(load_model(model).score(true)["plausibility"] > 0.5)
    are_right += [row["plausibility"] <= 0.5 for row in kgeflow("score", model, false[1])]
    return float(np.mean(are_right))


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
    parser.add_argument("--false", nargs=2, type=Path, help="files of false triples: valid, test")
    arguments = parser.parse_args()
    with TemporaryDirectory() as scratch:
        folder = arguments.keep or Path(scratch)
        inputs = [(name, folder / f"{name}-default", folder / name) for name in arguments.graphs]
        for name, plain, dataset in inputs:
            kgeflow("ingest", graph(name), "--out", dataset)
            kgeflow("train", dataset, "--out", plain)
        if arguments.false:
            accuracy = classify(*inputs[0][1:], arguments.false)
            print(f"accuracy: {accuracy:.3f}")
            return 0 if accuracy >= LEAST_ACCURACY else 1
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
