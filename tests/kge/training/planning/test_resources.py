import re

import pytest

import kgeflow
from kgeflow import InputError
from kgeflow.training.planning import resources

from gauges import peak, watch
from harness import command
from processes import cli
from support import TINY

WIDE = {"model.dim": 2**15, "negatives.count": 8, "train.batch_size": 50, "train.steps": 24}


@pytest.mark.slow
@pytest.mark.parametrize(("precision", "counts"), [("fp32", [1, 3]), ("bf16", [1])])
def test_the_plan_is_within_a_quarter_and_workers_share_the_tables(
    demo, tmp_path, precision, counts
):
    wide = WIDE | {"train.precision": precision, "train.validate_every": 0}
    kgeflow.train(demo, tmp_path / "warm", wide | TINY)  # compiling takes more
    for workers in counts:
        settings = wide | {"train.workers": workers}
        out = tmp_path / "out"
        planned = kgeflow.plan(demo, settings, timed=False)
        line = command("train", demo, "--out", out / "model", "--json", settings=settings)
        _, readings = watch(line, out, every=0.02)
        assert planned.memory_bytes == pytest.approx(peak(readings).memory, rel=0.25)
        assert planned.disk_bytes == pytest.approx(readings[-1].disk, rel=0.25)
        shared = planned.memory_parts["tables"] + planned.memory_parts["optimizer"]
        assert peak(readings).tables == pytest.approx(shared, rel=0.25)


@pytest.mark.parametrize("kind", ["memory", "disk"])
def test_a_run_that_cannot_fit_is_refused_with_settings_that_help(
    demo, tmp_path, monkeypatch, kind
):
    settings = WIDE | {"model.dim": 2**17, "train.tables": "host"}
    if kind == "memory":
        settings["train.memory_gb"] = 1
    else:
        monkeypatch.setattr(resources, "free_disk", lambda _: 10**9)
    with pytest.raises(InputError, match=f"needs .* GB of {kind}.* 1.00 GB") as refusal:
        kgeflow.train(demo, tmp_path / "out" / "model", settings)
    assert not list((tmp_path / "out").iterdir())
    assert "train.optimizer=row_adagrad" in str(refusal.value)
    dim = int(re.search(r"model.dim=(\d+)", str(refusal.value))[1])
    assert kgeflow.plan(demo, settings | {"model.dim": dim}, timed=False).problem is None
    assert kgeflow.plan(demo, settings | {"model.dim": dim + 8}, timed=False).problem


@pytest.mark.slow
def test_the_command_prints_the_plan_even_for_a_run_that_cannot_fit(demo):
    assert re.search(
        r"Memory: \d+ MB, of .*Disk: .*Time: +about .*It fits", cli("plan", demo).stdout, re.S
    )
    done = cli("plan", demo, settings={"model.dim": 10**10})
    assert done.returncode == 0
    assert re.search(r"needs [\d.]+ TB of memory", done.stdout)
