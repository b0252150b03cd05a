"""Fitting the probabilities of answers, and measuring how well they hold."""

import numpy as np

from kgeflow.arrays import Bools, Floats
from kgeflow.inference.reranking.reranker import sigmoid
from kgeflow.io.folders import Json

PRIOR_STRENGTH = 2.0
NEWTON_STEPS = 50
RELIABILITY_BINS = 10


def fit_calibration(inputs: Floats, is_right: Bools, counts: Floats | float = 1.0) -> Floats:
    """Fit a logistic regression on inputs [n, m], by Newton's method. `counts` weighs the rows.

    With few answers to learn from, it stays near the first input alone, which is a log-odds too.
    """
    prior: Floats = np.eye(inputs.shape[1])[0]

    def loss(weights: Floats) -> float:
        logits = inputs @ weights
        penalty = PRIOR_STRENGTH / 2 * ((weights - prior) ** 2).sum()
        return float((counts * (np.logaddexp(0, logits) - is_right * logits)).sum() + penalty)

    weights = prior
    for _ in range(NEWTON_STEPS):
        chances = sigmoid(inputs @ weights)
        gradient = inputs.T @ (counts * (chances - is_right)) + PRIOR_STRENGTH * (weights - prior)
        variances = counts * chances * (1 - chances)
        curvature = inputs.T * variances @ inputs + PRIOR_STRENGTH * np.eye(len(prior))
        step = np.linalg.solve(curvature, gradient)
        if np.abs(step).max() < 1e-6:
            break
        before = loss(weights)
        while loss(weights - step) > before:
            step /= 2
        weights = weights - step
    return weights


def discount_test_triples(
    inputs: Floats, is_right: Bools, stand_ins: tuple[Floats, Bools]
) -> Floats:
    """How much each candidate counts: the chance that it is not a test triple, which looks wrong.

    `stand_ins` has the inputs of candidates that were not asked about, and whether valid has each.
    Test triples are about as common, so those odds are the share of test triples among the
    candidates that look wrong (Elkan and Noto 2008).
    """
    log_odds = inputs @ fit_calibration(*stand_ins)
    return np.where(is_right, 1, 1 - np.exp(np.minimum(log_odds, 0)))


def reliability(probabilities: Floats, is_right: Bools, counts: Floats | float = 1.0) -> list[Json]:
    """For each tenth of the scale: its answers' mean probability, and the share that was right."""
    bins = np.minimum(probabilities * RELIABILITY_BINS, RELIABILITY_BINS - 1).astype(int)
    totals = np.bincount(bins, np.broadcast_to(counts, bins.shape))
    shares = np.bincount(bins, is_right) / totals.clip(1)
    return [
        {
            "probability": float(probabilities[bins == own].mean()),
            "right": float(shares[own]),
            "answers": int((bins == own).sum()),
        }
        for own in np.unique(bins)
    ]


def calibration_error(bins: list[Json]) -> float:
    """The mean distance between probability and outcome, over `reliability`'s answers."""
    distances = [abs(own["probability"] - own["right"]) for own in bins]
    return float(np.average(distances, weights=[own["answers"] for own in bins]))
