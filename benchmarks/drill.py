"""Injects faults into real trainings, and counts hangs, orphans and lost runs.

    python benchmarks/drill.py [--faults 100] [--seed 0] [--on-disk]

The exit status is 1 unless all three are zero. docs/benchmarks.md has the method.
"""

import json
import os
import random
import signal
import sys
import time
from argparse import ArgumentParser
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import cycle, islice, product
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from typing import NamedTuple

import psutil

from harness import command, kgeflow, note, print_table

STEPS, STALL_SECONDS, SECONDS_TO_HANG, SECONDS_TO_LINGER = 1500, 2, 120, 10
SETTINGS = {
    "model.dim": 64,
    "negatives.count": 64,
    "train.steps": STEPS,
    "train.validate_every": 200,
    "train.sync_interval": 150,
    "train.checkpoint_seconds": 0.15,
    "train.stall_seconds": STALL_SECONDS,
}
ON_DISK = {"train.buckets": 6, "train.buckets_in_memory": 3}
SIGNALS = {"kill": signal.SIGKILL, "stop": signal.SIGSTOP, "exception": signal.SIGUSR1}
# Python runs this as it starts, so an exception can come between any two lines of kgeflow.
SITECUSTOMIZE = """
import signal
def fail(*_):
    raise RuntimeError("injected")
signal.signal(signal.SIGUSR1, fail)
"""
VERDICTS = ("hang", "orphan", "lost run")


class Fault(NamedTuple):
    kind: str
    victim: str  # "worker" or "supervisor"
    workers: int
    in_checkpoint: bool
    moment: float  # as a share of an undisturbed run


def faults(count: int, seed: int) -> list[Fault]:
    """Each combination in turn."""
    chance = random.Random(seed)
    kinds = product((False, True), (1, 2), SIGNALS, ("worker", "supervisor"))
    return [
        Fault(kind, victim, workers, in_checkpoint, chance.random())
        for in_checkpoint, workers, kind, victim in islice(cycle(kinds), count)
    ]


class Training:
    """One `kgeflow train`, in a session of its own, by which its orphans can be found."""

    def __init__(self, line: list[str], out: Path) -> None:
        self._result = out.with_name("result.json")
        environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(out.parents[1]), *sys.path])}
        with self._result.open("w") as result, out.with_name("log").open("a") as log:
            self.supervisor = psutil.Popen(
                line, env=environment, stdout=result, stderr=log, start_new_session=True
            )

    def until(self, is_time: Callable[[], object]) -> bool:
        """False if the run ends first."""
        deadline = time.monotonic() + SECONDS_TO_HANG
        while self.supervisor.poll() is None and time.monotonic() < deadline:
            if is_time():
                return True
            time.sleep(0.001)
        return False

    def verdict(self) -> str | None:
        """Once it has ended."""
        try:
            self.supervisor.wait(SECONDS_TO_HANG)
            deadline = time.monotonic() + SECONDS_TO_LINGER
            while self._processes() and time.monotonic() < deadline:
                time.sleep(0.05)
            return "orphan" if self._processes() else None
        except psutil.TimeoutExpired:
            return "hang"
        finally:
            for process in self._processes():
                process.kill()

    def report(self) -> dict[str, int] | None:
        return None if self.supervisor.wait() else json.loads(self._result.read_text())

    def _processes(self) -> list[psutil.Process]:
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error, OSError):
                if os.getsid(process.pid) == self.supervisor.pid and process.status() != "zombie":
                    found.append(process)
        return found


