"""Which kernels stand in for each operator, lens and comparator. Tests hold every pair equal."""

from collections.abc import Callable
from types import ModuleType
from typing import NamedTuple

from kgeflow.kernels import lenses, operators
from kgeflow.kernels.comparators import dot, euclidean, manhattan, modulus, sine
from kgeflow.models import algebra
from kgeflow.models.comparators import DOT, EUCLIDEAN, MANHATTAN, MODULUS, SINE, Comparator
from kgeflow.models.definitions import PROJECTION, RADIUS, Definition, Lens, Operator

Kernel = Callable[..., None]


class FusedOperator(NamedTuple):
    forward: Kernel
    backward: Kernel
    sign: float = 1.0


class FusedLens(NamedTuple):
    forward: Kernel
    backward: Kernel


_ADD = FusedOperator(operators.add, operators.add_backward)
_MULTIPLY_COMPLEX = FusedOperator(operators.multiply_complex, operators.multiply_complex_backward)
_CROSS = FusedOperator(operators.cross, operators.cross_backward)
_TRANSFORM = FusedOperator(operators.transform, operators.transform_backward)

FUSED_OPERATORS: dict[Operator, FusedOperator] = {
    algebra.add: _ADD,
    algebra.subtract: _ADD._replace(sign=-1.0),
    algebra.multiply: FusedOperator(operators.multiply, operators.multiply_backward),
    algebra.multiply_complex: _MULTIPLY_COMPLEX,
    algebra.multiply_conjugate: _MULTIPLY_COMPLEX._replace(sign=-1.0),
    algebra.cross_from_head: _CROSS,
    algebra.cross_from_tail: _CROSS._replace(sign=-1.0),
    algebra.times_matrix: _TRANSFORM,
    algebra.matrix_times: _TRANSFORM._replace(sign=-1.0),
}

FUSED_COMPARATORS: dict[Comparator, ModuleType] = {
    DOT: dot,
    EUCLIDEAN: euclidean,
    MANHATTAN: manhattan,
    MODULUS: modulus,
    SINE: sine,
}

FUSED_LENSES: dict[Lens, FusedLens] = {
    PROJECTION: FusedLens(lenses.project, lenses.project_backward),
    RADIUS: FusedLens(lenses.stretch, lenses.stretch_backward),
}


def is_fused(model: Definition) -> bool:
    """Whether the numba back end can train it."""
    operators = {model.tail_query, model.head_query, model.relation_query}
    return operators <= {*FUSED_OPERATORS, None} and model.lens in {*FUSED_LENSES, None}
