"""The refit stage: a trained model goes on to learn the triples that were held out from it.

The result is a model folder whose tables have learned every triple, and which therefore cannot be
evaluated. So it keeps the model from before in a subfolder, for the metrics and the gate.
"""

import math
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from kgeflow.data.dataset import Dataset
from kgeflow.data.ingest.merging import merge_splits
from kgeflow.errors import InputError
from kgeflow.io.atomic import atomic_dir, link_files, output_lock, remove_dir
from kgeflow.io.folders import fingerprint_of
from kgeflow.models.folder import ATTACHMENTS, BEFORE_REFIT, HISTORY, MODEL, StoredModel
from kgeflow.runtime.progress import log
from kgeflow.settings.overrides import Overrides, merge_overrides
from kgeflow.training.callbacks import TrainerCallback
from kgeflow.training.checkpoint import checkpoints_of
from kgeflow.training.planning.plan import TrainingPlan, plan_training, plan_warm_start, shaped_like
from kgeflow.training.planning.warm_start import WarmStartSource
from kgeflow.training.stage import train_from_plan

LENGTH_SHARE = 0.25  # of a cold start's steps, and at least one epoch
# The weight of the held-out triples, which get fewer epochs than the rest have had. It was chosen
# on the validation splits of CoDEx-S and FB15k-237. At 4, CoDEx-S predicts other triples worse.
EMPHASIS = 2
FIXED_SETTINGS = {
    "loss.edge_weights": True,
    "train.validate_every": 0,
    "train.patience": 0,
    "train.trials": 0,
}


def refit_fingerprint(model: StoredModel) -> str:
    """The fingerprint that a model's refit has, on whichever machine it is made."""
    return fingerprint_of([model.manifest["fingerprint"], model.table_digests(), "refit"])


def refit(
    model: StoredModel,
    dataset: Dataset,
    target: Path,
    overrides: Overrides,
    callbacks: Sequence[TrainerCallback] = (),
) -> None:
    """Make `target` hold the refit of `model`, which was trained on `dataset` with `overrides`.

    A refit that was stopped goes on from its checkpoint.
    """
    fingerprint = refit_fingerprint(model)
    with suppress(InputError):
        if StoredModel.open(target).manifest["fingerprint"] == fingerprint:
            return
    held_out = dataset.sizes["valid"] + dataset.sizes["test"]
    log.info("Refitting, to learn the %s held-out triples too", f"{held_out:,}")
    work = checkpoints_of(target)
    with output_lock(MODEL, target):
        keeps_weights = model.manifest["loss"]["edge_weights"]
        whole = merge_splits(dataset, work / "dataset", keeps_weights, EMPHASIS)
        plan = _plan_refit(model, whole, overrides, has_work=held_out > 0)
        report = train_from_plan(plan, work / "model", resume=True, callbacks=callbacks)
        summary = {"triples": held_out, "steps": report.steps, "seconds": report.wall_seconds}

        with atomic_dir(MODEL, target) as folder:
            link_files(report.path, folder, MODEL.contents - {HISTORY})
            link_files(model.path, folder, {HISTORY})
            link_files(model.path, folder / BEFORE_REFIT, MODEL.files - ATTACHMENTS)
            manifest = model.manifest | {"fingerprint": fingerprint, "refit": summary}
            MODEL.write_manifest(folder, manifest)
        remove_dir(work)


def _plan_refit(
    model: StoredModel, whole: Dataset, overrides: Overrides, has_work: bool
) -> TrainingPlan:
    source = WarmStartSource.open(model.path, whole)
    overrides = merge_overrides(shaped_like(source, overrides), FIXED_SETTINGS)
    cold = plan_training(whole, overrides, is_warm=True).settings.train
    triples = whole.sizes["train"]
    one_epoch = cold.steps_per_epoch(triples)
    steps = max(one_epoch, math.ceil(LENGTH_SHARE * cold.length_for(triples))) if has_work else 0
    overrides = merge_overrides(overrides, {"train.steps": steps})
    return plan_warm_start(whole, overrides, source, stays_clean=False)
