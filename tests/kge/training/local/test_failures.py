"""Real processes and real signals."""

import re
import shlex
import signal
import sys
import time
from pathlib import Path

import psutil
import pytest

import kgeflow
from kgeflow import KgeflowError, TrainingError

from drill import Drill, Fault
from harness import command
from processes import Running, eventually
from services import with_a_small_file_system
from support import TINY, checkpoints, step_of, tables

pytestmark = pytest.mark.slow

OFTEN = TINY | {"train.checkpoint_seconds": 0.1}
ENDLESS = OFTEN | {"train.steps": 10**9, "train.workers": 2, "train.sync_interval": 0}


@pytest.fixture(scope="module", autouse=True)
def compiled_kernels(demo, tmp_path_factory):
    """So that no worker with seconds to stall has to wait for a busy disk to take its kernels."""
    kgeflow.train(demo, tmp_path_factory.mktemp("compiled") / "model", TINY | {"train.steps": 2})


@pytest.fixture
def model(tmp_path):
    return tmp_path / "out" / "model"


@pytest.fixture
def training(demo, model, tmp_path):
    def start(settings):
        line = command("train", demo, "--out", model, settings=settings)
        return Running(line, tmp_path / "log", until=lambda: checkpoints(model))

    return start


@pytest.fixture
def in_workers(tmp_path, monkeypatch):
    """Runs some code as each worker starts."""

    def install(code):
        (tmp_path / "sitecustomize.py").write_text(code)
        monkeypatch.syspath_prepend(tmp_path)

    return install


def advances(model):
    """Waits for a checkpoint beyond the one that may be under way."""
    for _ in range(2):
        newest = checkpoints(model)[-1:]
        eventually(lambda newest=newest: checkpoints(model)[-1:] != newest)


def test_each_failure_is_named_and_recovered_from_until_they_are_too_many(training, model):
    causes = {
        signal.SIGKILL: "was killed by SIGKILL",
        signal.SIGSTOP: "stalled: it made no progress for 3 s",
        signal.SIGINT: r"raised KeyboardInterrupt\(\)",
        signal.SIGSEGV: "was killed by SIGSEGV",
    }
    with training(ENDLESS | {"train.stall_seconds": 3, "train.recoveries": 3}) as running:
        for count, (sent, cause) in enumerate(causes.items()):
            eventually(lambda count=count: running.output.count("Recovering") == count)
            advances(model)
            victim = running.workers[1]
            victim.send_signal(sent)
            told = rf"Worker 1 \(process {victim.pid}\) {cause}, in phase [a-z]+ after"
            eventually(lambda told=told: re.search(told, running.output))
        assert running.finish() == 1
    assert re.search(r"error: Worker 1 .* SIGSEGV.*train.recoveries is 3", running.output, re.S)
    assert "Traceback" not in running.output
    assert not model.exists()


def test_a_lone_worker_that_dies_halfway_through_an_update_changes_nothing(
    demo, tmp_path, in_workers, caplog
):
    settings = OFTEN | {"train.steps": 300, "train.validate_every": 70}
    undisturbed = kgeflow.train(demo, tmp_path / "undisturbed", settings).path
    in_workers(f"""
import itertools, os
from kgeflow.kernels.twins import FUSED_OPTIMIZERS
calls, adagrad = itertools.count(), FUSED_OPTIMIZERS["adagrad"]
def die_once(*arguments):
    adagrad(*arguments)
    if next(calls) == 400 and not os.path.exists("{tmp_path}/died"):
        os.mkdir("{tmp_path}/died")
        os.abort()
FUSED_OPTIMIZERS["adagrad"] = die_once
""")
    assert tables(kgeflow.train(demo, tmp_path / "model", settings).path) == tables(undisturbed)
    assert "SIGABRT, in phase update after 199 steps" in caplog.text


@pytest.mark.parametrize(
    ("body", "stall_seconds", "told"),
    [
        ("while True: pass", 3, "stalled.*phase validate"),
        ("1 / 0", 120, "ZeroDivision.*phase validate"),
    ],
)
def test_a_fault_that_keeps_coming_fails_the_run_and_keeps_its_work(
    demo, model, in_workers, body, stall_seconds, told
):
    in_workers(f"""
from kgeflow.evaluation.ranking import Ranker
def ranks(*_):
    {body}
Ranker.ranks = ranks
""")
    train = {"steps": 50, "validate_every": 30, "stall_seconds": stall_seconds, "recoveries": 1}
    with pytest.raises(TrainingError, match=f"{told}.*\n.*failure 2"):
        kgeflow.train(demo, model, TINY | {"train": train})
    assert list(map(step_of, checkpoints(model))) == [30]


def test_importing_and_compiling_are_not_a_stall(demo, model, in_workers):
    """Each takes longer than a stall, however quick the machine, and sends no heartbeat."""
    in_workers("""
import time, numba
from numba.extending import overload
from kgeflow.evaluation.ranking import Ranker

def work():
    deadline = time.monotonic() + 4
    while time.monotonic() < deadline:
        pass

def slow_to_compile():
    pass

overload(slow_to_compile)(lambda: work() or (lambda: None))
kernel, ranks = numba.njit(lambda: slow_to_compile()), Ranker.ranks
Ranker.ranks = lambda *arguments: kernel() or ranks(*arguments)
work()
""")
    train = {"steps": 5, "workers": 2, "stall_seconds": 3, "recoveries": 0}
    assert kgeflow.train(demo, model, TINY | {"train": train}).validation_mrr


