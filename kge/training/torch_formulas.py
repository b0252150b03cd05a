"""Losses, penalties and optimisers in plain torch."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import softplus

from kgeflow.models.algebra import moduli
from kgeflow.settings.schema import LossSettings

ADAGRAD_EPSILON, ADAM_EPSILON = 1e-10, 1e-8
BETA_1, BETA_2 = 0.9, 0.999
NO_CHANCE = -1e30  # as a logit; a row of -inf would have a softmax of NaN


def losses(
    positives: Tensor, negatives: Tensor, masked: Tensor, corrections: Tensor, loss: LossSettings
) -> tuple[Tensor, Tensor]:
    """[...], [..., n] -> each query's loss [...], and its positive's part"""

    def cost(scores: Tensor) -> Tensor:
        return (
            softplus(scores) if loss.hinge_margin is None else (loss.hinge_margin + scores).relu()
        )

    def average(costs: Tensor, temperature: float) -> Tensor:
        logits = (temperature * negatives.detach()).masked_fill(masked, NO_CHANCE)
        return (logits.softmax(-1) * costs).masked_fill(masked, 0).sum(-1)

    none = torch.zeros_like(positives)
    if loss.name == "softmax":
        return softmax_losses(positives, negatives + corrections, masked), none
    if loss.pairwise:
        return average(cost(negatives - positives[..., None]), 0), none
    own = cost(-positives) / 2
    return own + average(cost(negatives), loss.adversarial_temperature) / 2, own


def softmax_losses(positives: Tensor, negatives: Tensor, masked: Tensor) -> Tensor:
    # As gaps: subtracting the positive afterwards would cancel a small loss's gradient to noise.
    gaps = (negatives - positives[..., None]).masked_fill(masked, NO_CHANCE)
    return torch.cat([torch.zeros_like(gaps[..., :1]), gaps], -1).logsumexp(-1)


def penalties(rows: Tensor, power: int, by_modulus: bool) -> Tensor:
    sizes: Tensor = moduli(rows) if by_modulus else rows.abs()
    return (sizes**power).sum(1)


# An optimiser takes the gradients of state[index]'s rows, updates that state, and gives the
# directions to descend.
Optimizer = Callable[[Tensor, Tensor, Tensor], Tensor]


def adagrad(gradients: Tensor, state: Tensor, index: Tensor) -> Tensor:
    state[index] = sums = state[index] + gradients**2
    return gradients / (sums.sqrt() + ADAGRAD_EPSILON)


def row_adagrad(gradients: Tensor, state: Tensor, index: Tensor) -> Tensor:
    """A row may repeat."""
    squares = (gradients**2).mean(1, keepdim=True)
    state.index_add_(0, index, squares)
    sums = state[index].maximum(squares)  # another worker may have overwritten it with less
    return gradients / (sums.sqrt() + ADAGRAD_EPSILON)


def adam(gradients: Tensor, state: Tensor, index: Tensor) -> Tensor:
    means, squares, updates = state[index].split(gradients.shape[1], 1)
    means = BETA_1 * means + (1 - BETA_1) * gradients
    squares = BETA_2 * squares + (1 - BETA_2) * gradients**2
    updates = updates + 1
    state[index] = torch.cat([means, squares, updates], 1)
    spreads = (squares / (1 - BETA_2**updates)).sqrt() + ADAM_EPSILON
    directions: Tensor = means / (1 - BETA_1**updates) / spreads
    return directions


OPTIMIZERS: dict[str, Optimizer] = {
    "adagrad": adagrad,
    "row_adagrad": row_adagrad,
    "per_use_adagrad": row_adagrad,
    "adam": adam,
    "dense_adam": adam,
}
