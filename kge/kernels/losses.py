"""Losses and their gradients, in one visit to each query's scores.

Each takes the positives' scores [B] and the negatives' [B, n], writes the gradient of `scale` ×
the summed loss into d_positives and d_negatives, and returns the summed loss.
"""

import numpy as np
from numpy import float32, int32

from kgeflow.arrays import Floats, Ints
from kgeflow.kernels import inline, kernel

MASKED = float32(-1e30)  # a score with no weight in any loss; fastmath rules out infinity
ONE, ZERO = float32(1), float32(0)
LOG_2 = float32(np.log(2))
# Below this, exp counts as 0: its products would be subnormal, which slows BLAS a hundredfold.
NEGLIGIBLE = float32(-30)


@inline
def _exp(x: float32) -> float32:
    """exp for x ≤ 0, to a relative 2e-6. The C library's would keep the loop from vectorising."""
    bounded = max(x, NEGLIGIBLE)
    twos = np.rint(bounded / LOG_2)
    r = bounded - twos * LOG_2
    series = float32(1 / 120) + r * float32(1 / 720)
    series = float32(1 / 6) + r * (float32(1 / 24) + r * series)
    series = ONE + r * (ONE + r * (float32(1 / 2) + r * series))
    power_of_two = int32((int32(twos) + 127) << 23).view(float32)
    return series * power_of_two if x > NEGLIGIBLE else ZERO


@inline
def _softplus_and_sigmoid(x: float32) -> tuple[float32, float32]:
    small = _exp(-abs(x))
    z = small / (float32(2) + small)  # log(1 + small) = 2·artanh(z), and z ≤ 1/3
    w = z * z
    series = float32(1 / 7) + w * (float32(1 / 9) + w * float32(1 / 11))
    series = ONE + w * (float32(1 / 3) + w * (float32(1 / 5) + w * series))
    return max(x, ZERO) + float32(2) * z * series, (ONE if x > 0 else small) / (ONE + small)


@inline
def _penalty_and_slope(x: float32, hinge_margin: float | None) -> tuple[float32, float32]:
    """The hinge max(0, margin + x) or, without a margin, softplus(x). numba compiles each apart."""
    if hinge_margin is None:
        return _softplus_and_sigmoid(x)
    excess = x + float32(hinge_margin)
    return max(excess, ZERO), ONE if excess > 0 else ZERO


@inline
def _largest(scores: Floats) -> float32:
    """The maximum, found on the bits: LLVM vectorises that reduction for integers."""
    bits, top = scores.view(int32), int32(-(2**31))
    for j in range(len(bits)):
        top = max(top, int32(bits[j] ^ ((bits[j] >> 31) & 0x7FFFFFFF)))
    return int32(top ^ ((top >> 31) & 0x7FFFFFFF)).view(float32)


@kernel
def mask_answers(answers: Ints, negative_ids: Ints, negatives: Floats) -> None:
    """Take a query's own answer out of its negatives, where it was drawn by chance."""
    for i in range(len(answers)):
        answer, row = answers[i], negatives[i]
        for j in range(len(row)):
            if negative_ids[j] == answer:
                row[j] = MASKED


@kernel
def softmax(
    positives: Floats,
    negatives: Floats,
    correction: float,
    scale: float,
    d_positives: Floats,
    d_negatives: Floats,
) -> float:
    """−p + log(exp(p) + Σ exp(q + correction))"""
    loss = 0.0
    for i in range(len(positives)):
        row, d_row = negatives[i], d_negatives[i]
        positive = positives[i] - float32(correction)
        top = max(positive, _largest(row))
        others = ZERO
        for j in range(len(row)):
            share = _exp(row[j] - top)
            d_row[j] = share
            others += share
        total = others + _exp(positive - top)
        factor = float32(scale) / total
        for j in range(len(row)):
            d_row[j] *= factor
        d_positives[i] = -others * factor
        loss += np.log(total) + (top - positive)
    return loss


@kernel
def pointwise(
    positives: Floats,
    negatives: Floats,
    offset: float,
    temperature: float,
    hinge_margin: float | None,
    scale: float,
    d_positives: Floats,
    d_negatives: Floats,
) -> float:
    """½(penalty(−p) + Σ a·penalty(q)), where a = softmax(temperature × q) counts as constant"""
    loss = 0.0
    for i in range(len(positives)):
        row, d_row = negatives[i], d_negatives[i]
        top = _largest(row)
        total = weighted = ZERO
        for j in range(len(row)):
            share = _exp(float32(temperature) * (row[j] - top))
            penalty, slope = _penalty_and_slope(row[j] + float32(offset), hinge_margin)
            d_row[j] = share * slope
            total += share
            weighted += share * penalty
        factor = float32(scale / 2) / total
        for j in range(len(row)):
            d_row[j] *= factor
        penalty, slope = _penalty_and_slope(-positives[i] - float32(offset), hinge_margin)
        d_positives[i] = -float32(scale / 2) * slope
        loss += float(penalty + weighted / total) / 2
    return loss


@kernel
def pairwise(
    positives: Floats,
    negatives: Floats,
    hinge_margin: float | None,
    scale: float,
    d_positives: Floats,
    d_negatives: Floats,
) -> float:
    """The mean of penalty(q − p)"""
    loss, count = 0.0, negatives.shape[1]
    for i in range(len(positives)):
        positive, row, d_row = positives[i], negatives[i], d_negatives[i]
        penalties = slopes = ZERO
        for j in range(count):
            penalty, slope = _penalty_and_slope(row[j] - positive, hinge_margin)
            d_row[j] = float32(scale / count) * slope
            penalties += penalty
            slopes += slope
        d_positives[i] = -float32(scale / count) * slopes
        loss += float(penalties) / count
    return loss
