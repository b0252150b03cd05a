"""Measures the accuracy and the training time of the recipes and of each model's defaults.

    KGEFLOW_DATA=graphs python benchmarks/quality.py [PATTERN ...]

A pattern such as 'fast-*' chooses cases by name. Each time is given in seconds, and as a ratio to
the time of DGL-KE's published FB15k run on the same cores. The exit status is 1 if a case's MRR is
below its minimum, or its ratio above its maximum. docs/benchmarks.md has the method.
"""

import sys
from argparse import ArgumentParser
from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path
from tempfile import TemporaryDirectory

from kgeflow.models.definitions import MODELS
from kgeflow.settings.recipes import find_recipe

import dglke
from harness import TWO_CORES, graph, kgeflow, note, print_table, timed

# By graph: the minimum MRR of `fast-`, its maximum time ratio, and the minimum MRR of `best-`.
LIMITS = {
    "fb15k": (0.757, 1 / 4, 0.83),
    "fb15k-237": (0.337, 1 / 4, 0.36),
    "wn18rr": (0.46, 1 / 4, 0.48),
    "codex-s": (0.44, 1 / 8, 0.465),
}
# On FB15k-237, from the README of uma-pi1/kge. Its TransE may have either norm.
# ComplEx is left out, since the default's own minimum is higher than it would give.
LIBKGE_MRRS = {
    "DistMult": 0.343,
    "RESCAL": 0.356,
    "TransE_l1": 0.313,
    "TransE_l2": 0.313,
    "RotatE": 0.333,
}
PAPER_MRRS = {"QuatE": 0.366, "PairRE": 0.351}
RUN_FROM_DGLKE = ("transe_l1", "transe_l2", "distmult", "complex", "rotate")


@dataclass(frozen=True)
class Case:
    """One training, with the limits that it must keep."""

    name: str
    graph: str
    options: tuple[str, ...]
    min_mrr: float
    max_ratio: float | None  # of its time to DGL-KE's


def cases() -> Iterator[Case]:
    for name, (fast, fast_ratio, best) in LIMITS.items():
        yield Case(f"default-{name}", name, (), fast - 0.01, 1)
        yield Case(f"fast-{name}", name, (f"--recipe=fast-{name}",), fast, fast_ratio)
        yield Case(f"best-{name}", name, (f"--recipe=best-{name}",), best, 8)
    for model in [name for name in MODELS if name != find_recipe("default").model]:
        min_mrr = LIBKGE_MRRS[model] - 0.03 if model in LIBKGE_MRRS else 0.27
        if model in PAPER_MRRS:
            min_mrr = PAPER_MRRS[model] - 0.02
        yield Case(f"model-{model}", "fb15k-237", (f"--set=model.name={model}",), min_mrr, 2)
    for recipe in (find_recipe(f"dglke-fb15k-{model}") for model in RUN_FROM_DGLKE):
        min_mrr = (recipe.published_mrr or 0) - 0.015
        yield Case(recipe.name, recipe.graph, (f"--recipe={recipe.name}",), min_mrr, None)


def measure(case: Case, dglke_seconds: float, scratch: Path) -> tuple[list[str], bool]:
    """Return the case's row of the table, and whether it kept its limits."""
    dataset = scratch / case.graph
    model = scratch / case.name
    kgeflow("ingest", graph(case.graph), "--out", dataset)
    line = ["train", dataset, "--out", model, *case.options]
    kgeflow(*line, "--set=train.steps=2")  # fills the kernel cache
    seconds = timed(lambda: kgeflow(*line, cores=TWO_CORES))
    ratio = seconds / dglke_seconds
    valid, test = (kgeflow("evaluate", model, dataset, "--split", s) for s in ("valid", "test"))

    passed = test["mrr"] >= case.min_mrr and (not case.max_ratio or ratio <= case.max_ratio)
    limits = f"MRR ≥ {case.min_mrr:.3f}"
    if case.max_ratio:
        limits += f", ratio ≤ {case.max_ratio:g}"
    row = [
        case.name,
        f"{valid['mrr']:.3f}",
        f"**{test['mrr']:.3f}**",
        *(f"{test[key]:.3f}" for key in ("hits_at_1", "hits_at_10")),
        f"{seconds:.0f}",
        f"{ratio:.2f}",
        limits if passed else f"{limits}: failed",
    ]
    note(" | ".join(row))
    return row, passed


def main() -> int:
    parser = ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("patterns", nargs="*", default=["*"], metavar="PATTERN")
    dglke.add_prefix_argument(parser)
    arguments = parser.parse_args()
    chosen = [case for p in arguments.patterns for case in cases() if fnmatch(case.name, p)]
    if not chosen:
        sys.exit(f"No case has such a name. They are {', '.join(case.name for case in cases())}.")
    dglke.install(arguments.dglke)
    with TemporaryDirectory() as scratch:
        peer = dglke.DglKe(arguments.dglke, Path(scratch, "dglke"), TWO_CORES)
        peer.copy_graph(graph("fb15k"))
        dglke_seconds = peer.published_run_seconds()
        note(f"DGL-KE's published run takes {dglke_seconds:.0f} s")
        results = [measure(case, dglke_seconds, Path(scratch)) for case in chosen]
    header = ["", "valid MRR", "test MRR", "Hits@1", "Hits@10", "seconds"]
    header += [f"ratio to DGL-KE's {dglke_seconds:.0f} s", "check"]
    print_table(header, [row for row, _ in results])
    return 0 if all(passed for _, passed in results) else 1


if __name__ == "__main__":
    sys.exit(main())
