"""Measures the approximate index's speed and recall, on a trained model of a million entities.

    python benchmarks/index.py [--keep FOLDER]

The exit status is 1 if it is under 15 times as fast as the exact search, or finds under 0.95 of
its top ten.
"""

import sys
from argparse import ArgumentParser
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import kgeflow

from harness import note, print_table, timed

COMMUNITIES = 5000
MEMBERS = 200
RELATIONS = 8
TRIPLES = 10_000_000
OUTSIDE_SHARE = 0.1  # of the tails, which are popular entities of any community
SETTINGS = {
    "model.dim": 256,
    "negatives.count": 128,
    "negatives.chunk": 250,
    "train.batch_size": 1000,
    "train.epochs": 2,
    "train.validate_every": 0,
    "regularizer.weight": 0.01,
    "index.enabled": False,
}
SINGLE_QUERIES = 100
BATCH_QUERIES = 20_000
MIN_SPEED_RATIO = 15
MIN_RECALL = 0.95


def generate() -> pa.Table:
    """A graph with something to learn: most triples lead to popular members of a community."""
    generator = np.random.default_rng(0)
    entities = COMMUNITIES * MEMBERS
    heads = np.arange(TRIPLES) % entities
    relations = generator.integers(RELATIONS, size=TRIPLES)
    popular = generator.random(TRIPLES) ** 2
    tails = heads - heads % MEMBERS + (MEMBERS * popular + 3 * relations).astype(int) % MEMBERS
    is_outside = generator.random(TRIPLES) < OUTSIDE_SHARE
    tails[is_outside] = entities * popular[is_outside] ** 2
    scrambled = generator.permutation(entities)
    return pa.table({"head": scrambled[heads], "relation": relations, "tail": scrambled[tails]})


def train(folder: Path) -> Path:
    if not (folder / "model").exists():
        dataset = kgeflow.ingest(generate(), folder / "dataset").path
        kgeflow.train(dataset, folder / "model", SETTINGS)
        mrr = kgeflow.evaluate(folder / "model", dataset, share=0.05).mrr
        note(f"The model's test MRR is {mrr:.3f}")
    return folder / "model"


def compare_single(model: kgeflow.Model, heads: list[str]) -> tuple[float, float, float]:
    """The seconds of one `predict`, exact and indexed, and the recall. The two take turns."""
    seconds: dict[bool, list[float]] = {True: [], False: []}
    found: dict[bool, set[object]] = {True: set(), False: set()}

    def ask(head: str, relation: str, exact: bool) -> None:
        answers = model.predict(head, relation, exact=exact)
        found[exact].update((head, answer.tail) for answer in answers)

    for number, head in enumerate(heads):
        for exact in seconds:
            relation = str(number % RELATIONS)
            seconds[exact].append(timed(lambda: ask(head, relation, exact)))  # noqa: B023
    recall = len(found[True] & found[False]) / len(found[True])
    return median(seconds[True]), median(seconds[False]), recall


def compare_batch(model: kgeflow.Model, heads: list[str], out: Path) -> tuple[float, float, float]:
    """The same for each query of a `recommend`, without what one of a single query takes."""

    def recommend(entities: list[str], exact: bool) -> float:
        return kgeflow.recommend(model, out, "0", entities=entities, exact=exact).seconds

    seconds, found = {}, {}
    for exact in (True, False):
        fixed = min(recommend(heads[:1], exact) for _ in range(2))
        seconds[exact] = (recommend(heads, exact) - fixed) / len(heads)
        found[exact] = set(
            zip(*pq.read_table(out).select(["head", "tail"]).to_pydict().values(), strict=True)
        )
    return seconds[True], seconds[False], len(found[True] & found[False]) / len(found[True])


def main() -> int:
    parser = ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="keep the model, to run again")
    arguments = parser.parse_args()
    with TemporaryDirectory() as scratch:
        folder = train(arguments.keep or Path(scratch))
        note(str(kgeflow.index(folder)))
        model = kgeflow.load_model(folder)
        heads = list(np.random.default_rng(1).choice(model.entities, BATCH_QUERIES, replace=False))
        results = {
            "predict": compare_single(model, heads[:SINGLE_QUERIES]),
            "recommend": compare_batch(model, heads, Path(scratch, "links.parquet")),
        }
    rows = [
        [
            name,
            f"{1e3 * exact:.2f}",
            f"{1e3 * indexed:.3f}",
            f"{exact / indexed:.1f}",
            f"{recall:.3f}",
        ]
        for name, (exact, indexed, recall) in results.items()
    ]
    print_table(["", "ms for a query, exact", "with the index", "ratio", "recall at ten"], rows)
    passed = all(
        exact >= MIN_SPEED_RATIO * indexed and recall >= MIN_RECALL
        for exact, indexed, recall in results.values()
    )
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
