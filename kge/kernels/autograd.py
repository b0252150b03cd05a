"""What stands in for the kernels of an operator that has none: numpy, and torch for its gradient.

An operator costs far less than the comparator, so such a model loses little speed.
"""

from kgeflow.arrays import Floats, Ints
from kgeflow.kernels.rows import scatter_add
from kgeflow.models.definitions import Operator


def forward(
    operator: Operator,
    entity: Floats,
    anchors: Ints,
    relation: Floats,
    relations: Ints,
    sign: float,
    queries: Floats,
) -> None:
    queries[:] = operator(entity[anchors], relation[relations])


def backward(
    operator: Operator,
    entity: Floats,
    anchors: Ints,
    relation: Floats,
    relations: Ints,
    sign: float,
    d_queries: Floats,
    slots: Ints,
    d_entity: Floats,
    d_relation: Floats,
) -> None:
    import torch  # it is slow to import, and most models have kernels

    operands = [
        torch.from_numpy(rows).requires_grad_() for rows in (entity[anchors], relation[relations])
    ]
    d_anchors, d_relations = torch.autograd.grad(
        operator(*operands), operands, torch.from_numpy(d_queries), materialize_grads=True
    )
    scatter_add(d_anchors.contiguous().numpy(), slots, d_entity)
    scatter_add(d_relations.contiguous().numpy(), relations, d_relation)
