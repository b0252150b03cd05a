"""Charts as coordinates, which the page's template draws in SVG."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from kgeflow.arrays import Floats

WIDTH, HEIGHT = 400, 200


class Tick(NamedTuple):
    place: float
    text: str


@dataclass(frozen=True)
class Curve:
    title: str
    points: list[tuple[float, float]]
    across: list[Tick]
    up: list[Tick]

    @classmethod
    def of(cls, title: str, steps: Sequence[float], values: Sequence[float]) -> "Curve":
        across, up = _round_numbers(0, max(steps)), _round_numbers(min(values), max(values))

        def x(step: float) -> float:
            return round(float(np.interp(step, (across[0], across[-1]), (0, WIDTH))), 1)

        def y(value: float) -> float:
            return round(float(np.interp(value, (up[0], up[-1]), (HEIGHT, 0))), 1)

        return cls(
            title,
            list(zip(map(x, steps), map(y, values), strict=True)),
            [Tick(x(step), f"{step:,.10g}") for step in across],
            [Tick(y(value), f"{value:.4g}") for value in up],
        )


def flattened_to_a_plane(rows: Floats) -> Floats:
    """The first two principal components of the rows' directions, each scaled to 0 … 1."""
    directions = rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-30)
    left, *_ = np.linalg.svd(directions - directions.mean(axis=0), full_matrices=False)
    plane = np.pad(left[:, :2], [(0, 0), (0, max(0, 2 - left.shape[1]))])
    scaled: Floats = (plane - plane.min(axis=0)) / np.maximum(np.ptp(plane, axis=0), 1e-30)
    return scaled


def _round_numbers(lowest: float, highest: float) -> list[float]:
    """A few, evenly spaced, that enclose the range."""
    span = (highest - lowest) or abs(highest) / 10 or 1.0
    power = 10 ** math.floor(math.log10(span / 4))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= span / 5)
    first = math.floor(lowest / step)
    return [n * step for n in range(first, max(first + 1, math.ceil(highest / step)) + 1)]
