"""Training on one GPU, beside plain PyTorch autograd and beside what the card could do at most.

    KGEFLOW_DATA=graphs python benchmarks/gpu.py [CASE ...]

It needs only the engine's dependencies. `--device cpu` only shows that it runs.
"""

import time
from argparse import ArgumentParser
from collections.abc import Callable, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import torch
from torch.nn.functional import embedding

import kgeflow
from kgeflow.data.dataset import Dataset
from kgeflow.devices.device import Device
from kgeflow.devices.discovery import CPU, resolve_devices
from kgeflow.io.folders import Json
from kgeflow.models.scorer import Side
from kgeflow.settings.schema import Settings
from kgeflow.training.planning.plan import plan_training
from kgeflow.training.step.torch_objective import losses, penalties
from kgeflow.training.tables import scorer_for

from harness import graph, note, print_table

LARGE = {"train.batch_size": 8000, "negatives.count": 1024, "negatives.chunk": 1000}
DGL_KES = {
    "model.dim": 400,
    "train.batch_size": 1000,
    "negatives.count": 200,
    "negatives.chunk": 200,
}
PAPERS = {"model.dim": 2000, "train.batch_size": 1024, "negatives.count": 256, "negatives.chunk": 1}
CASES = {
    "ComplEx": {},
    "ComplEx-large": LARGE,
    "ComplEx-host": {"train.tables": "host"},
    "TransE_l1": {"model.name": "TransE_l1", **DGL_KES},
    "RotatE": {"model.name": "RotatE", **DGL_KES},
    "RotatE-paper": {"model.name": "RotatE", **PAPERS},
}
SECONDS = 6  # of each case's training
PLAIN_SHARE = 1 / 4  # of those seconds
CEILING_SHARE = 1 / 20


class Ceilings(NamedTuple):
    bytes_per_second: float  # read and written
    operations_per_second: float  # in a float32 matrix product


def per_second(device: Device, work: Callable[[], object], seconds: float) -> float:
    for _ in range(3):
        work()
    device.mark()()
    started, calls = time.perf_counter(), 0
    while time.perf_counter() < started + seconds:
        work()
        calls += 1
    device.mark()()
    return calls / (time.perf_counter() - started)


def ceilings(device: Device, seconds: float) -> Ceilings:
    size = 8192 if device.is_gpu else 1024
    left, right, out = torch.randn(3, size, size, device=device.torch_device)
    copies = per_second(device, lambda: out.copy_(left), seconds)
    products = per_second(device, lambda: torch.mm(left, right, out=out), seconds)
    return Ceilings(copies * 2 * left.nbytes, products * 2 * size**3)


def limit(settings: Settings, dataset: Dataset, card: Ceilings) -> float:
    """Each distinct row and its state are read and written once, and there are three products."""
    train, negatives, dim = settings.train, settings.negatives, settings.model.dim
    uses = train.batch_size * (2 + negatives.total / negatives.chunk)
    rows = len(dataset.entities) * -np.expm1(-uses / len(dataset.entities))
    moved = rows * 2 * 4 * (dim + settings.optimizer.state_width(dim))
    operations = 3 * 2 * train.batch_size * negatives.total * dim
    seconds = max(moved / card.bytes_per_second, operations / card.operations_per_second)
    return train.batch_size / seconds


def plain_autograd(settings: Settings, dataset: Dataset, device: Device, seconds: float) -> float:
    """The same objective as one would first write it, with all of it on the device."""
    scorer, where = scorer_for(settings, len(dataset.relations)), device.torch_device
    entity, relation = (
        (0.1 * torch.randn(shape, device=where)).requires_grad_()
        for shape in scorer.table_shapes(len(dataset.entities)).values()
    )
    optimizer = torch.optim.Adagrad([entity, relation], settings.train.lr)
    triples = device.put(np.concatenate(list(dataset.stream("train"))))
    chunk, count = settings.negatives.chunk, settings.negatives.count
    draws = settings.train.batch_size // chunk

    def step() -> None:
        h, r, t = triples[torch.randint(len(triples), (draws, chunk), device=where)].unbind(-1)
        drawn = torch.randint(len(entity), (draws, count), device=where)
        heads, relations, tails = embedding(h, entity), embedding(r, relation), embedding(t, entity)
        vectors = scorer.vectors(relations, scorer.definition.relations)
        queries = scorer.operator(Side.TAIL)(heads, vectors)
        positives = scorer.offset + scorer.comparator.paired(queries, tails)
        negatives = scorer.offset + scorer.comparator.crossed(queries, embedding(drawn, entity))
        masked, correction = t[..., None] == drawn[:, None], np.log(len(entity) / count)
        loss = losses(positives, negatives, masked, correction, settings.loss)[0].mean()
        if weight := settings.regularizer.weight:
            rows = torch.cat([heads, relations, tails]).flatten(0, 1)
            loss = loss + 3 * weight * penalties(rows, 3, by_modulus=True).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    return draws * chunk * per_second(device, step, seconds)


def measure(case: str, dataset: Dataset, name: str, card: Ceilings, seconds: float) -> Json:
    """A case's triples per second in kgeflow, in plain autograd and at the limit."""
    overrides = CASES[case] | {"train.device": name, "train.backend": "torch", "train.steps": 10**8}
    overrides |= {"train.validate_every": 0, "train.max_seconds": seconds}
    settings = plan_training(dataset, overrides).settings
    device = Device(name)
    with TemporaryDirectory() as scratch:
        if device.has_triton:  # so that its kernels are cached
            kgeflow.train(dataset.path, f"{scratch}/first", overrides | {"train.max_seconds": 0.1})
        report = kgeflow.train(dataset.path, f"{scratch}/model", overrides)
    plain = plain_autograd(settings, dataset, device, PLAIN_SHARE * seconds)
    torch.cuda.empty_cache()
    note(f"{case}: {report.triples_per_second:,.0f} and {plain:,.0f} triples/s")
    return {
        "kgeflow": report.triples_per_second,
        "plain": plain,
        "limit": limit(settings, dataset, card),
        "phase_seconds": report.phase_seconds,
    }


def measure_all(cases: Sequence[str], dataset: Dataset, name: str, seconds: float) -> Json:
    device = Device(name)
    device.make_current()
    card = ceilings(device, CEILING_SHARE * seconds)
    rates = {case: measure(case, dataset, name, card, seconds) for case in cases}
    return card._asdict() | {"cases": rates}


def format_case(case: str, rates: Json) -> list[str]:
    ours, plain, most = (rates[side] for side in ("kgeflow", "plain", "limit"))
    return [case, f"{ours:,.0f}", f"{plain:,.0f}", f"{ours / plain:.1f} ×", f"{ours / most:.1%}"]


def main() -> None:
    parser = ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", default=list(CASES), metavar="CASE")
    parser.add_argument("--device", default="cuda")
    arguments = parser.parse_args()
    [name] = resolve_devices(arguments.device)
    with TemporaryDirectory() as scratch:
        dataset = Dataset.open(kgeflow.ingest(graph("fb15k-237"), Path(scratch, "dataset")).path)
        found = measure_all(arguments.cases, dataset, name, SECONDS)
    rows = [format_case(*each) for each in found["cases"].items()]
    print_table(["", "triples/s", "plain autograd", "ratio", "of the limit"], rows)
    print(
        f"\n{name if name == CPU else torch.cuda.get_device_name()}, torch {torch.__version__}: "
        f"{found['bytes_per_second'] / 1e9:,.0f} GB/s, "
        f"{found['operations_per_second'] / 1e9:,.0f} GFLOP/s"
    )


if __name__ == "__main__":
    main()
