"""`make gpu-check` runs small on the CPU here, so that it still works when a GPU comes."""

import json
import os
import signal
import subprocess
import sys

import pytest

import gpu_check
from support import REPOSITORY


def test_every_check_passes_on_the_cpu(tmp_path):
    out = tmp_path / "results.json"
    options = f"OPTIONS=--small --device cpu --out {out}"
    line = ["make", "gpu-check", f"PYTHON={sys.executable}", options]
    subprocess.run(line, cwd=REPOSITORY, check=True)

    figures = {name: own["figures"] for name, own in json.loads(out.read_text())["checks"].items()}
    assert list(figures) == ["features", "steps", "recovery", "ranks", "default", "speed"]
    assert {"RotatE, host tables", "TransR, device tables"} <= figures["steps"].keys()
    assert figures["recovery"]["failures"] > 0
    assert all(figures["speed"]["cases"]["ComplEx"][side] > 0 for side in ("kgeflow", "plain"))


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize(
    ("check", "seconds", "told"),
    [
        (lambda _: 1 / 0, 60, "ZeroDivisionError"),
        (lambda _: os.kill(os.getpid(), signal.SIGKILL), 60, "crashed with the status -9"),
        (lambda _: signal.pause(), 0, "did not end"),
    ],
)
def test_a_check_that_raises_crashes_or_hangs_has_failed(monkeypatch, check, seconds, told):
    monkeypatch.setitem(gpu_check.CHECKS, "steps", check)
    outcome = gpu_check.run_apart("steps", None, seconds)
    assert not outcome["passed"]
    assert told in outcome["error"]
