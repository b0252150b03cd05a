"""The optimisers. Each is one definition, in array operations that numpy and torch share.

An optimiser keeps a row of state for each row of a table, and a step updates only the rows that
its batch touched. In the formulas, g is a row's gradient. `kernels.twins` may give an optimiser a
compiled twin for the CPU; one without a twin runs there in numpy.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from kgeflow.arrays import Bools, Floats, scan_rows
from kgeflow.models.algebra import Array, library_of

ADAGRAD_EPSILON = 1e-10
ADAM_EPSILON = 1e-8
BETA_1 = 0.9
BETA_2 = 0.999
ADAM_SETTLED_UPDATES = 1000  # after so many, its bias correction is close to 1


class RowHistory(NamedTuple):
    """What a warm start knows of the earlier training of the rows that this process holds."""

    is_inherited: Bools  # [rows]
    usage: Floats  # [rows]: each row's share of all the uses of its table
    trained_triples: float  # how many the earlier training presented
    measured_triples: int  # how many were presented just now, to measure the gradients
    all_reduce: Callable[[float], float]  # sums a number over the processes that hold the table


def add_to_rows(array: Array, ids: Array, values: Array) -> None:
    """Add values[i] to array[ids[i]], in place. An id may repeat."""
    if isinstance(array, np.ndarray):
        np.add.at(array, ids, values)
    else:
        array.index_add_(0, ids, values)


def reset_state(state: Floats) -> None:
    for rows in scan_rows(state):
        if state[rows].any():  # a new file's zeros need not be written
            state[rows] = 0


class Optimizer(ABC):
    """Turns gradients into a direction, which a step multiplies by the learning rate."""

    name: str
    summary: str  # for the settings' reference
    lr_scale: float = 1  # its default learning rate, as a multiple of Adagrad's
    is_dense = False  # it updates every row at every step
    is_per_use = False  # a row that a batch uses several times has a gradient for each use

    @abstractmethod
    def state_width(self, width: int) -> int:
        """The floats of state for a row of `width` floats. They start as zeros."""

    @abstractmethod
    def direction(self, gradients: Array, state: Array, ids: Array) -> Array:
        """Update state[ids] with gradients [n, width], and return what to subtract: [n, width]."""

    def update(self, table: Array, state: Array, ids: Array, gradients: Array, lr: Array) -> None:
        """Take one step on the rows table[ids]. A compiled twin has the same arguments."""
        add_to_rows(table, ids, self.direction(gradients, state, ids) * -lr)

    def warm_start(self, state: Floats, history: RowHistory) -> None:
        """Replace the state that a few measuring steps left with an estimate of the earlier run's.

        From zeros, an adaptive optimiser would move every float by the whole learning rate.
        """
        reset_state(state)


class Adagrad(Optimizer):
    """s += g², and the direction is g / √s, for each float. Duchi, Hazan and Singer 2011."""

    name = "adagrad"
    summary = "keeps a sum of squared gradients for each float"

    def state_width(self, width: int) -> int:
        return width

    def direction(self, gradients: Array, state: Array, ids: Array) -> Array:
        sums = state[ids] + gradients**2
        state[ids] = sums
        return gradients / (library_of(sums).sqrt(sums) + ADAGRAD_EPSILON)

    def warm_start(self, state: Floats, history: RowHistory) -> None:
        """Each row gets the sum that it would have gathered in its earlier uses."""
        own = sum(state[rows].sum(dtype=np.float64) for rows in scan_rows(state))
        measured = history.all_reduce(own) / state.shape[1]
        total = measured * history.trained_triples / history.measured_triples
        for rows in scan_rows(state):
            state[rows] = history.usage[rows, None] * total


class RowAdagrad(Adagrad):
    """s += mean(g²), and the direction is g / √s, with one s for a row. Lerer et al. 2019."""

    name = "row_adagrad"
    summary = "keeps one sum for each row, which nearly halves the memory"

    def state_width(self, width: int) -> int:
        return 1

    def direction(self, gradients: Array, state: Array, ids: Array) -> Array:
        library = library_of(state)
        squares = (gradients**2).mean(1)[:, None]
        add_to_rows(state, ids, squares)
        # Another worker may have overwritten the sum with less.
        sums = library.maximum(state[ids], squares)
        return gradients / (library.sqrt(sums) + ADAGRAD_EPSILON)


class PerUseAdagrad(RowAdagrad):
    """DGL-KE's row-wise Adagrad: every use of a row adds its own mean(g²). Zheng et al. 2020."""

    name = "per_use_adagrad"
    summary = "is DGL-KE's form of `row_adagrad`"
    is_per_use = True


class Adam(Optimizer):
    """The direction is m̂ / √v̂, from running means m of g and v of g². Kingma and Ba 2015.

    A row's state is m [width], v [width], and its number of updates. Counting by row corrects the
    bias of a row that is seldom touched.
    """

    name = "adam"
    summary = "moves a row only when a batch touches it"
    lr_scale = 0.05

    def state_width(self, width: int) -> int:
        return 2 * width + 1

    def direction(self, gradients: Array, state: Array, ids: Array) -> Array:
        library = library_of(state)
        width = gradients.shape[1]
        before = state[ids]
        means = BETA_1 * before[:, :width] + (1 - BETA_1) * gradients
        squares = BETA_2 * before[:, width:-1] + (1 - BETA_2) * gradients**2
        updates = before[:, -1:] + 1
        state[ids] = library.concatenate([means, squares, updates], 1)
        spreads = library.sqrt(squares / (1 - BETA_2**updates)) + ADAM_EPSILON
        return means / (1 - BETA_1**updates) / spreads

    def warm_start(self, state: Floats, history: RowHistory) -> None:
        """v is a mean and not a sum, so one value serves every inherited row."""
        width = state.shape[1] // 2
        total = touched_rows = 0.0
        for rows in scan_rows(state):
            touched = state[rows][state[rows, -1] > 0]
            total += (touched[:, width:-1].mean(axis=1) / (1 - BETA_2 ** touched[:, -1])).sum()
            touched_rows += len(touched)
        settled = np.zeros(state.shape[1])
        settled[width:-1] = history.all_reduce(total) / max(1, history.all_reduce(touched_rows))
        settled[-1] = ADAM_SETTLED_UPDATES
        for rows in scan_rows(state):
            state[rows] = history.is_inherited[rows, None] * settled


class DenseAdam(Adam):
    """Adam as torch and the RotatE code have it: a row with no gradient still moves."""

    name = "dense_adam"
    summary = "moves every row at every step, as the RotatE code does"
    lr_scale = 0.02
    is_dense = True


OPTIMIZERS: dict[str, Optimizer] = {
    optimizer.name: optimizer
    for optimizer in (Adagrad(), RowAdagrad(), PerUseAdagrad(), Adam(), DenseAdam())
}
