"""Whole runs of the torch back end, with real workers and signals."""

import signal

import pytest
import torch

import kgeflow
from kgeflow.devices.device import Device
from kgeflow.evaluation import ranking
from kgeflow.evaluation.torch_rank_counter import TorchRankCounter
from kgeflow.inference.model import Model
from kgeflow.models.folder import StoredModel

from harness import command
from processes import Running, eventually
from support import TINY, checkpoints, step_of, tables, train_in_process

TORCH = TINY | {"train.backend": "torch"}
SHARED = {"train.tables": "host", "train.workers": 2, "train.staleness": 1}
ENDLESS = {"train.steps": 10**9, "train.validate_every": 0, "train.sync_interval": 0}


@pytest.mark.parametrize("placement", [{"train.tables": "device"}, SHARED], ids=["own", "shared"])
@pytest.mark.slow
def test_it_learns_what_the_numba_back_end_does(demo, tmp_path, device, placement):
    overrides = TINY | {"train.epochs": 40, "train.validate_every": 200}
    fused = train_in_process(demo, tmp_path / "fused", overrides | {"train.device": "cpu"})
    overrides |= TORCH | placement | {"train.device": device}
    report = kgeflow.train(demo, tmp_path / "model", overrides)
    luck = 0.06 if placement is SHARED else 0  # two workers never repeat, and can do better
    assert -0.04 < report.validation_mrr - fused.validation_mrr < 0.04 + luck
    assert {worker["device"] for worker in report.workers} == {device}
    rates = [worker["triples_per_second"] for worker in report.workers]
    assert sum(rates) == pytest.approx(report.triples_per_second)
    assert all(0 <= worker["waiting_seconds"] < report.seconds for worker in report.workers)


@pytest.mark.slow
def test_a_killed_worker_takes_its_rows_with_it_so_the_run_goes_back(demo, tmp_path, device):
    overrides = TORCH | SHARED | ENDLESS | {"train.device": device, "train.checkpoint_seconds": 0}
    line = command("train", demo, "--out", tmp_path / "model", settings=overrides)
    with Running(line, tmp_path / "log") as running:
        running.workers[1].kill()
        eventually(lambda: "from step 0 (1 of 5)" in running.output)
        eventually(lambda: running.steps)


@pytest.mark.parametrize("placement", [{"train.tables": "device"}, SHARED], ids=["own", "shared"])
@pytest.mark.slow
def test_sigterm_to_every_process_saves_what_was_on_the_device(demo, tmp_path, device, placement):
    model, overrides = tmp_path / "model", TORCH | placement | ENDLESS | {"train.device": device}
    line = command("train", demo, "--out", model, settings=overrides)
    with Running(line, tmp_path / "log") as running:
        for process in [*running.workers, running.process]:
            process.terminate()
        assert running.finish() == 128 + signal.SIGTERM
    steps = step_of(checkpoints(model)[-1])
    report = kgeflow.train(demo, model, {"train.steps": steps, "train.device": "cpu"}, resume=True)
    assert report.resumed_from_step == steps
    assert kgeflow.evaluate(model, demo, device="cpu").mrr > 0.05


def test_on_the_cpu_a_lone_worker_is_exact_across_checkpoints(demo, tmp_path):
    overrides = TORCH | {"train.steps": 60, "train.tables": "device", "train.lr_drop_step": 25}
    once = train_in_process(demo, tmp_path / "once", overrides)
    often = train_in_process(
        demo, tmp_path / "often", overrides | {"train.checkpoint_seconds": 1e-6}
    )
    assert tables(often.path) == tables(once.path)


@pytest.mark.parametrize("precision", ["highest", "medium"])
def test_metrics_are_the_same_on_any_device(trained, demo, device, precision, monkeypatch):
    """Below the highest precision, torch may round a float32 product, which many CPUs never do."""

    def crossed(self, comparator, queries, candidates):
        blocks.append(queries.dtype)
        may_round = precision != "highest" and comparator.is_matrix_product
        if may_round and queries.dtype == torch.float32:
            queries, candidates = queries.bfloat16().float(), candidates.bfloat16().float()
        return exactly_crossed(self, comparator, queries, candidates)

    expected = kgeflow.evaluate(trained, demo, device="cpu")
    blocks, exactly_crossed = [], Device.crossed
    monkeypatch.setattr(Device, "crossed", crossed)
    monkeypatch.setattr(
        ranking, "make_rank_counter", lambda compare, name, _: TorchRankCounter(compare, name)
    )
    torch.set_float32_matmul_precision(precision)
    try:
        found = kgeflow.evaluate(trained, demo, shards=3, device=[device, device])
    finally:
        torch.set_float32_matmul_precision("highest")
    assert blocks
    assert (found.by_side, found.by_relation) == (expected.by_side, expected.by_relation)


def test_so_are_predictions(trained, device):
    expected = kgeflow.load_model(trained)
    models = [Model(StoredModel.open(trained), Device(device)), kgeflow.load_model(trained, device)]
    entity, relation = expected.entities[3], expected.relations[0]
    for found in models:
        assert found.predict(entity, relation) == expected.predict(entity, relation)
        assert found.predict(None, relation, entity) == expected.predict(None, relation, entity)
        cosines = ([each.score for each in model.similar(entity)] for model in (found, expected))
        assert next(cosines) == pytest.approx(next(cosines), abs=1e-5)
