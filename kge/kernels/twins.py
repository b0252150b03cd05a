"""The kernels that stand in for each operator, transform, comparator and optimiser.

A kernel is the compiled twin of a plain definition, and tests hold every pair equal.
"""

from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import NamedTuple

from kgeflow.kernels import autograd, operators, optimizers, transforms
from kgeflow.kernels.comparators import dot, euclidean, manhattan, modulus, sine
from kgeflow.models import algebra
from kgeflow.models.comparators import DOT, EUCLIDEAN, MANHATTAN, MODULUS, SINE, Comparator
from kgeflow.models.definitions import PROJECTION, RADIUS, EntityTransform, Operator

Kernel = Callable[..., None]


class Twin(NamedTuple):
    """The kernels of an operator or of a transform."""

    forward: Kernel
    backward: Kernel
    sign: float = 1.0  # for an operator's kernels: 1 gives the tail query, and −1 the head query


_ADD = Twin(operators.add, operators.add_backward)
_MULTIPLY_COMPLEX = Twin(operators.multiply_complex, operators.multiply_complex_backward)
_HAMILTON = Twin(operators.multiply_quaternions, operators.multiply_quaternions_backward)
_BETWEEN = Twin(operators.quaternions_between, operators.quaternions_between_backward)
_CROSS = Twin(operators.cross, operators.cross_backward)
_MATVEC = Twin(operators.matvec, operators.matvec_backward)

FUSED_OPERATORS: dict[Operator, Twin] = {
    algebra.add: _ADD,
    algebra.subtract: _ADD._replace(sign=-1.0),
    algebra.multiply: Twin(operators.multiply, operators.multiply_backward),
    algebra.multiply_complex: _MULTIPLY_COMPLEX,
    algebra.multiply_conjugate: _MULTIPLY_COMPLEX._replace(sign=-1.0),
    algebra.multiply_quaternions: _HAMILTON,
    algebra.multiply_conjugate_quaternions: _HAMILTON._replace(sign=-1.0),
    algebra.quaternions_between: _BETWEEN,
    algebra.cross_from_head: _CROSS,
    algebra.cross_from_tail: _CROSS._replace(sign=-1.0),
    algebra.times_matrix: _MATVEC,
    algebra.matrix_times: _MATVEC._replace(sign=-1.0),
}

FUSED_COMPARATORS: dict[Comparator, ModuleType] = {
    DOT: dot,
    EUCLIDEAN: euclidean,
    MANHATTAN: manhattan,
    MODULUS: modulus,
    SINE: sine,
}

FUSED_TRANSFORMS: dict[EntityTransform, Twin] = {
    PROJECTION: Twin(transforms.project, transforms.project_backward),
    RADIUS: Twin(transforms.stretch, transforms.stretch_backward),
}

FUSED_OPTIMIZERS: dict[str, Kernel] = {
    "adagrad": optimizers.adagrad,
    "row_adagrad": optimizers.row_adagrad,
    "per_use_adagrad": optimizers.per_use_adagrad,
    "adam": optimizers.adam,
    "dense_adam": optimizers.adam,
}


def twin_of(operator: Operator) -> Twin:
    """An operator's kernels, or else functions that take the same arguments."""
    if operator in FUSED_OPERATORS:
        return FUSED_OPERATORS[operator]
    return Twin(partial(autograd.forward, operator), partial(autograd.backward, operator))
