"""A GPU is tried before it is used. The failures are injected, since there may be no GPU."""

import sys

import pytest
import torch

import kgeflow
from kgeflow import InputError
from kgeflow.devices import discovery, probing
from kgeflow.devices.device import Device
from kgeflow.training.step import probe_main

FAKE_STEPS = """
import os, signal, sys
off = os.environ["KGEFLOW_GPU_WITHOUT"]
{fault}
print('{{"description": "A card", "free_bytes": 8000000000}}')
"""
BAD_TRITON = "'triton' in off or sys.exit('Traceback\\nCompilationError: no ptxas.')"
BAD_GRAPHS = "'graphs' in off or os.kill(os.getpid(), signal.SIGKILL)"
BAD_DEVICE = "sys.exit('AcceleratorError: no kernel image is available')"


@pytest.fixture
def inject(monkeypatch):
    """Gives the machine one GPU, on which the steps end as a line of Python says."""

    def inject(fault):
        command = [sys.executable, "-S", "-c", FAKE_STEPS.format(fault=fault)]
        monkeypatch.setattr(probing, "COMMAND", command)

    monkeypatch.setattr(discovery, "gpu_count", lambda: 1)
    monkeypatch.setenv(probing.WITHOUT_VARIABLE, "")
    probing.probe.cache_clear()
    yield inject
    probing.probe.cache_clear()


@pytest.mark.parametrize(
    ("fault", "told", "has_graphs"),
    [
        (
            BAD_TRITON,
            "Triton's kernels, which is slower, since with them a step failed with "
            "CompilationError: no ptxas.",
            True,
        ),
        (
            BAD_GRAPHS,
            "CUDA graphs, which is slower, since with them a step crashed with SIGKILL.",
            False,
        ),
        (f"{BAD_TRITON}; {BAD_GRAPHS}", "Triton's kernels and CUDA graphs", False),
    ],
)
def test_only_what_fails_is_turned_off(inject, caplog, fault, told, has_graphs):
    inject(fault)
    assert discovery.resolve_devices("auto") == discovery.resolve_devices("cuda") == ["cuda:0"]
    assert caplog.text.count(f"It runs without {told}") == 1
    assert Device("cuda:0").has_graphs == has_graphs
    assert probing.is_turned_off(probing.TRITON) == ("Triton" in told)
    assert not ("Triton" in told and Device("cuda:0").has_triton)


@pytest.mark.parametrize(
    ("fault", "seconds", "told"),
    [(BAD_DEVICE, 300, "no kernel image"), ("signal.pause()", 0.05, "did not end")],
)
def test_auto_leaves_a_broken_gpu_and_a_named_one_is_an_error(
    inject, demo, caplog, monkeypatch, fault, seconds, told
):
    inject(fault)
    monkeypatch.setattr(probing, "TIMEOUT_SECONDS", seconds)
    assert kgeflow.plan(demo, timed=False).settings["train"]["device"] == "cpu"
    assert (caplog.text.count(told), "The CPU is used instead" in caplog.text) == (1, True)
    with pytest.raises(InputError, match=f"cuda:0 does not work: .*{told}"):
        kgeflow.plan(demo, {"train.device": "cuda"}, timed=False)


def test_the_plan_goes_by_the_free_memory(inject, demo):
    inject("")
    assert kgeflow.plan(demo, timed=False).gpu_limit_bytes == 8 * 10**9


def test_a_driver_that_is_too_old_for_torch_is_named(monkeypatch):
    monkeypatch.setattr(discovery, "driver_version", lambda: 12)
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    with pytest.raises(InputError, match=r"needs CUDA 13\.0.*only CUDA 12\. Upgrade the driver"):
        discovery.resolve_devices("cuda")


def test_the_steps_tell_a_right_device_from_a_wrong_one(device, monkeypatch):
    probe_main.main(device)
    crossed = Device.crossed

    def slightly_wrong(self, *operands):
        return crossed(self, *operands) * (1.05 if str(self.torch_device) == device else 1)

    monkeypatch.setattr(Device, "crossed", slightly_wrong)
    with pytest.raises(SystemExit, match="ArithmeticError: ComplEx's embeddings are wrong by"):
        probe_main.main(device)


def test_tf32_in_the_environment_does_not_decide_the_precision():
    torch.set_float32_matmul_precision("high")  # as TORCH_ALLOW_TF32_CUBLAS_OVERRIDE does
    probe_main.compare_steps("cpu", {"model.name": "ComplEx"})
    assert torch.get_float32_matmul_precision() == "highest"


@pytest.mark.gpu
def test_a_real_gpu_needs_no_fallback():
    found = probing.probe("cuda:0")
    assert (found.works, found.failure, found.free_bytes > 0) == (True, None, True)
