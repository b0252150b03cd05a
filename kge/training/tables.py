"""The tables that training changes, and how they start."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from kgeflow.arrays import Floats, row_blocks
from kgeflow.models.scorer import Scorer
from kgeflow.settings.schema import Settings

Allocator = Callable[[str, tuple[int, int]], Floats]  # name, shape -> float32 array


class Table(NamedTuple):
    rows: Floats
    state: Floats  # the optimiser's, row for row


Tables = dict[str, Table]


def scorer_for(settings: Settings, relation_count: int) -> Scorer:
    model = settings.model
    return Scorer.create(model.name, model.dim, model.gamma, model.reciprocal, relation_count)


def lay_out(scorer: Scorer, entity_count: int, settings: Settings, array: Allocator) -> Tables:
    """The model's tables and their optimiser state, each taken from `array`."""
    tables = {}
    for name, (rows, width) in scorer.table_shapes(entity_count).items():
        widths = {"adagrad": width, "row_adagrad": 1, "adam": 2 * width + 1}
        state = array(f"{name}.state", (rows, widths[settings.train.optimizer]))
        tables[name] = Table(array(name, (rows, width)), state)
    return tables


def initialise(tables: Tables, scorer: Scorer, settings: Settings) -> None:
    generator = np.random.default_rng(settings.train.seed)
    for name, (rows, _) in tables.items():
        init, scale = settings.model.init, settings.model.init_scale
        if name == "relation" and scorer.phase_scale is not None:
            init, scale = "uniform", math.pi / scorer.phase_scale  # the whole circle
        for block in row_blocks(rows):
            shape = rows[block].shape
            if init == "normal":
                rows[block] = scale * generator.standard_normal(shape, np.float32)
            else:
                rows[block] = scale * (2 * generator.random(shape, np.float32) - 1)


def embeddings(tables: Tables) -> dict[str, Floats]:
    return {name: table.rows for name, table in tables.items()}
