"""What the recipes and the models' defaults reach, and their cost beside DGL-KE's.

    KGEFLOW_DATA=graphs python benchmarks/quality.py [PATTERN ...]

A pattern such as 'fast-*' chooses cases by name. The exit status is 1 if one misses its target.
docs/benchmarks.md has the method.
"""

import sys
import time
from argparse import ArgumentParser
from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path
from tempfile import TemporaryDirectory

from kgeflow.models.definitions import MODELS
from kgeflow.settings.recipes import find_recipe

import dglke
from harness import CORES, graph, kgeflow, note, print_table

TWO_CORES = CORES[:2]

# By graph: the MRR of `fast-`, its time in T, and the MRR of `best-`.
TARGETS = {
    "fb15k": (0.757, 1 / 4, 0.83),
    "fb15k-237": (0.337, 1 / 4, 0.36),
    "wn18rr": (0.46, 1 / 4, 0.48),
    "codex-s": (0.44, 1 / 8, 0.465),
}
# On FB15k-237, from the README of uma-pi1/kge. Its TransE may have either norm.
# The default's own target is above the one that its ComplEx would give.
LIBKGE = {
    "DistMult": 0.343,
    "RESCAL": 0.356,
    "TransE_l1": 0.313,
    "TransE_l2": 0.313,
    "RotatE": 0.333,
}
RUN_FROM_DGLKE = ("transe_l1", "transe_l2", "distmult", "complex", "rotate")


@dataclass(frozen=True)
class Case:
    name: str
    graph: str
    options: tuple[str, ...]
    least_mrr: float
    most_time: float | None  # in T


def cases() -> Iterator[Case]:
    for name, (fast, fast_time, best) in TARGETS.items():
        yield Case(f"default-{name}", name, (), fast - 0.01, 1)
        yield Case(f"fast-{name}", name, (f"--recipe=fast-{name}",), fast, fast_time)
        yield Case(f"best-{name}", name, (f"--recipe=best-{name}",), best, 8)
    for model in [name for name in MODELS if name != find_recipe("default").model]:
        least = LIBKGE[model] - 0.03 if model in LIBKGE else 0.27
        yield Case(f"model-{model}", "fb15k-237", (f"--set=model.name={model}",), least, 2)
    for recipe in (find_recipe(f"dglke-fb15k-{model}") for model in RUN_FROM_DGLKE):
        least = (recipe.published_mrr or 0) - 0.015
        yield Case(recipe.name, recipe.graph, (f"--recipe={recipe.name}",), least, None)


def measure(case: Case, unit: float, scratch: Path) -> tuple[list[str], bool]:
    dataset, model = scratch / case.graph, scratch / case.name
    kgeflow("ingest", graph(case.graph), "--out", dataset)
    short = [*case.options, "--set=train.steps=2"]  # fills the kernel cache
    kgeflow("train", dataset, "--out", model, *short)
    started = time.perf_counter()
    kgeflow("train", dataset, "--out", model, *case.options, cores=TWO_CORES)
    seconds = time.perf_counter() - started
    valid, test = (kgeflow("evaluate", model, dataset, "--split", s) for s in ("valid", "test"))

    met = test["mrr"] >= case.least_mrr and (not case.most_time or seconds <= case.most_time * unit)
    within = f" in {case.most_time:g} T" if case.most_time else ""
    row = [
        case.name,
        f"{valid['mrr']:.3f}",
        f"**{test['mrr']:.3f}**",
        *(f"{test[key]:.3f}" for key in ("hits_at_1", "hits_at_10")),
        f"{seconds:.0f}",
        f"{seconds / unit:.2f}",
        f"{case.least_mrr:.3f}{within}{'' if met else ', missed'}",
    ]
    note(" | ".join(row))
    return row, met


def main() -> int:
    parser = ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("patterns", nargs="*", default=["*"], metavar="PATTERN")
    parser.add_argument("--dglke", type=Path, default=dglke.DEFAULT_PREFIX, help="its environment")
    arguments = parser.parse_args()
    chosen = [case for p in arguments.patterns for case in cases() if fnmatch(case.name, p)]
    if not chosen:
        sys.exit(f"No case has such a name. They are {', '.join(case.name for case in cases())}.")
    dglke.install(arguments.dglke.resolve())
    with TemporaryDirectory() as scratch:
        peer = dglke.DglKe(arguments.dglke.resolve(), Path(scratch, "dglke"), TWO_CORES)
        peer.copy_graph(graph("fb15k"))
        unit = peer.unit_of_time()
        note(f"T is {unit:.0f} s")
        results = [measure(case, unit, Path(scratch)) for case in chosen]
    header = [
        "",
        "valid",
        "test MRR",
        "Hits@1",
        "Hits@10",
        "seconds",
        f"T = {unit:.0f} s",
        "target",
    ]
    print_table(header, [row for row, _ in results])
    return 0 if all(met for _, met in results) else 1


if __name__ == "__main__":
    sys.exit(main())
