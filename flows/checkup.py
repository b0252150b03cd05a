"""Checking that this machine can run kgeflow, and collecting what a bug report needs."""

import os
import platform
import re
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Literal, NamedTuple

import httpx

from kgeflow.data.ingest.sources.credentials import Url
from kgeflow.devices import discovery, probing
from kgeflow.errors import KgeflowError
from kgeflow.flows.serve.embedding import prefect_for_one_run
from kgeflow.flows.serve.servers import PREFECT_URL_VARIABLE, is_prefect_embedded
from kgeflow.io.home import home
from kgeflow.runtime.machine import free_disk, usable_cores, usable_memory
from kgeflow.runtime.progress import format_bytes
from kgeflow.tasks.registry.addresses import tracking_uri
from kgeflow.tasks.store.paths import STORE_VARIABLE, store_root

LITTLE_DISK = 10**9
TIMEOUT_SECONDS = 10
LIBRARIES = ("kgeflow", "numpy", "numba", "torch", "pyarrow", "duckdb", "prefect", "mlflow")
VARIABLE_PREFIXES = ("KGEFLOW_", "MLFLOW_", "PREFECT_", "NUMBA_", "CUDA_")
# Of any other variable, only the name is shown.
PUBLIC_SUFFIXES = ("_HOME", "_STORE", "_DATA", "_DIR", "_URI", "_URL", "_DEVICES", "_WITHOUT")

Status = Literal["ok", "warning", "failed"]


@dataclass(frozen=True)
class Check:
    """One thing that `doctor` has looked at.

    Attributes:
        name: What was checked, such as `store` or `cuda:0`.
        status: `ok`, `warning` or `failed`.
        detail: What was found, and what to do if it is not `ok`.
    """

    name: str
    status: Status
    detail: str


@dataclass(frozen=True)
class DoctorReport:
    """Whether this machine can run kgeflow.

    Attributes:
        ok: Whether no check has failed.
        checks: Each check's `name`, `status` and `detail`.
        system: The versions, the hardware and the environment variables, without any secret.
    """

    ok: bool
    checks: list[Check]
    system: dict[str, str]


class _Finding(NamedTuple):
    status: Status
    detail: str


def doctor() -> DoctorReport:
    """Check the folders and their disks, the kernels, any GPUs, and Prefect's and MLflow's servers.

    A failure is not raised. It is in the report, with what to do about it.
    """
    system = _describe_system()
    checks = [_run(name, check) for name, check in _list_checks()]
    return DoctorReport(all(check.status != "failed" for check in checks), checks, system)


def _list_checks() -> Iterator[tuple[str, Callable[[], _Finding]]]:
    yield "home", lambda: _check_folder(home(), "KGEFLOW_HOME")
    yield "store", lambda: _check_folder(store_root(), STORE_VARIABLE)
    yield "temporary folder", lambda: _check_folder(Path(tempfile.gettempdir()), "TMPDIR")
    yield "kernel cache", _check_kernel_cache
    yield "cpu", _check_cpu
    for index in range(max(1, discovery.gpu_count())):
        yield f"cuda:{index}", partial(_check_gpu, f"cuda:{index}")
    yield "second stage", _check_lightgbm
    yield "Prefect", _check_prefect
    yield "MLflow", _check_mlflow


def _run(name: str, check: Callable[[], _Finding]) -> Check:
    try:
        status, detail = check()
    except KgeflowError as error:
        status, detail = "failed", str(error)
    return Check(name, status, _public(detail))


def _check_folder(folder: Path, variable: str) -> _Finding:
    advice = f"or set {variable} to another folder."
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder, buffering=0) as file:
            file.write(b"kgeflow")
    except OSError as error:
        return _Finding("failed", f"Cannot write in {folder}: {error.strerror}. Mend it, {advice}")
    free = free_disk(folder)
    found = f"{folder} has {format_bytes(free)} free."
    if free < LITTLE_DISK:
        return _Finding("warning", f"{found} Make room, {advice}")
    return _Finding("ok", found)


def _check_kernel_cache() -> _Finding:
    try:
        from kgeflow.kernels.rows import gather
    except RuntimeError:  # numba's, if it finds no folder to write in
        return _Finding("failed", "No folder can hold it. Set NUMBA_CACHE_DIR to one.")
    return _check_folder(Path(gather.stats.cache_path), "NUMBA_CACHE_DIR")  # type: ignore[attr-defined]


def _check_cpu() -> _Finding:
    found = probing.try_steps(discovery.CPU, {})
    if not found.works:
        advice = "Delete the kernel cache. If that does not help, report it with this output."
        return _Finding("failed", f"On the CPU, {found.failure}. {advice}")
    return _Finding("ok", "The kernels' training steps agree with torch's.")


def _check_gpu(name: str) -> _Finding:
    if not (discovery.gpu_count() or discovery.driver_version()):
        return _Finding("ok", "There is no NVIDIA driver, so the CPU does all the work.")
    if problem := discovery.find_problem(name):
        status: Status = "failed" if discovery.is_available(name) else "warning"
        return _Finding(status, f"{problem}. Until then, the CPU is used.")
    probe = probing.probe(name)
    found = f"{probe.description} has {format_bytes(probe.free_bytes)} free."
    if probe.without:
        return _Finding("warning", f"{found} {probe.fallback} Report it with this output.")
    if not discovery.has_triton(name):
        advice = "Some models would be quicker with Triton, a C compiler and Python's headers."
        return _Finding("warning", f"{found} {advice}")
    return _Finding("ok", f"{found} Its training steps agree with the CPU's.")


def _check_lightgbm() -> _Finding:
    from kgeflow.refining.boosting import import_lightgbm

    return _Finding("ok", f"LightGBM {import_lightgbm().__version__} loads.")


def _check_prefect() -> _Finding:
    if is_prefect_embedded():
        with prefect_for_one_run(meanwhile=lambda: None):
            return _Finding("ok", "The embedded server starts.")
    address = os.environ[PREFECT_URL_VARIABLE].rstrip("/")
    try:
        httpx.get(f"{address}/health", timeout=TIMEOUT_SECONDS).raise_for_status()
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        return _Finding(
            "failed",
            f"{address} does not answer ({type(error).__name__}). Check that the server "
            f"is up, and that {PREFECT_URL_VARIABLE} ends in /api.",
        )
    return _Finding("ok", f"{address} answers.")


def _check_mlflow() -> _Finding:
    from kgeflow.tasks.registry.client import mlflow_client

    with mlflow_client():
        return _Finding("ok", f"{tracking_uri()} answers.")


def _describe_system() -> dict[str, str]:
    machine = {
        "system": platform.platform(),
        "python": platform.python_version(),
        "cores": str(usable_cores()),
        "memory": format_bytes(usable_memory()),
        "CUDA driver": str(discovery.driver_version() or "none"),
    }
    variables = {
        name: _public(value) if name.endswith(PUBLIC_SUFFIXES) else "(set)"
        for name, value in sorted(os.environ.items())
        if name.startswith(VARIABLE_PREFIXES)
    }
    return machine | {name: version(name) for name in LIBRARIES} | variables


def _public(text: str) -> str:
    """Take the user, the password and the query out of each URL in a text."""
    return re.sub(r"\S+", lambda word: url.public if (url := Url.parse(word[0])) else word[0], text)
