"""Parsing the names of devices, and finding out which exist and work.

torch is slow to import, so it is imported only on a machine that has NVIDIA's driver.
"""

import ctypes
import os
import re
import shutil
import sysconfig
from collections.abc import Sequence
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from kgeflow.devices.probing import TRITON, is_turned_off, probe
from kgeflow.errors import InputError
from kgeflow.runtime.progress import log

CPU = "cpu"
DeviceSpec = str | int | Sequence[str | int]


def normalize_device(wanted: DeviceSpec) -> str:
    """Spell a choice of devices in the standard way, or raise `ValueError`.

    That is "auto", "cuda", or names with commas between them: [0, 1] becomes "cuda:0,cuda:1".
    """
    text = ",".join(map(str, wanted)) if isinstance(wanted, list | tuple) else str(wanted)
    words: list[str] = re.findall(r"""[^\s,\[\]"']+""", text.lower())
    if words in (["auto"], ["cuda"]):
        return words[0]
    numbers = [re.fullmatch(r"(?:cuda:)?([0-9]+)", word) for word in words]
    if words and all(numbers):
        return ",".join(f"cuda:{int(number[1])}" for number in numbers if number)
    if set(words) == {CPU}:
        return ",".join(words)
    raise ValueError("it should be auto, cpu, cuda, or a list of GPUs such as cuda:0,cuda:1")


def resolve_devices(wanted: DeviceSpec, must_exist: bool = True) -> list[str]:
    """List the chosen devices by torch's names for them.

    "cuda" is the first GPU, and so is "auto" if that works. One that is named and does not work is
    an error. `must_exist` is false for devices that are on another machine.
    """
    try:
        text = normalize_device(wanted)
    except ValueError as error:
        raise InputError(f"The device cannot be {wanted!r}: {error}.") from error
    if text == "auto":
        return [_choose_device()]
    names = ["cuda:0"] if text == "cuda" else text.split(",")
    for name in names if must_exist else ():
        if problem := find_problem(name):
            raise InputError(f"{problem}, or choose the device 'cpu'.")
    return names


def find_problem(name: str) -> str | None:
    """Say why a device cannot be used and what to do, or return None."""
    if not is_available(name):
        return f"There is no GPU {name}: {_explain_missing_gpu()}"
    if name == CPU or probe(name).works:
        return None
    return (
        f"The GPU {name} does not work: {probe(name).failure}. Check that nvidia-smi shows it "
        "free, and that this build of torch supports it"
    )


def _choose_device() -> str:
    if not (gpu_count() or driver_version()):
        return CPU
    if problem := find_problem("cuda:0"):
        _warn_once(f"{problem}. The CPU is used instead.")
        return CPU
    return "cuda:0"


@cache
def _warn_once(message: str) -> None:
    log.warning("%s", message)


def is_available(name: str) -> bool:
    return name == CPU or int(name.partition(":")[2]) < gpu_count()


def gpu_count() -> int:
    if not driver_version():
        return 0
    import torch

    return torch.cuda.device_count() if torch.cuda.is_available() else 0


def gpu_memory(name: str) -> int:
    """The bytes that were free on a GPU when it was tried. An absent one, or the CPU, has 0."""
    return probe(name).free_bytes if name != CPU and is_available(name) else 0


def floats_at_once(name: str) -> int:
    """How many floats a slice of work should have: what fits a CPU's cache, or fills a GPU."""
    return 2**21 if name == CPU else 2**26


def has_triton(name: str) -> bool:
    """Whether Triton's kernels can run on a device. Launching them needs a C compiler."""
    compilers = [os.environ.get("CC"), shutil.which("gcc"), shutil.which("clang")]
    has_headers = Path(sysconfig.get_path("include"), "Python.h").exists()
    is_wanted = name.startswith("cuda") and not is_turned_off(TRITON)
    return is_wanted and bool(find_spec("triton")) and any(compilers) and has_headers


def driver_version() -> int | None:
    """The newest major version of CUDA that NVIDIA's driver supports, or None without a driver."""
    version = ctypes.c_int()
    try:
        ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
    except OSError:
        return None
    return version.value // 1000 or None


def _explain_missing_gpu() -> str:
    supported = driver_version()
    if not supported:
        return "NVIDIA's driver was not found. Install it (a container needs --gpus)"
    import torch

    if not torch.version.cuda:
        return f"torch {torch.__version__} was built without CUDA. Install a CUDA build"
    if int(torch.version.cuda.partition(".")[0]) > supported:
        return (
            f"this build of torch needs CUDA {torch.version.cuda}, and NVIDIA's driver supports "
            f"only CUDA {supported}. Upgrade the driver or install a build for CUDA {supported}"
        )
    return f"torch sees {gpu_count()}, numbered from 0. Check nvidia-smi and CUDA_VISIBLE_DEVICES"
