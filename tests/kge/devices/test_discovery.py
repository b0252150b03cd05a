import pytest

import kgeflow
from kgeflow import InputError
from kgeflow.devices import discovery
from kgeflow.devices.probing import Probe
from kgeflow.settings.derived import GraphSize, resolve

from processes import cli
from support import train_in_process


@pytest.fixture
def gpus(monkeypatch):
    """Two of 16 GB, for as long as nothing is asked of them."""
    monkeypatch.setattr(discovery, "gpu_count", lambda: 2)
    monkeypatch.setattr(discovery, "probe", lambda _: Probe(True, free_bytes=16 * 10**9))
    monkeypatch.setattr("kgeflow.training.planning.memory.usable_memory", lambda _: 10**12)
    monkeypatch.setattr("kgeflow.training.planning.resources.free_disk", lambda _: 10**12)
    monkeypatch.setattr("kgeflow.settings.hardware.usable_cores", lambda: 16)


@pytest.mark.parametrize("wanted", ["0,1", "[0, 1]", [0, 1], ["cuda:0", "cuda:1"], "CUDA:0 cuda:1"])
def test_a_list_of_gpus_has_many_spellings(gpus, wanted):
    assert discovery.resolve_devices(wanted) == ["cuda:0", "cuda:1"]


@pytest.mark.parametrize("wanted", ["", "gpu", "cuda:x", "cpu,0", "-1", "auto,0", True, 0.5])
def test_anything_else_is_refused(demo, wanted):
    with pytest.raises(InputError, match=r"train\.device cannot be .*cuda:0,cuda:1"):
        kgeflow.plan(demo, {"train.device": wanted}, timed=False)


@pytest.mark.slow
def test_an_absent_gpu_is_an_error_in_every_command(demo, tmp_path):
    model = train_in_process(demo, tmp_path / "model", {"train.steps": 1}).path
    for line in (
        ["run", "demo", "--set", "train.device=cuda"],
        ["train", demo, "--out", tmp_path / "other", "--set", "train.device=cuda"],
        ["evaluate", model, demo, "--device", "cuda"],
        ["similar", model, "person/0042", "--device", "0"],
    ):
        done = cli(*line)
        assert (done.returncode, done.stderr[:30]) == (2, "error: There is no GPU cuda:0:")


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({}, ("cuda:0", "torch", "device", 1, 0)),
        ({"model.dim": 2**22, "train.batch_size": 2}, ("cuda:0", "torch", "host", 2, 1)),
        ({"train.workers": 3}, ("cpu", "numba", "host", 3, 0)),
        ({"train.workers": 3, "train.device": "cuda"}, ("cuda:0", "torch", "host", 3, 1)),
        ({"train.device": [0, 1]}, ("cuda:0,cuda:1", "torch", "host", 4, 1)),
        ({"train.backend": "numba"}, ("cpu", "numba", "host", 1, 0)),
    ],
)
def test_what_is_derived_for_gpus(gpus, demo, given, expected):
    train = kgeflow.plan(demo, given | {"negatives.count": 2}, timed=False).settings["train"]
    keys = ("device", "backend", "tables", "workers", "staleness")
    assert tuple(train[key] for key in keys) == expected


def test_tables_that_a_gpu_cannot_hold_are_refused_with_the_way_out(gpus, demo):
    wide = {"model.dim": 2**22, "train.batch_size": 2, "negatives.count": 2}
    problem = kgeflow.plan(demo, wide | {"train.tables": "device"}, timed=False).problem
    assert "on each GPU, and one has only 16" in problem
    assert "train.tables=host" in problem


@pytest.mark.parametrize(
    ("given", "told"),
    [
        ({"device": "cuda", "backend": "numba"}, "backend cannot be 'numba'"),
        ({"device": "0,1", "workers": 1}, "each needs a worker"),
        ({"device": "0,1", "tables": "device"}, "tables cannot be 'device'"),
        ({"device": "2"}, "no GPU cuda:2"),
    ],
)
def test_settings_that_gpus_cannot_honour(gpus, demo, given, told):
    with pytest.raises(InputError, match=told):
        kgeflow.plan(demo, {"train": given}, timed=False)


@pytest.mark.parametrize(
    ("triples", "overrides", "expected"),
    [
        (30_000, {}, (500, 125, 80)),
        (270_000, {}, (2000, 250, 12)),
        (5_000_000, {}, (8000, 250, 10)),
        (270_000, {"train.batch_size": 100}, (100, 100, 12)),
        (270_000, {"train.device": "cpu"}, (1000, 250, 7)),
    ],
)
def test_a_gpu_gets_batches_as_large_as_the_graph_allows(gpus, triples, overrides, expected):
    settings = resolve(overrides, GraphSize(15_000, triples, 1000))
    assert (settings.train.batch_size, settings.negatives.chunk, settings.train.epochs) == expected
