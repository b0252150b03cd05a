"""The checks of `make gpu-check`. Each returns what it measured, or raises an error."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import kgeflow
from kgeflow.data.dataset import Dataset
from kgeflow.devices.discovery import CPU, has_triton, resolve_devices
from kgeflow.devices.probing import probe
from kgeflow.evaluation.queries import Queries, read_sample
from kgeflow.evaluation.ranking import Ranker
from kgeflow.io.folders import Json
from kgeflow.models.definitions import MODELS
from kgeflow.training.planning.plan import plan_training
from kgeflow.training.step import probe_main
from kgeflow.training.tables import all_rows, allocate_tables, embeddings, initialize_tables

import gpu

PLACEMENTS = ("device", "host")
RANKED_TRIPLES = 200
TIED_ENTITIES = 20


@dataclass(frozen=True)
class Size:
    """How much the checks do."""

    source: str
    least_mrr: float  # of the default, on the test split
    settings: Json  # those that the default run is given all the same
    oversized_dim: int  # a step with so many floats does not fit in `room`
    room: int  # in bytes
    cases: tuple[str, ...]
    seconds: float  # for each of the benchmark's cases


# The CPU's default reaches 0.345 on FB15k-237.
FULL = Size("fb15k-237", 0.335, {}, 2048, 400 * 10**6, tuple(gpu.CASES), gpu.SECONDS)
SMALL = Size("demo", 0.1, {"train.epochs": 2}, 8, 10**6, ("ComplEx",), 0.2)


@dataclass(frozen=True)
class Subject:
    """What is checked, and on which graph."""

    device: str
    dataset: Dataset
    size: Size
    scratch: Path


def check_features(subject: Subject) -> Json:
    """The device takes steps with every feature on, so that the other checks try them."""
    device = subject.device
    resolve_devices(device)
    if device == CPU:
        return {"description": CPU}
    found = probe(device)
    if found.without:
        raise RuntimeError(found.fallback)
    if not has_triton(device):
        raise RuntimeError("Triton is turned off, or lacks a C compiler or Python's header files")
    return {"description": found.description, "free_bytes": found.free_bytes}


def check_steps(subject: Subject) -> Json:
    """Every model's steps agree with the CPU's, wherever the tables are."""
    return {
        f"{model}, {tables} tables": probe_main.compare_steps(
            subject.device, {"model.name": model, "train.tables": tables}
        )
        for model, tables in product(MODELS, PLACEMENTS)
    }


def check_recovery(subject: Subject) -> Json:
    """Steps that run out of memory give the same tables as those that don't."""
    oversized = {
        "model.dim": subject.size.oversized_dim,
        "model.init_scale": 0.2,
        "negatives.count": 1024,
        "negatives.chunk": 1,
        "train.batch_size": probe_main.TRIPLES,
    }
    expected = probe_main.take_steps(oversized, "torch", subject.device)
    limit_memory = _limit_tensors if subject.device == CPU else _limit_gpu_memory
    with limit_memory(subject) as count_failures:
        found = probe_main.take_steps(oversized, "torch", subject.device)
    error = float(np.abs(found - expected).max())
    if not count_failures():
        raise RuntimeError("memory did not run out, so there was nothing to recover from")
    if not error <= probe_main.TOLERANCE:
        raise ArithmeticError(f"the embeddings are wrong by {error:.2g}")
    return {"failures": count_failures(), "error": error}


def check_ranks(subject: Subject) -> Json:
    """Every model's filtered ranks equal those of the CPU's kernels, with ties among them."""
    dataset = subject.dataset
    entities = np.arange(len(dataset.entities))
    triples = read_sample(dataset.split("valid"), RANKED_TRIPLES)
    queries = Queries.with_known_answers(triples, dataset.stream("train"))
    for model in MODELS:
        plan = plan_training(dataset, {"model.name": model, "model.dim": 32, "train.device": CPU})
        tables = allocate_tables(plan.scorer, len(entities), plan.settings)
        initialize_tables(tables, all_rows(tables), len(entities), plan.scorer, plan.settings)
        rows = embeddings(tables)
        rows["entity"][:TIED_ENTITIES] = rows["entity"][triples[:TIED_ENTITIES, 0]]
        expected = Ranker(plan.scorer, rows).ranks(queries, entities)
        found = Ranker(plan.scorer, rows, subject.device, "torch").ranks(queries, entities)
        if wrong := np.count_nonzero(found != expected):
            raise ArithmeticError(f"{wrong} of {model}'s {found.size} ranks are wrong")
    return {"ranks": 2 * len(triples) * len(MODELS)}


def check_default(subject: Subject) -> Json:
    """A run with the default settings learns the graph."""
    path = subject.dataset.path
    settings = subject.size.settings | {"train.device": subject.device, "train.backend": "torch"}
    trained = kgeflow.train(path, subject.scratch / "model", settings)
    evaluated = kgeflow.evaluate(trained.path, path, device=subject.device)
    if not evaluated.mrr >= subject.size.least_mrr:
        raise ArithmeticError(f"the MRR is {evaluated.mrr:.3f}, below {subject.size.least_mrr}")
    return {
        "mrr": evaluated.mrr,
        "wall_seconds": trained.wall_seconds,
        "triples_per_second": trained.triples_per_second,
        "queries_per_second": evaluated.queries / evaluated.seconds,
    }


def measure_speed(subject: Subject) -> Json:
    """The benchmark, beside plain PyTorch and the device's limit."""
    size = subject.size
    return gpu.measure_all(size.cases, subject.dataset, subject.device, size.seconds)


CHECKS: dict[str, Callable[[Subject], Json]] = {
    "features": check_features,
    "steps": check_steps,
    "recovery": check_recovery,
    "ranks": check_ranks,
    "default": check_default,
    "speed": measure_speed,
}


@contextmanager
def _limit_gpu_memory(subject: Subject) -> Iterator[Callable[[], int]]:
    """Leave torch only a little more memory. Yield a count of the allocations that failed."""
    device = subject.device
    torch.cuda.empty_cache()
    _, total = torch.cuda.mem_get_info(device)
    allowed = torch.cuda.memory_reserved(device) + subject.size.room
    torch.cuda.set_per_process_memory_fraction(allowed / total, device)
    try:
        yield lambda: torch.cuda.memory_stats(device)["num_ooms"]
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0, device)


@contextmanager
def _limit_tensors(subject: Subject) -> Iterator[Callable[[], int]]:
    """The same for the CPU, whose memory torch cannot limit: a large result raises the error."""
    refused = []

    class Refusing(TorchDispatchMode):
        def __torch_dispatch__(self, operation: Any, _: Any, args: Any = (), kwargs: Any = None):
            result = operation(*args, **(kwargs or {}))
            if torch.is_tensor(result) and result.nbytes > subject.size.room:
                refused.append(operation)
                raise torch.OutOfMemoryError
            return result

    with Refusing():
        yield lambda: len(refused)
