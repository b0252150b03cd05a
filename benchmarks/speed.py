"""Measures kgeflow's training and evaluation speed beside DGL-KE's, on the same core.

    KGEFLOW_DATA=graphs python benchmarks/speed.py

Each comparison runs its two sides back to back, in several rounds, and reports the median ratio.
The exit status is 1 if a ratio is below its minimum. docs/benchmarks.md has the method.
"""

import json
import re
import shutil
import sys
from argparse import ArgumentParser
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import dglke
import released
from harness import CORES, command, graph, kgeflow, median_and_range, note, print_table, run

BATCH = 1000
NEGATIVES = 200
DIM = 400
ONE_CORE = CORES[:1]


@dataclass(frozen=True)
class Model:
    """One model's settings, for both sides, and how many steps of it each side is timed on."""

    name: str
    gamma: float
    lr: float
    steps: int
    dglke_steps: int
    dim: int = DIM
    doubled: bool = False  # DGL-KE needs -de: complex entities beside real relations

    def settings(self, workers: int) -> dict[str, object]:
        """Return it as kgeflow's settings."""
        return {
            "model.name": self.name,
            "model.dim": self.dim,
            "model.gamma": self.gamma,
            "model.init": "uniform",
            "model.reciprocal": False,
            "loss.name": "logsigmoid",
            "loss.adversarial_temperature": 1,
            "regularizer.weight": 0,
            "negatives.count": NEGATIVES,
            "negatives.chunk": NEGATIVES,
            "train.batch_size": BATCH,
            "train.optimizer": "row_adagrad",
            "train.lr": self.lr,
            "train.lr_decay_share": 0,
            "train.precision": "fp32",
            "train.steps": self.steps * workers,
            "train.validate_every": 0,
            "train.workers": workers,
            "train.threads": 1,
        }

    def flags(self) -> list[object]:
        """Return it as DGL-KE's flags."""
        width = (
            ("--hidden_dim", self.dim // 2, "-de") if self.doubled else ("--hidden_dim", self.dim)
        )
        return [
            *("--model_name", self.name, *width, "--gamma", self.gamma, "--lr", self.lr),
            *("--batch_size", BATCH, "--neg_sample_size", NEGATIVES, "-adv"),
            *("--regularization_coef", 0),
        ]


DISTMULT = Model("DistMult", gamma=143, lr=0.08, steps=1000, dglke_steps=200)
TRANSE = Model("TransE_l2", gamma=19.9, lr=0.25, steps=1000, dglke_steps=200)
COMPLEX = Model("ComplEx", gamma=143, lr=0.1, steps=1000, dglke_steps=200)
ROTATE = Model("RotatE", gamma=12, lr=0.009, steps=200, dglke_steps=5, doubled=True)
TRANSE_L1 = Model("TransE_l1", gamma=16, lr=0.01, steps=200, dglke_steps=15)
RESCAL = Model("RESCAL", gamma=24, lr=0.03, steps=300, dglke_steps=30, dim=100)
TRANSR = Model("TransR", gamma=8, lr=0.015, steps=100, dglke_steps=5, dim=100)


@dataclass(frozen=True)
class Comparison:
    """Two ways to do one job. Each function runs it, and returns its rate per second."""

    title: str
    ours: Callable[[], float]
    peer_name: str
    peer: Callable[[], float]
    min_ratio: float


class Bench:
    """Runs both sides of the comparisons on FB15k-237."""

    def __init__(self, scratch: Path, dglke_prefix: Path) -> None:
        self._release = released.unpack(released.folder_for())
        self._dataset = scratch / "dataset"
        self._models = scratch / "models"
        kgeflow("ingest", graph("fb15k-237"), "--out", self._dataset)
        self._dglke = dglke.DglKe(dglke_prefix, scratch / "dglke", ONE_CORE)
        self._dglke.copy_graph(graph("fb15k-237"))

    def comparisons(self) -> list[Comparison]:
        one_worker, two_workers = (partial(self._train, DISTMULT, workers) for workers in (1, 2))
        return [
            self._training(DISTMULT, min_ratio=2),
            self._training(TRANSE, min_ratio=2),
            self._training(COMPLEX, min_ratio=2.5),
            self._training(ROTATE, min_ratio=70),
            self._training(TRANSE_L1, min_ratio=16),
            self._training(RESCAL, min_ratio=3),
            self._training(TRANSR, min_ratio=3),
            self._since_release(DISTMULT, min_ratio=1.25),
            self._since_release(COMPLEX, min_ratio=1.25),
            self._since_release(ROTATE, min_ratio=1.4),
            self._since_release(TRANSE_L1, min_ratio=1.25),
            Comparison(
                "training DistMult, two workers", two_workers, "one worker", one_worker, 1.7
            ),
            Comparison("training DistMult", one_worker, "its matrix products", self._products, 0.7),
            # With the batch sizes at which DGL-KE ranks fastest.
            self._evaluation(DISTMULT, dglke_triples=1600, dglke_batch=32, min_ratio=8),
            self._evaluation(ROTATE, dglke_triples=32, dglke_batch=1, min_ratio=40),
        ]

    def warm_up(self) -> None:
        """Fill the kernel cache, as any earlier use of kgeflow would have."""
        for model in (DISTMULT, ROTATE):
            self._train(model)
            self._evaluate(model)

    def _training(self, model: Model, min_ratio: float) -> Comparison:
        peer = partial(self._dglke.training_rate, model.flags(), model.dglke_steps, BATCH)
        ours = partial(self._train, model)
        return Comparison(f"training {model.name}", ours, "DGL-KE", peer, min_ratio)

    def _since_release(self, model: Model, min_ratio: float) -> Comparison:
        ours = partial(self._train, model)
        peer = partial(self._train, model, env=self._release)
        return Comparison(f"training {model.name}", ours, "the release", peer, min_ratio)

    def _evaluation(
        self, model: Model, dglke_triples: int, dglke_batch: int, min_ratio: float
    ) -> Comparison:
        peer = partial(self._dglke.evaluation_rate, model.flags(), dglke_triples, dglke_batch)
        ours = partial(self._evaluate, model)
        return Comparison(f"filtered evaluation, {model.name}", ours, "DGL-KE", peer, min_ratio)

    def _train(self, model: Model, workers: int = 1, env: dict[str, str] | None = None) -> float:
        out = self._models / model.name
        shutil.rmtree(out, ignore_errors=True)  # or an unchanged run would be skipped
        settings = model.settings(workers)
        line = command("train", self._dataset, "--out", out, "--json", settings=settings)
        return float(json.loads(run(line, CORES[:workers], env))["triples_per_second"])

    def _evaluate(self, model: Model) -> float:
        report = kgeflow("evaluate", self._models / model.name, self._dataset, cores=ONE_CORE)
        return float(report["queries"] / report["seconds"])

    def _products(self) -> float:
        script = Path(__file__).with_name("products.py")
        rates = json.loads(run([sys.executable, script, NEGATIVES, NEGATIVES, DIM], ONE_CORE))
        return float(max(rates.values()))


def measure(comparison: Comparison, rounds: int) -> tuple[list[str], bool]:
    """Return the comparison's row of the table, and whether it reached its minimum."""
    pairs = [(comparison.ours(), comparison.peer()) for _ in range(rounds)]
    ratios = [ours / peer for ours, peer in pairs]
    ours, peer = (median(rates) for rates in zip(*pairs, strict=True))
    passed = median(ratios) >= comparison.min_ratio
    row = [
        comparison.title,
        f"{ours:,.0f}",
        comparison.peer_name,
        f"{peer:,.0f}",
        median_and_range(ratios, ".3g"),
        f"{comparison.min_ratio:g}{'' if passed else ': failed'}",
    ]
    note(" | ".join(row))
    return row, passed


def main() -> int:
    parser = ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", default="", help="a regular expression for the titles to run")
    dglke.add_prefix_argument(parser)
    arguments = parser.parse_args()
    if len(CORES) < 2:
        sys.exit("This benchmark needs two cores.")
    dglke.install(arguments.dglke)
    with TemporaryDirectory() as scratch:
        bench = Bench(Path(scratch), arguments.dglke)
        bench.warm_up()
        chosen = [each for each in bench.comparisons() if re.search(arguments.only, each.title)]
        if not chosen:
            sys.exit(f"No comparison has a title that matches {arguments.only!r}.")
        results = [measure(comparison, arguments.rounds) for comparison in chosen]
    header = ["", "per second", "against", "per second", "ratio (range)", "at least"]
    print_table(header, [row for row, _ in results])
    return 0 if all(passed for _, passed in results) else 1


if __name__ == "__main__":
    sys.exit(main())
