"""Planning a run that begins from a trained model."""

import math
from dataclasses import replace

from kgeflow.data.dataset import Dataset
from kgeflow.progress import log
from kgeflow.settings.given import LENGTHS, Given
from kgeflow.storage import fingerprint_of
from kgeflow.training.parent import DIM, WEIGHT, Parent
from kgeflow.training.plan import Plan, plan_training
from kgeflow.training.tables import scorer_for

SHAPE = ("model.name", DIM, "model.gamma", "model.reciprocal")
WEIGHT_DEPENDS_ON = ("loss.name", "regularizer.name", "regularizer.over", "regularizer.power")
LEAST_SHARE = 1 / 8  # of a cold run's length
SHARE_FOR_UNSEEN = 2  # so a graph that is half new is trained in full


def shaped_like(parent: Parent, given: Given) -> Given:
    """The parent's model and width, unless another model is asked for."""
    is_same = given.get("model.name") in (None, parent.settings["model.name"])
    return {key: parent.settings[key] for key in SHAPE} | given if is_same else given


def plan_warm_start(dataset: Dataset, given: Given, parent: Parent, stays_clean: bool) -> Plan:
    """A cold plan, with the reason logged, if the parent does not fit.

    If the parent has seen held-out triples, the run either `stays_clean` by starting cold, or
    marks its metrics.
    """
    cold = plan_training(dataset, given)
    tuned = _tuned(parent, cold)
    derived = tuned | _length(parent, cold) | {"train.lr_decay_share": 1}
    warm = plan_training(dataset, derived, given, {"train.trials": 0})
    mismatch = parent.mismatch(scorer_for(warm.settings, len(dataset.relations)))
    if reason := mismatch or (stays_clean and parent.contamination):
        log.warning("Starting cold, not from %s: %s", parent.model.path, reason)
        return cold
    log.info("Starting warm from %s", parent.model.path)
    if parent.contamination:
        log.warning("The metrics will be marked as contaminated: %s", parent.contamination)
    fingerprint = fingerprint_of([warm.fingerprint, parent.digest])
    lineage = parent.lineage | {"tuned": tuned}
    return replace(warm, given=given, fingerprint=fingerprint, parent=parent, lineage=lineage)


def _tuned(parent: Parent, cold: Plan) -> Given:
    """Trials are not run again, so what they chose is kept where it still applies."""
    settings = cold.settings.flat()
    applies = {
        DIM: parent.tuned.get(DIM) == 2 * cold.settings.model.dim,
        WEIGHT: all(parent.settings.get(key) == settings[key] for key in WEIGHT_DEPENDS_ON),
    }
    return {k: value for k, value in parent.tuned.items() if applies[k] and k not in cold.given}


def _length(parent: Parent, cold: Plan) -> Given:
    """Longer if much of the graph is new, or if the parent's own training was cut short."""
    train = cold.settings.train
    if not cold.given.keys().isdisjoint(LENGTHS) or not train.epochs:
        return {}
    owed = 0 if parent.epochs is None else 1 - parent.epochs / train.epochs
    share = min(1, max(LEAST_SHARE, SHARE_FOR_UNSEEN * parent.unseen_share, owed))
    steps = math.ceil(share * train.length_for(cold.graph.train_triples))
    if share == LEAST_SHARE and train.validate_every:  # too short to overfit, so only at its end
        return {"train.steps": steps, "train.validate_every": steps}
    return {"train.steps": steps}