class Drill:
    def __init__(self, scratch: Path, is_on_disk: bool = False) -> None:
        self._settings = SETTINGS | (ON_DISK if is_on_disk else {})
        self._scratch, self._dataset = scratch, scratch / "dataset"
        (scratch / "sitecustomize.py").write_text(SITECUSTOMIZE)
        kgeflow("ingest", "demo", "--out", self._dataset)
        for name in ("warm", "undisturbed"):
            started = time.monotonic()
            kgeflow("train", self._dataset, "--out", scratch / name, settings=self._settings)
        self._seconds = time.monotonic() - started

    def verdict(self, fault: Fault) -> str | None:
        """What went wrong, if anything did."""
        out = Path(mkdtemp(dir=self._scratch), "model")
        checkpoints = Path(f"{out}.checkpoints")
        overrides = self._settings | {"train.workers": fault.workers}
        line = command(
            "train", self._dataset, f"--out={out}", "--resume", "--json", settings=overrides
        )
        training = Training(line, out)
        saved = self._inject(fault, training, checkpoints)
        if verdict := training.verdict():
            return verdict
        if saved is None:  # too late, so it does not count
            return self.verdict(fault._replace(moment=fault.moment / 2))

        report = training.report()
        if not report and fault.victim == "supervisor" and fault.kind != "stop":
            training = Training(line, out)
            if verdict := training.verdict():
                return verdict
            report = training.report()
            if report and report["resumed_from_step"] < saved:
                return "lost run"
        is_whole = report and report["steps"] == STEPS and self._is_sound(out, fault.workers)
        return None if is_whole else "lost run"

    def _inject(self, fault: Fault, training: Training, checkpoints: Path) -> int | None:
        """Returns the step of the last checkpoint before the fault, or None if it came too late."""
        moment = time.monotonic() + fault.moment * self._seconds
        conditions: list[Callable[[], object]] = [lambda: time.monotonic() >= moment]
        conditions += [training.supervisor.children] * (fault.victim == "worker")
        conditions += [lambda: any(checkpoints.glob(".*.draft-*"))] * fault.in_checkpoint
        with suppress(psutil.NoSuchProcess, IndexError):
            if all(map(training.until, conditions)):
                victims = (
                    [training.supervisor]
                    if fault.victim == "supervisor"
                    else training.supervisor.children()
                )
                victim = random.Random(fault.moment).choice(victims)
                steps = [int(folder.name.split("-")[2]) for folder in checkpoints.glob("[0-9]*")]
                victim.send_signal(SIGNALS[fault.kind])
                if (fault.kind, fault.victim) == ("stop", "supervisor"):  # as a laptop sleeps
                    time.sleep(1.5 * STALL_SECONDS)
                    victim.resume()
                return max(steps, default=0)
        return None

    def _is_sound(self, model: Path, workers: int) -> bool:
        """One worker must give the undisturbed tables, bit for bit, and two a model as good."""
        undisturbed = self._scratch / "undisturbed"
        if workers == 1:
            files = ("entity.npy", "relation.npy")
            return all((model / f).read_bytes() == (undisturbed / f).read_bytes() for f in files)
        found, expected = (
            json.loads((folder / "model.json").read_text())["report"]["validation_mrr"]
            for folder in (model, undisturbed)
        )
        return bool(found >= expected - 0.03)


def main() -> int:
    parser = ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--faults", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--at-once", type=int, default=2, help="trainings side by side")
    parser.add_argument("--on-disk", action="store_true", help="with the entity table in buckets")
    arguments = parser.parse_args()
    chosen, counts = faults(arguments.faults, arguments.seed), Counter[tuple[str, str | None]]()
    with TemporaryDirectory() as scratch, ThreadPoolExecutor(arguments.at_once) as threads:
        verdicts = threads.map(Drill(Path(scratch), arguments.on_disk).verdict, chosen)
        for fault, verdict in zip(chosen, verdicts, strict=True):
            note(f"{fault}: {verdict or 'survived'}")
            counts[f"{fault.kind} in a {fault.victim}", verdict] += 1
    rows = [
        [
            name,
            sum(counts[name, v] for v in (None, *VERDICTS)),
            *(counts[name, v] for v in VERDICTS),
        ]
        for name in dict.fromkeys(name for name, _ in counts)
    ]
    print_table(["", "faults", *(f"{verdict}s" for verdict in VERDICTS)], rows)
    return 1 if any(verdict for _, verdict in counts) else 0


if __name__ == "__main__":
    sys.exit(main())
