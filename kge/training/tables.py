"""The embedding tables and their optimiser state: allocating them, and their first values."""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from kgeflow.arrays import Floats, Ints, release_rows, row_blocks
from kgeflow.models.definitions import PROJECTION, RADIUS
from kgeflow.models.numbers import Numbers
from kgeflow.models.portable import made_portable
from kgeflow.models.scorer import Scorer
from kgeflow.settings.installed_models import find_model
from kgeflow.settings.schema import Settings


class Table(NamedTuple):
    """A table's rows, and the optimiser's state for each of them."""

    rows: Floats
    state: Floats


Tables = dict[str, Table]  # by name: entity, relation, and any table of the model's transform


def scorer_for(settings: Settings, relation_count: int) -> Scorer:
    model = settings.model
    definition = find_model(model.name)
    if not definition.is_built_in:
        definition = made_portable(definition, model.dim)
    return Scorer.create(definition, model.dim, model.gamma, model.reciprocal, relation_count)


def allocate_tables(
    scorer: Scorer,
    entity_count: int,
    settings: Settings,
    allocate: Callable[[str, tuple[int, int]], Floats] = lambda _, shape: np.zeros(shape, "f4"),
) -> Tables:
    """The model's tables and their optimiser state. `allocate` gives an array by name and shape."""
    tables = {}
    for name, (rows, width) in scorer.table_shapes(entity_count).items():
        state = allocate(f"{name}.state", (rows, settings.optimizer.state_width(width)))
        tables[name] = Table(allocate(name, (rows, width)), state)
    return tables


def all_rows(tables: Tables) -> dict[str, Ints]:
    """The ids of each table's rows, in a process that holds the whole tables."""
    return {name: np.arange(len(table.rows)) for name, table in tables.items()}


def embeddings(tables: Tables) -> dict[str, Floats]:
    """The tables without the optimiser's state."""
    return {name: table.rows for name, table in tables.items()}


def initialize_tables(
    tables: Tables, held: Mapping[str, Ints], entities: int, scorer: Scorer, settings: Settings
) -> None:
    """Fill the `held` rows at random. The others are drawn too, so that sharding changes none."""
    generator = np.random.default_rng(settings.train.seed)
    shapes = scorer.table_shapes(entities)

    def draw(name: str, init: str, scale: float, centre: float = 0) -> None:
        rows = tables[name].rows
        ids = held[name]
        for block in row_blocks(rows, shapes[name][0]):
            shape = (block.stop - block.start, rows.shape[1])
            if init == "normal":
                drawn = generator.standard_normal(shape, np.float32)
            else:
                drawn = 2 * generator.random(shape, np.float32) - 1
            own = slice(*np.searchsorted(ids, (block.start, block.stop)))
            rows[own] = scale * drawn[ids[own] - block.start]
            if centre:
                rows[own] += centre
            release_rows(rows, own)

    model = settings.model
    definition = scorer.definition
    for name, numbers in {"entity": definition.entities, "relation": definition.relations}.items():
        if numbers is Numbers.PHASE and scorer.phase_scale:
            draw(name, "uniform", math.pi / scorer.phase_scale)  # the whole circle
        elif definition.entities is Numbers.DIRECTION:
            # Near one common direction, the model starts out as TransE, and learns far sooner.
            draw(name, model.init, model.init_scale, centre=1)
        else:
            draw(name, model.init, model.init_scale)
    if definition.transform is RADIUS:
        tables[RADIUS.table].rows[:] = definition.embedding_range(model.dim, model.gamma) / 2
    elif definition.transform is PROJECTION and model.projection_init == "uniform":
        draw(PROJECTION.table, "uniform", 1)
    elif definition.transform is PROJECTION:
        tables[PROJECTION.table].rows[:] = np.eye(model.dim).ravel()
