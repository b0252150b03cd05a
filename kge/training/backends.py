"""Setting up the back end that the settings name."""

import gc
from dataclasses import replace

import numpy as np

from kgeflow.models.scorer import Scorer
from kgeflow.settings.schema import Settings
from kgeflow.training.backend import Backend
from kgeflow.training.ledger import Stopwatch
from kgeflow.training.numba_backend import NumbaBackend
from kgeflow.training.placement import Placement
from kgeflow.training.sampler import Sampler
from kgeflow.training.tables import Tables, lay_out


def warm_up(sampler: Sampler, placement: Placement) -> None:
    """Compile or load the kernels, by a step on throwaway tables."""
    scorer, settings = sampler.scorer, sampler.settings
    tables = lay_out(scorer, 1, settings, lambda _, shape: np.zeros(shape, np.float32))
    residents = placement.residents | {"entity": placement.residents["entity"][:1]}
    placement = Placement(placement.device, residents, triples=1)
    batch = replace(sampler, part=sampler.part.stand_in()).batch(0)
    backend_for(tables, 1, scorer, settings, Stopwatch(), placement).step(batch, 0.0)
    gc.collect()  # that back end refers to itself, and holds memory on the device


def backend_for(
    tables: Tables,
    entities: int,
    scorer: Scorer,
    settings: Settings,
    watch: Stopwatch,
    placement: Placement,
) -> Backend:
    """`entities` counts the whole graph's, of which `tables` may hold a share."""
    if settings.train.backend == "numba":
        return NumbaBackend(tables, entities, scorer, settings, watch)
    from kgeflow.training.torch_backend import TorchBackend  # torch is slow to import

    return TorchBackend(tables, entities, scorer, settings, watch, placement)
