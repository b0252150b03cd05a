"""Tuning by trials: short fits that choose the regulariser's weight and the width on validation.

A graph's statistics cannot decide these. Two graphs of the same size and density can want
regularisers that are ten times apart.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from statistics import geometric_mean

import numpy as np

from kgeflow.io.folders import Json
from kgeflow.runtime.progress import log
from kgeflow.settings.derived import rounded
from kgeflow.settings.overrides import Overrides, format_overrides
from kgeflow.settings.trials import heaviest_weight, longer_settings, trial_settings
from kgeflow.training.planning.plan import TrainingPlan, plan_training
from kgeflow.training.planning.warm_start import DIM, WEIGHT
from kgeflow.training.trials import plan_trial

WEIGHT_RATIO = 3  # between neighbouring candidates
FULL_LENGTH_WEIGHT_FACTOR = 1.3  # a longer run overfits more than its trial
UNDERFITTING_WEIGHT_FACTOR = 0.65  # a trial's few steps are noisy, which a regulariser damps
MIN_GAIN_TO_WIDEN = 1.03  # the ratio of MRRs that is worth twice the floats
MRR_NOISE = 0.001


def tune(
    plan: TrainingPlan, trials: list[Json], run_trial: Callable[[TrainingPlan], float]
) -> TrainingPlan:
    """Return the plan with the settings that the trials chose. It keeps its fingerprint.

    `run_trial` gives a validation MRR. Each result is added to `trials`, and a trial that is there
    already, from before a checkpoint, is not run again.
    """
    train = plan.settings.train
    first_weight = plan.settings.regularizer.weight
    is_weight_fixed = _is_weight_fixed(plan)
    wider = plan.wider_dim
    if not _has_trials(plan):
        return plan

    log.info("Up to %d short trials choose the settings, and then training starts", train.trials)

    def mrr_with(candidate: Overrides) -> float:
        for trial in trials:
            if trial["settings"] == candidate:
                return float(trial["validation_mrr"])
        shortened = trial_settings(plan.settings, plan.graph)
        mrr = run_trial(plan_trial(plan.dataset, plan.overrides, shortened, candidate))
        log.info("With %s, the validation MRR is %.4f", format_overrides(candidate), mrr)
        trials.append({"settings": candidate, "validation_mrr": mrr})
        return mrr

    budget = 1 if is_weight_fixed else train.trials - bool(wider)
    heaviest = heaviest_weight(plan.settings, plan.graph)
    mrrs = hill_climb(lambda weight: mrr_with({WEIGHT: weight}), first_weight, heaviest, budget)
    best = max(mrrs, key=mrrs.__getitem__)

    # A model that did no better with a lighter regulariser has no need of more floats either.
    may_underfit = budget == 1 or best < first_weight
    is_widened = False
    if wider and may_underfit:
        is_widened = mrr_with({WEIGHT: best, DIM: wider}) > MIN_GAIN_TO_WIDEN * mrrs[best]

    chosen: Overrides = {}
    if budget > 1 and (peak := interpolate_peak(mrrs)) != first_weight:  # which suits a whole run
        factor = UNDERFITTING_WEIGHT_FACTOR if is_widened else FULL_LENGTH_WEIGHT_FACTOR
        chosen[WEIGHT] = rounded(factor * peak)
    if is_widened:
        chosen |= _widened_settings(plan)
    before = plan.settings.flat()
    changes = {key: value for key, value in chosen.items() if value != before[key]}
    log.info("The trials chose %s", format_overrides(changes) or "to change nothing")
    return _replan(plan, chosen)


def settled_settings(plan: TrainingPlan) -> Overrides:
    """Those of a plan's settings that its trials cannot change."""
    settings = plan.settings.flat()
    if not _has_trials(plan):
        return settings
    other = {} if _is_weight_fixed(plan) else {WEIGHT: settings[WEIGHT] / WEIGHT_RATIO}
    changed = _replan(plan, other | _widened_settings(plan)).settings.flat()
    return {key: value for key, value in settings.items() if changed[key] == value}


def _has_trials(plan: TrainingPlan) -> bool:
    has_choice = bool(plan.wider_dim) or not _is_weight_fixed(plan)
    return plan.settings.train.trials >= 2 and has_choice


def _is_weight_fixed(plan: TrainingPlan) -> bool:
    return WEIGHT in plan.overrides or not plan.settings.regularizer.weight


def _widened_settings(plan: TrainingPlan) -> Overrides:
    """More floats, if the plan allows them, and then a longer run too."""
    if not plan.wider_dim:
        return {}
    longer = longer_settings(plan.settings, plan.graph) if plan.has_derived_length else {}
    unset = {key: value for key, value in longer.items() if key not in plan.overrides}
    return {DIM: plan.wider_dim} | unset


def _replan(plan: TrainingPlan, chosen: Overrides) -> TrainingPlan:
    train = plan.settings.train
    # These would be derived anew, and otherwise, now that more settings are given.
    kept = {f"train.{key}": getattr(train, key) for key in ("trials", "patience", "precision")}
    tuned = plan_training(plan.dataset, plan.overrides | kept | chosen)
    return replace(tuned, fingerprint=plan.fingerprint)


def hill_climb(
    mrr_of: Callable[[float], float], start: float, heaviest: float, budget: int
) -> dict[float, float]:
    """Try `start`, then go on at whichever end is clearly best. Return MRRs by rising weight."""
    mrrs = {start: mrr_of(start)}

    def is_clearly_best(end: float) -> bool:
        return all(mrrs[end] > mrr + MRR_NOISE for weight, mrr in mrrs.items() if weight != end)

    while len(mrrs) < budget:
        if is_clearly_best(min(mrrs)):
            weight = rounded(min(mrrs) / WEIGHT_RATIO)
        elif is_clearly_best(max(mrrs)) and max(mrrs) * WEIGHT_RATIO <= heaviest:
            weight = rounded(max(mrrs) * WEIGHT_RATIO)
        else:
            break
        mrrs[weight] = mrr_of(weight)
    return dict(sorted(mrrs.items()))


def interpolate_peak(mrrs: dict[float, float]) -> float:
    """The best weight: the top of a parabola through it and its neighbours, if it has both.

    If it has one neighbour, and that did as well, the peak is halfway between them.
    """
    weights = list(mrrs)
    values = list(mrrs.values())
    best = values.index(max(values))
    near = slice(max(0, best - 1), best + 2)
    if len(values[near]) < 3:
        is_tied = min(values[near]) >= values[best] - MRR_NOISE
        return geometric_mean(weights[near]) if is_tied else weights[best]
    curvature, slope, _ = np.polyfit(np.log(weights[near]), values[near], 2)
    return math.exp(-slope / (2 * curvature))
