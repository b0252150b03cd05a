"""Compares a search of the default space with the `best-` recipe, and with a random search.

    KGEFLOW_DATA=graphs python benchmarks/searching.py [overhead codex-s fb15k-237] [--cost 10]

A search gets `--cost` times the wall time of the recipe. Its winner is trained again, and ranked on
the whole validation split, as the recipe's model is. The exit status is 1 if a check fails.
"""

import os
import sys
from argparse import ArgumentParser
from pathlib import Path
from statistics import mean
from tempfile import TemporaryDirectory

from harness import graph, kgeflow, note, print_table, timed

MAX_MRR_GAP = 0.005
MAX_SECONDS_BEYOND_STEPS = 1
OVERHEAD_TRIALS = 20
# By graph: the strategies, and the seeds of each.
CASES = {"codex-s": (["tpe", "random"], [0, 1, 2]), "fb15k-237": (["tpe"], [0])}


def measure_overhead(scratch: Path) -> bool:
    """Time trials of four steps on CoDEx-S. Each has its four validations, and its MLflow run."""
    space = scratch / "space.toml"
    space.write_text('"train.lr" = {low = 0.01, high = 1.0}')
    options = [
        "--space",
        space,
        "--parallel=1",
        f"--trials={OVERHEAD_TRIALS}",
        "--set=train.steps=4",
    ]
    kgeflow("search", graph("codex-s"), *options, "--trials=1", "--name=compiling")
    each = kgeflow("search", graph("codex-s"), *options)["seconds"] / OVERHEAD_TRIALS
    print(f"\nA trial takes {each:.2f} s beyond its steps.")
    return bool(each < MAX_SECONDS_BEYOND_STEPS)


def compare(name: str, cost: float, scratch: Path) -> bool:
    dataset = scratch / "dataset"
    model = scratch / "model"
    kgeflow("ingest", graph(name), "--out", dataset)

    def train(*options: object) -> tuple[float, float]:
        seconds = timed(lambda: kgeflow("train", dataset, "--out", model, *options))
        return kgeflow("evaluate", model, dataset, "--split=valid")["mrr"], seconds

    train(f"--recipe=best-{name}", "--set=train.steps=2")  # fills the kernel cache
    recipe_mrr, recipe_seconds = train(f"--recipe=best-{name}")
    rows = [[f"best-{name}", "", "", f"{recipe_mrr:.4f}", f"{recipe_seconds:.0f}", "1"]]
    note(" | ".join(rows[-1]))
    strategies, seeds = CASES[name]
    mrrs: dict[str, list[float]] = {strategy: [] for strategy in strategies}
    for seed in seeds:
        for strategy in strategies:
            limit = f"--minutes={cost * recipe_seconds / 60}"
            options = [limit, f"--strategy={strategy}", f"--set=train.seed={seed}"]
            found = kgeflow("search", graph(name), *options)
            mrr, _ = train("--config", found["config_path"])
            mrrs[strategy].append(mrr)
            complete = sum(trial["state"] == "complete" for trial in found["trials"])
            trials = f"{len(found['trials'])} ({complete})"
            seconds = found["seconds"]
            times = [f"{seconds:.0f}", f"{seconds / recipe_seconds:.1f}"]
            rows.append([strategy, str(seed), trials, f"{mrr:.4f}", *times])
            note(" | ".join([*rows[-1], str(found["best"])]))
    print_table(["", "seed", "trials (complete)", "valid MRR", "seconds", "cost"], rows)
    beats_random = "random" not in mrrs or mean(mrrs["tpe"]) > mean(mrrs["random"])
    return beats_random and min(mrrs["tpe"]) >= recipe_mrr - MAX_MRR_GAP


def main() -> int:
    parser = ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", default=["overhead", *CASES], metavar="NAME")
    parser.add_argument("--cost", type=float, default=10)
    arguments = parser.parse_args()
    passed = []
    for name in arguments.names:
        with TemporaryDirectory() as folder:
            scratch = Path(folder)
            os.environ["KGEFLOW_HOME"] = str(scratch / "home")
            is_overhead = name == "overhead"
            passed.append(
                measure_overhead(scratch) if is_overhead else compare(name, arguments.cost, scratch)
            )
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
