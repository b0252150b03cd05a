"""Which kernels stand in for each operator and comparator. Tests hold every pair equal."""

from collections.abc import Callable
from typing import NamedTuple

from kgeflow.kernels import comparators, operators
from kgeflow.models import algebra
from kgeflow.models.comparators import DOT, EUCLIDEAN, MODULUS, Comparator
from kgeflow.models.definitions import Operator

Kernel = Callable[..., None]


class FusedOperator(NamedTuple):
    forward: Kernel
    backward: Kernel
    sign: float = 1.0


class FusedComparator(NamedTuple):
    paired: Kernel
    paired_backward: Kernel
    crossed: Kernel
    crossed_backward: Kernel


_ADD = FusedOperator(operators.add, operators.add_backward)
_MULTIPLY_COMPLEX = FusedOperator(operators.multiply_complex, operators.multiply_complex_backward)

FUSED_OPERATORS: dict[Operator, FusedOperator] = {
    algebra.add: _ADD,
    algebra.subtract: _ADD._replace(sign=-1.0),
    algebra.multiply: FusedOperator(operators.multiply, operators.multiply_backward),
    algebra.multiply_complex: _MULTIPLY_COMPLEX,
    algebra.multiply_conjugate: _MULTIPLY_COMPLEX._replace(sign=-1.0),
}

FUSED_COMPARATORS: dict[Comparator, FusedComparator] = {
    DOT: FusedComparator(
        comparators.dot_paired,
        comparators.dot_paired_backward,
        comparators.dot_crossed,
        comparators.dot_crossed_backward,
    ),
    EUCLIDEAN: FusedComparator(
        comparators.euclidean_paired,
        comparators.euclidean_paired_backward,
        comparators.euclidean_crossed,
        comparators.euclidean_crossed_backward,
    ),
    MODULUS: FusedComparator(
        comparators.modulus_paired,
        comparators.modulus_paired_backward,
        comparators.modulus_crossed,
        comparators.modulus_crossed_backward,
    ),
}
