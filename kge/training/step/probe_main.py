"""The process that tries a device: `python -m kgeflow.training.step.probe_main DEVICE`.

It takes a few steps on a tiny graph there, and compares the tables with those of the same steps on
the CPU. It prints the device's description as JSON, or fails with the cause on its last line.
"""

import json
import platform
import sys
import traceback

import numpy as np
import torch

from kgeflow.arrays import Floats
from kgeflow.devices.discovery import CPU
from kgeflow.io.folders import Json
from kgeflow.settings.derived import GraphSize, resolve
from kgeflow.settings.overrides import Overrides
from kgeflow.training.status import WorkerStatus
from kgeflow.training.step.backend import Placement, make_backend, resident_rows
from kgeflow.training.step.sampler import Sampler
from kgeflow.training.step.train_data import TrainData
from kgeflow.training.tables import all_rows, allocate_tables, initialize_tables, scorer_for

MODELS = ("ComplEx", "RotatE")  # one is scored by a matrix product, and one by Triton's kernel
ENTITIES = 50
RELATIONS = 3
TRIPLES = 64
STEPS = 8  # so that each side's CUDA graph is run, recorded and replayed
LR = 0.1
TOLERANCE = 1e-3  # the steps change a row by about a hundred times this
SETTINGS = {
    "model.dim": 32,
    "model.init": "normal",
    "model.init_scale": 0.5,
    "negatives.count": 16,
    "negatives.chunk": 8,
    "train.batch_size": 16,
    "train.device": CPU,
    "train.tables": "device",
    "train.precision": "fp32",
}


def compare_steps(device: str, overrides: Overrides) -> float:
    """Return how far the device is from torch on the CPU, or the CPU from numba. Raise if far."""
    expected = take_steps(overrides, "numba" if device == CPU else "torch", CPU)
    error = float(np.abs(take_steps(overrides, "torch", device) - expected).max())
    if not error <= TOLERANCE:
        raise ArithmeticError(f"{overrides['model.name']}'s embeddings are wrong by {error:.2g}")
    return error


def take_steps(overrides: Overrides, backend: str, device: str) -> Floats:
    """Return the entity table after them."""
    given = SETTINGS | overrides | {"train.backend": backend}
    settings = resolve(given, GraphSize(ENTITIES, TRIPLES, 0))
    scorer = scorer_for(settings, RELATIONS)
    tables = allocate_tables(scorer, ENTITIES, settings)
    initialize_tables(tables, all_rows(tables), ENTITIES, scorer, settings)
    for table in tables.values():
        table.state[:] = 1  # the first steps from 0 would magnify rounding
    triples = np.random.default_rng(0).integers(0, (ENTITIES, RELATIONS, ENTITIES), (TRIPLES, 3))
    data = TrainData(triples, np.arange(ENTITIES), np.arange(RELATIONS))
    sampler = Sampler(data, scorer, settings, worker=0)
    placement = Placement(device, resident_rows(scorer, settings, ENTITIES, []), TRIPLES)
    stepper = make_backend(tables, ENTITIES, scorer, settings, WorkerStatus(), placement)
    for step in range(STEPS):
        stepper.step(sampler.batch(step), LR)
    stepper.flush()
    return tables["entity"].rows


def _describe(device: str) -> Json:
    if device == CPU:
        return {"description": platform.machine()}
    free_bytes, _ = torch.cuda.mem_get_info(device)
    return {"description": torch.cuda.get_device_name(device), "free_bytes": free_bytes}


def main(device: str) -> None:
    try:
        for model in MODELS:
            compare_steps(device, {"model.name": model})
    except Exception as error:  # torch, Triton and the C compiler each have their own
        traceback.print_exc()
        first_line = str(error).strip().partition("\n")[0]
        sys.exit(f"{type(error).__name__}: {first_line}")
    print(json.dumps(_describe(device)))


if __name__ == "__main__":
    main(sys.argv[1])
