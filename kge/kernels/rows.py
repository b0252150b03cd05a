"""Work on the rows that a batch touched: gradients[i] belongs to table[ids[i]]."""

import numpy as np
from numpy import float32

from kgeflow.arrays import Floats, Ints
from kgeflow.kernels import kernel, prefetch_after

ADAGRAD_EPSILON, ADAM_EPSILON = float32(1e-10), float32(1e-8)
BETA_1, BETA_2 = 0.9, 0.999


@kernel
def assign_slots(ids: Ints) -> tuple[Ints, Ints]:
    """The distinct ids in order of appearance, and the slot among them of each id."""
    mask = 1
    while mask < 4 * len(ids):
        mask = 2 * mask + 1
    buckets = np.full(mask + 1, -1, np.int32)  # an open-addressed hash table of slots
    distinct, slots, count = np.empty_like(ids), np.empty_like(ids), 0
    for i in range(len(ids)):
        bucket = (ids[i] * 0x9E3779B1 >> 16) & mask
        while buckets[bucket] >= 0 and distinct[buckets[bucket]] != ids[i]:
            bucket = (bucket + 1) & mask
        if buckets[bucket] < 0:
            buckets[bucket], distinct[count] = count, ids[i]
            count += 1
        slots[i] = buckets[bucket]
    return distinct[:count], slots


@kernel
def gather(table: Floats, ids: Ints, rows: Floats) -> None:
    for i in range(len(ids)):
        prefetch_after(table, ids, i)
        source, row = table[ids[i]], rows[i]
        for k in range(len(row)):
            row[k] = source[k]


@kernel
def scatter_add(rows: Floats, slots: Ints, gradients: Floats) -> None:
    for i in range(len(rows)):
        prefetch_after(gradients, slots, i)
        row, gradient = rows[i], gradients[slots[i]]
        for k in range(len(row)):
            gradient[k] += row[k]


@kernel
def lp(table: Floats, ids: Ints, weights: Floats, power: int, gradients: Floats) -> float:
    """Σ weight·|x|^power over the rows. Its gradient joins `gradients`."""
    penalty = 0.0
    for i in range(len(ids)):
        if weights[i] == 0:
            continue
        row, gradient, weight = table[ids[i]], gradients[i], float32(weights[i])
        total = float32(0)
        if power <= 3:  # apart, since a general power would keep this loop from vectorising
            for k in range(len(row)):
                x = row[k]
                slope = abs(x) * x if power == 3 else x if power == 2 else np.sign(x)
                total += slope * x
                gradient[k] += float32(power) * weight * slope
        else:
            for k in range(len(row)):
                slope = abs(row[k]) ** float32(power - 2) * row[k]
                total += slope * row[k]
                gradient[k] += float32(power) * weight * slope
        penalty += float(weight * total)
    return penalty


@kernel
def n3_complex(table: Floats, ids: Ints, weights: Floats, gradients: Floats) -> float:
    """As `lp` with a power of 3, of the modulus of each complex number."""
    penalty = 0.0
    for i in range(len(ids)):
        if weights[i] == 0:
            continue
        row, gradient, weight = table[ids[i]], gradients[i], float32(weights[i])
        half, cubes = len(row) // 2, float32(0)
        for k in range(half):
            x, y = row[k], row[half + k]
            modulus = np.sqrt(x * x + y * y)
            cubes += modulus * (x * x + y * y)
            gradient[k] += float32(3) * weight * modulus * x
            gradient[half + k] += float32(3) * weight * modulus * y
        penalty += float(weight * cubes)
    return penalty


@kernel
def adagrad(table: Floats, state: Floats, ids: Ints, gradients: Floats, rate: float) -> None:
    """`state` holds each element's sum of squared gradients."""
    for i in range(len(ids)):
        prefetch_after(table, ids, i)
        prefetch_after(state, ids, i)
        row, sums, gradient = table[ids[i]], state[ids[i]], gradients[i]
        for k in range(len(row)):
            # Not read back from `sums`, which another worker may have overwritten with less.
            total = sums[k] + gradient[k] * gradient[k]
            sums[k] = total
            row[k] -= float32(rate) * gradient[k] / (np.sqrt(total) + ADAGRAD_EPSILON)


@kernel
def row_adagrad(table: Floats, state: Floats, ids: Ints, gradients: Floats, rate: float) -> None:
    """`state` holds each row's sum of mean squared gradients, as [rows, 1]."""
    for i in range(len(ids)):
        prefetch_after(table, ids, i)
        prefetch_after(state, ids, i)
        row, gradient = table[ids[i]], gradients[i]
        squares = float32(0)
        for k in range(len(row)):
            squares += gradient[k] * gradient[k]
        total = state[ids[i], 0] + squares / float32(len(row))
        state[ids[i], 0] = total
        step = float32(rate) / (np.sqrt(total) + ADAGRAD_EPSILON)
        for k in range(len(row)):
            row[k] -= step * gradient[k]


@kernel
def per_use_adagrad(
    table: Floats, state: Floats, ids: Ints, gradients: Floats, rate: float
) -> None:
    """As `row_adagrad`, for ids that repeat: all add their squares before any takes its step."""
    own_totals = np.empty(len(ids), float32)
    for i in range(len(ids)):
        gradient, squares = gradients[i], float32(0)
        for k in range(len(gradient)):
            squares += gradient[k] * gradient[k]
        own_totals[i] = state[ids[i], 0] + squares / float32(len(gradient))
        state[ids[i], 0] = own_totals[i]
    for i in range(len(ids)):
        prefetch_after(table, ids, i)
        row, gradient = table[ids[i]], gradients[i]
        step = float32(rate) / (np.sqrt(max(state[ids[i], 0], own_totals[i])) + ADAGRAD_EPSILON)
        for k in range(len(row)):
            row[k] -= step * gradient[k]


@kernel
def adam(table: Floats, state: Floats, ids: Ints, gradients: Floats, rate: float) -> None:
    """`state` holds a row's first moments, its second moments, and how often it was updated.

    Counting by row corrects the bias of a row that is seldom touched, and needs no shared step.
    """
    dim = table.shape[1]
    for i in range(len(ids)):
        prefetch_after(table, ids, i)
        prefetch_after(state, ids, i)
        row, own, gradient = table[ids[i]], state[ids[i]], gradients[i]
        means, squares, updates = own[:dim], own[dim:], own[-1] + 1
        own[-1] = updates
        step = float32(rate / (1 - BETA_1**updates))
        unbias = float32(1 / (1 - BETA_2**updates))
        for k in range(dim):
            mean = float32(BETA_1) * means[k] + float32(1 - BETA_1) * gradient[k]
            square = float32(BETA_2) * squares[k] + float32(1 - BETA_2) * gradient[k] * gradient[k]
            means[k], squares[k] = mean, square
            row[k] -= step * mean / (np.sqrt(unbias * square) + ADAM_EPSILON)
