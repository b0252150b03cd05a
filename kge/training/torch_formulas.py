"""Losses, penalties and optimisers in plain torch."""

import math

import torch
from torch import Tensor
from torch.nn.functional import softplus

from kgeflow.models.algebra import moduli
from kgeflow.models.definitions import Numbers
from kgeflow.settings.schema import LossSettings, RegularizerSettings

ADAGRAD_EPSILON, ADAM_EPSILON = 1e-10, 1e-8
BETA_1, BETA_2 = 0.9, 0.999


def losses(
    positives: Tensor, negatives: Tensor, loss: LossSettings, sampled_share: float
) -> Tensor:
    """[B], [B, n] -> [B]"""

    def cost(scores: Tensor) -> Tensor:
        return (
            softplus(scores) if loss.hinge_margin is None else (loss.hinge_margin + scores).relu()
        )

    if loss.name == "softmax":
        logits = torch.cat([positives[:, None], negatives - math.log(sampled_share)], 1)
        return logits.logsumexp(1) - positives
    if loss.pairwise:
        return cost(negatives - positives[:, None]).mean(1)
    weights = (loss.adversarial_temperature * negatives.detach()).softmax(1)
    return (cost(-positives) + (weights * cost(negatives)).sum(1)) / 2


def penalty(rows: Tensor, numbers: Numbers, regularizer: RegularizerSettings) -> Tensor:
    if numbers is Numbers.PHASE:  # a rotation's modulus is always 1
        return rows.new_zeros(())
    if regularizer.name == "lp":
        return regularizer.weight * (rows.abs() ** regularizer.power).sum()
    sizes: Tensor = moduli(rows) if numbers is Numbers.COMPLEX else rows.abs()
    return regularizer.weight * (sizes**3).sum()


# An optimiser takes rows' gradients and state, and gives the directions to descend and new state.


def adagrad(gradients: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
    sums = state + gradients**2
    return gradients / (sums.sqrt() + ADAGRAD_EPSILON), sums


def row_adagrad(gradients: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
    sums = state + (gradients**2).mean(1, keepdim=True)
    return gradients / (sums.sqrt() + ADAGRAD_EPSILON), sums


def adam(gradients: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
    means, squares, updates = state.split(gradients.shape[1], 1)
    means = BETA_1 * means + (1 - BETA_1) * gradients
    squares = BETA_2 * squares + (1 - BETA_2) * gradients**2
    updates = updates + 1
    spreads = (squares / (1 - BETA_2**updates)).sqrt() + ADAM_EPSILON
    return means / (1 - BETA_1**updates) / spreads, torch.cat([means, squares, updates], 1)


OPTIMIZERS = {"adagrad": adagrad, "row_adagrad": row_adagrad, "adam": adam}
