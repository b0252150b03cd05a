"""kgeflow beside DGL-KE at its best, in one run and on the same core.

    KGEFLOW_DATA=graphs python benchmarks/speed.py

Each comparison runs its two sides back to back, in several rounds, and reports the median ratio.
The exit status is 1 if a ratio misses its target. docs/benchmarks.md has the method.
"""

import json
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
from harness import CORES, graph, kgeflow, note, print_table, run

BATCH, NEGATIVES, DIM = 1000, 200, 400
ONE_CORE = CORES[:1]


@dataclass(frozen=True)
class Model:
    name: str
    gamma: float
    lr: float
    steps: int
    dglke_steps: int
    dim: int = DIM
    doubled: bool = False  # DGL-KE's name for complex entities beside real relations

    def settings(self, workers: int) -> dict[str, object]:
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
    title: str
    ours: Callable[[], float]
    peer_name: str
    peer: Callable[[], float]
    target: float


class Bench:
    def __init__(self, scratch: Path, dglke_prefix: Path) -> None:
        self._dataset, self._models = scratch / "dataset", scratch / "models"
        kgeflow("ingest", graph("fb15k-237"), "--out", self._dataset)
        self._dglke = dglke.DglKe(dglke_prefix, scratch / "dglke", ONE_CORE)
        self._dglke.copy_graph(graph("fb15k-237"))

    def comparisons(self) -> list[Comparison]:
        one_worker, two_workers = (partial(self._train, DISTMULT, workers) for workers in (1, 2))
        return [
            self._training(DISTMULT, target=2),
            self._training(TRANSE, target=2),
            self._training(COMPLEX, target=2.5),
            self._training(ROTATE, target=40),
            self._training(TRANSE_L1, target=8),
            self._training(RESCAL, target=3),
            self._training(TRANSR, target=3),
            Comparison(
                "training DistMult, two workers", two_workers, "one worker", one_worker, 1.7
            ),
            Comparison("training DistMult", one_worker, "its matrix products", self._products, 0.5),
            # With the batch sizes at which DGL-KE ranks fastest.
            self._evaluation(DISTMULT, dglke_triples=1600, dglke_batch=32, target=8),
            self._evaluation(ROTATE, dglke_triples=32, dglke_batch=1, target=40),
        ]

    def warm_up(self) -> None:
        """Fill the kernel cache, as any earlier use of kgeflow would have."""
        for model in (DISTMULT, ROTATE):
            self._train(model)
            self._evaluate(model)

    def _training(self, model: Model, target: float) -> Comparison:
        peer = partial(self._dglke.training_rate, model.flags(), model.dglke_steps, BATCH)
        ours = partial(self._train, model)
        return Comparison(f"training {model.name}", ours, "DGL-KE", peer, target)

    def _evaluation(
        self, model: Model, dglke_triples: int, dglke_batch: int, target: float
    ) -> Comparison:
        peer = partial(self._dglke.evaluation_rate, model.flags(), dglke_triples, dglke_batch)
        ours = partial(self._evaluate, model)
        return Comparison(f"filtered evaluation, {model.name}", ours, "DGL-KE", peer, target)

    def _train(self, model: Model, workers: int = 1) -> float:
        out = self._models / model.name
        shutil.rmtree(out, ignore_errors=True)  # or an unchanged run would be skipped
        settings, cores = model.settings(workers), CORES[:workers]
        report = kgeflow("train", self._dataset, "--out", out, settings=settings, cores=cores)
        return float(report["triples_per_second"])

    def _evaluate(self, model: Model) -> float:
        report = kgeflow("evaluate", self._models / model.name, self._dataset, cores=ONE_CORE)
        return float(report["queries"] / report["seconds"])

    def _products(self) -> float:
        script = Path(__file__).with_name("products.py")
        rates = json.loads(run([sys.executable, script, NEGATIVES, NEGATIVES, DIM], ONE_CORE))
        return float(max(rates.values()))


def measure(comparison: Comparison, rounds: int) -> tuple[list[str], bool]:
    pairs = [(comparison.ours(), comparison.peer()) for _ in range(rounds)]
    ratios = [ours / peer for ours, peer in pairs]
    ours, peer = (median(rates) for rates in zip(*pairs, strict=True))
    met = median(ratios) >= comparison.target
    row = [
        comparison.title,
        f"{ours:,.0f}",
        comparison.peer_name,
        f"{peer:,.0f}",
        f"**{median(ratios):.3g}** ({min(ratios):.3g} to {max(ratios):.3g})",
        f"{comparison.target:g}{'' if met else ', missed'}",
    ]
    note(" | ".join(row))
    return row, met


def main() -> int:
    parser = ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", default="", help="the comparisons whose title has this text")
    parser.add_argument("--dglke", type=Path, default=dglke.DEFAULT_PREFIX, help="its environment")
    arguments = parser.parse_args()
    if len(CORES) < 2:
        sys.exit("This benchmark needs two cores.")
    dglke.install(arguments.dglke.resolve())
    with TemporaryDirectory() as scratch:
        bench = Bench(Path(scratch), arguments.dglke.resolve())
        bench.warm_up()
        chosen = [each for each in bench.comparisons() if arguments.only in each.title]
        if not chosen:
            sys.exit(f"No comparison has {arguments.only!r} in its title.")
        results = [measure(comparison, arguments.rounds) for comparison in chosen]
    header = ["", "per second", "against", "per second", "ratio (range)", "target"]
    print_table(header, [row for row, _ in results])
    return 0 if all(met for _, met in results) else 1


if __name__ == "__main__":
    sys.exit(main())
