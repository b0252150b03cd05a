"""Compare the working tree with an earlier commit: the same tables, and the same speed.

    python benchmarks/regression.py tables
    python benchmarks/regression.py speed --rounds 5

A refactoring must pass `tables`. Rounding differs between processors, so both sides run here. The
commit's results are kept in build/, and are computed once. The cases with two ranks need the
right to make a network namespace.
"""

import argparse
import hashlib
import json
import statistics
import sys
import time
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import released
from harness import CORES, KGEFLOW, Settings, command, graph, note, print_table, run

MODELS = "ComplEx DistMult SimplE RESCAL TransE_l1 TransE_l2 TransR RotatE pRotatE".split()  # noqa: SIM905
OPTIMIZERS = ("adagrad", "row_adagrad", "per_use_adagrad", "adam", "dense_adam")
BACKENDS = {
    "numba": {"train.backend": "numba"},
    "torch": {"train.backend": "torch", "train.tables": "device"},
}
SMALL = {
    "model.dim": 16,
    "negatives.count": 24,
    "train.steps": 40,
    "train.validate_every": 15,
    "train.workers": 1,
    "train.seed": 7,
    "train.device": "cpu",
}
OPTIONS: dict[str, Settings] = {
    "host tables": {"train.backend": "torch", "train.tables": "host", "train.staleness": 2},
    "bf16": {"train.precision": "bf16"},
    "drops": {"train.optimizer": "adam", "train.lr_drop_step": 8},
    "known answers": {"negatives.mask_known": True, "loss.subsampling": True},
    "own negatives": {"negatives.chunk": 1, "negatives.from_batch": 5, "loss.name": "hinge"},
    "relation prediction": {"loss.relation_weight": 0.5, "regularizer.over": "rows"},
    "trials": {"train.steps": None, "train.epochs": 2, "train.trials": 3, "model.dim": None},
}
TIMED: dict[str, Settings] = {
    "ComplEx": {"train.steps": 1500, "train.workers": 1},
    "ComplEx, two workers": {"train.steps": 3000, "train.workers": 2},
    "RotatE": {"model.name": "RotatE", "train.steps": 3000, "train.workers": 1},
    "ComplEx, torch": {"train.steps": 400, "train.workers": 1, "train.backend": "torch"},
    "one step": {"train.steps": 1, "train.workers": 1, "train.validate_every": 0},
}


def digest(model: Path) -> dict[str, object]:
    """A hash of a model's tables, with its fingerprint, validation curve and trials.

    The loss curve is left out: its points are taken while the workers run, at no fixed steps.
    """
    content = hashlib.sha256()
    for file in sorted(model.glob("*.npy")):
        content.update(file.read_bytes())
    history = json.loads((model / "history.json").read_text())
    return {
        "tables": content.hexdigest(),
        "fingerprint": json.loads((model / "model.json").read_text())["fingerprint"],
        "validation": history["validation"],
        "trials": history["trials"],
    }


def train_every_case(folder: Path) -> Iterator[tuple[str, Path]]:
    """Train with whichever kgeflow this process imports. Yield each case's name and model."""
    import kgeflow

    dataset = kgeflow.ingest("demo", folder / "dataset").path

    def train(name: str, settings: Settings, **options: object) -> tuple[str, Path]:
        return name, kgeflow.train(dataset, folder / name, SMALL | dict(settings), **options).path

    for model, optimizer, backend in product(MODELS, OPTIMIZERS, BACKENDS):
        settings = {"model.name": model, "train.optimizer": optimizer} | BACKENDS[backend]
        yield train(f"{model} {optimizer} {backend}", settings)
    for name, settings in OPTIONS.items():
        yield train(name, settings)
    for optimizer in OPTIMIZERS:
        settings = {"train.optimizer": optimizer}
        earlier = folder / f"ComplEx {optimizer} numba"
        yield train(f"warm {optimizer}", settings, warm_start=earlier)
        train(f"resumed {optimizer}", settings)
        yield train(f"resumed {optimizer}", settings | {"train.steps": 70}, resume=True)

    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--no-python"]
    warm = ["--warm-start", folder / "ComplEx adam numba"]
    for optimizer, start in {"adagrad": [], "per_use_adagrad": [], "adam": warm}.items():
        out = folder / f"two ranks {optimizer}"
        settings = SMALL | {"train.optimizer": optimizer}
        line = command("train", dataset, "--out", out, *start, settings=settings)
        # torchrun listens on every interface, so it gets a network of its own.
        private = ["unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "-"]
        run([*private, *torchrun, "--local-addr=127.0.0.1", "--nproc-per-node=2", *line])
        yield out.name, out


def record() -> None:
    with TemporaryDirectory() as scratch:
        print(json.dumps({name: digest(model) for name, model in train_every_case(Path(scratch))}))


def compare_tables(folder: Path, environment: dict[str, str]) -> None:
    line = [sys.executable, __file__, "record"]
    recorded = folder / "tables.json"
    if not recorded.exists():
        recorded.write_text(run(line, env=environment))
    before = json.loads(recorded.read_text())
    after = json.loads(run(line))
    changed = [name for name in before if before[name] != after[name]]
    if changed:
        sys.exit(f"{len(changed)} of {len(before)} cases differ: {', '.join(changed)}")
    print(f"All {len(before)} cases have the same tables, validation and fingerprint.")


def time_training(dataset: Path, settings: Settings, env: dict[str, str]) -> tuple[float, float]:
    """The triples per second, and the seconds of the whole command."""
    with TemporaryDirectory() as scratch:
        line = command("train", dataset, "--out", Path(scratch, "m"), "--json", settings=settings)
        started = time.perf_counter()
        report = json.loads(run(line, CORES, env))
        return report["triples_per_second"], time.perf_counter() - started


def compare_speed(environment: dict[str, str], rounds: int) -> None:
    def spread(ratios: list[float]) -> str:
        return f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"

    rows = []
    with TemporaryDirectory() as scratch:
        dataset = Path(scratch, "dataset")
        run([*KGEFLOW, "ingest", graph("fb15k-237"), "--out", dataset])
        for name, settings in TIMED.items():
            note(name)
            for env in (environment, {}):  # fills the kernels' cache
                time_training(dataset, dict(settings) | {"train.steps": 2}, env)
            rates, times = [], []
            for _ in range(rounds):
                rate_before, seconds_before = time_training(dataset, settings, environment)
                rate, seconds = time_training(dataset, settings, {})
                rates.append(rate / rate_before)
                times.append(seconds / seconds_before)
            rows.append((name, spread(rates), spread(times)))
    print_table(["", "triples per second, to the commit's", "wall time, to the commit's"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("what", choices=["tables", "speed", "record"])
    parser.add_argument("--commit", default="HEAD")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    if arguments.what == "record":
        return record()
    commit = run(["git", "-C", released.REPOSITORY, "rev-parse", arguments.commit]).strip()
    folder = released.folder_for(commit)
    environment = released.unpack(folder, commit)
    if arguments.what == "tables":
        return compare_tables(folder, environment)
    return compare_speed(environment, arguments.rounds)


if __name__ == "__main__":
    main()