def test_a_suspended_machine_is_not_a_stall(training, model):
    with training(ENDLESS | {"train.stall_seconds": 2}) as running:
        everyone = [psutil.Process(running.process.pid), *running.workers]
        for process in everyone:
            process.suspend()
        time.sleep(3)
        for process in everyone:
            process.resume()
            time.sleep(0.1)
        advances(model)
        assert running.workers == everyone[1:]


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM], ids=lambda stop: stop.name)
def test_a_stopped_run_leaves_a_checkpoint_and_nothing_else(demo, model, tmp_path, stop):
    line = command(
        "train", demo, "--out", model, settings=ENDLESS | {"train.checkpoint_seconds": 0}
    )
    with Running(line, tmp_path / "log") as running:
        assert not checkpoints(model)
        running.workers[0].suspend()  # which must not hold it up for long
        running.process.send_signal(stop)
        assert running.finish() == 128 + stop
    [checkpoint] = checkpoints(model)
    assert f"can be resumed from step {step_of(checkpoint):,}" in running.output
    assert "Traceback" not in running.output
    assert list(model.parent.iterdir()) == [checkpoint.parent]


def test_sigterm_leaves_a_script_a_checkpoint_too(demo, model, tmp_path):
    settings = ENDLESS | {"train.checkpoint_seconds": 0}
    script = f"import kgeflow; kgeflow.train('{demo}', '{model}', {settings})"
    with Running([sys.executable, "-P", "-c", script], tmp_path / "log") as running:
        running.process.terminate()
        assert running.finish() == 128 + signal.SIGTERM
    assert step_of(checkpoints(model)[0]) > 0


def test_a_folder_is_held_until_its_run_is_killed_and_no_worker_outlives_that(
    demo, training, model
):
    settings = TINY | {"train.steps": 2}
    with training(ENDLESS) as running:
        with pytest.raises(KgeflowError, match=f"written by process {running.process.pid} on"):
            kgeflow.train(demo, model, settings)
        advances(model)
        running.workers[0].suspend()
        running.process.kill()
        assert running.finish() == -signal.SIGKILL
    assert kgeflow.train(demo, model, settings).steps == 2
    assert sorted(path.name for path in model.parent.iterdir()) == ["model", "model.checkpoints"]


@pytest.mark.parametrize("file", ["entity.state.npy", "entity.npy", "model.json"])
def test_a_full_disk_is_explained_and_costs_neither_checkpoint_nor_model(
    demo, model, monkeypatch, file
):
    def open_on_a_full_disk(path, mode="r", *arguments, **options):
        is_full = path.name == file and "w" in mode
        return real_open(Path("/dev/full") if is_full else path, mode, *arguments, **options)

    settings = TINY | {"train.steps": 20, "train.checkpoint_seconds": 1e-6}
    before, real_open = tables(kgeflow.train(demo, model, settings).path), Path.open
    with monkeypatch.context() as patch:
        patch.setattr(Path, "open", open_on_a_full_disk)
        with pytest.raises(KgeflowError, match=r"Cannot write .*No space left.*disk has room"):
            kgeflow.train(demo, model, {"train.steps": 23}, resume=True)
    assert tables(model) == before
    assert kgeflow.train(demo, model, {"train.steps": 23}, resume=True).resumed_from_step >= 20


def test_tables_far_larger_than_dev_shm_are_shared(demo, model):
    wide = {"model.dim": 2**15, "negatives.count": 8, "train.batch_size": 50, "train.steps": 4}
    wide |= {"train.workers": 2, "train.validate_every": 0}
    line = command("train", demo, "--out", model, settings=wide)
    done = with_a_small_file_system("/dev/shm", "64m", shlex.join(line))
    assert done.returncode == 0, done.stderr
    assert (model / "entity.npy").stat().st_size > 64 * 2**20


def test_a_disk_that_really_fills_up_during_a_run(demo, tmp_path):
    (disk := tmp_path / "disk").mkdir()
    train, saved = ("train", demo, "--out", disk / "model"), f"{disk}/model.checkpoints"
    script = f"""{{
        timeout 200 {shlex.join(command(*train, settings=ENDLESS))} &
        for _ in $(seq 2000); do ls -d {saved}/[0-9]* >/dev/null 2>&1 && break; sleep 0.1; done
        while kill -0 $! 2>/dev/null; do cat /dev/zero >> {disk}/filler 2>/dev/null; done
        wait $!; echo "status $?"; rm {disk}/filler
        steps=$(ls {saved} | sed 's/.*-//' | sort -n | tail -1)
        {shlex.join(command(*train))} --resume --set train.steps=$((steps + 1))
    }}"""
    done = with_a_small_file_system(disk, "8m", script)
    assert re.search(r"status 1\n.*Resumed from step [1-9]", done.stdout, re.S), done.stderr
    assert re.search(r"error: Cannot write .*No space left", done.stderr)


@pytest.fixture(scope="module")
def drill(tmp_path_factory):
    return Drill(tmp_path_factory.mktemp("drill"))


@pytest.mark.parametrize(
    "fault",
    [
        Fault("kill", "supervisor", workers=1, in_checkpoint=False, moment=0.7),
        Fault("kill", "supervisor", workers=1, in_checkpoint=True, moment=0.6),
        Fault("exception", "supervisor", workers=2, in_checkpoint=True, moment=0.5),
        Fault("exception", "worker", workers=1, in_checkpoint=False, moment=0.7),
        Fault("stop", "worker", workers=2, in_checkpoint=False, moment=0.1),
    ],
    ids=lambda fault: "-".join(map(str, fault)),
)
def test_a_few_faults_of_the_drill(drill, fault):
    assert drill.verdict(fault) is None
