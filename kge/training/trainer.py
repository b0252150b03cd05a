"""The train stage: a dataset becomes a model."""

import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from kgeflow.data.dataset import Dataset
from kgeflow.errors import InputError
from kgeflow.models.folder import HISTORY, MODEL, StoredModel
from kgeflow.progress import log
from kgeflow.settings.given import layered
from kgeflow.settings.recipes import recipe_settings
from kgeflow.storage import Json, PathLike, absolute, write_json
from kgeflow.training.loop import Loop
from kgeflow.training.plan import Plan, plan_training
from kgeflow.training.report import StopReason, TrainReport
from kgeflow.training.run import run
from kgeflow.training.saving import describe_tables, save_graph
from kgeflow.training.trials import Trials


def train(
    dataset: PathLike,
    out: PathLike,
    settings: Mapping[str, Any] | None = None,
    *,
    recipe: str | None = None,
) -> TrainReport:
    """Train on a dataset folder, and write the best model to the folder `out`.

    `settings` has dotted or nested keys, as in {"model.name": "RotatE", "train": {"epochs": 5}}.
    They override those of the `recipe`, and the rest are derived. If `out` was trained on the same
    triples with the same settings, it is left as it is.
    """
    given = layered(recipe_settings(recipe), settings)
    return carry_out(plan_training(dataset, given), absolute(out))


def carry_out(plan: Plan, target: Path) -> TrainReport:
    if _was_trained_by(plan, target):
        log.info("%s was trained on these triples with these settings already", target)
    else:
        with MODEL.writing(target) as draft:
            _train_into(draft, plan)
    return TrainReport(path=target, **MODEL.read_manifest(target)["report"])


def _was_trained_by(plan: Plan, folder: Path) -> bool:
    with suppress(InputError):
        return bool(StoredModel.open(folder).manifest.get("fingerprint") == plan.fingerprint)
    return False


def _train_into(folder: Path, plan: Plan) -> None:
    started, dataset = time.monotonic(), Dataset.open(plan.dataset)
    trials = Trials(plan, dataset, scratch=folder)
    plan = trials.best_plan()
    settings = plan.settings
    log.info(
        "Training %s, %d floats per entity, on %s triples with %d worker(s)",
        settings.model.name,
        settings.model.dim,
        f"{dataset.sizes['train']:,}",
        settings.train.workers,
    )
    save_graph(folder, dataset)
    scorer, loop, stopped_by = run(plan, dataset, folder, "train")

    write_json(folder / HISTORY, loop.history.curves() | {"trials": trials.records})
    manifest = {
        **settings.for_training(),
        **describe_tables(scorer, len(dataset.entities)),
        "dataset_digest": dataset.digest,
        "fingerprint": plan.fingerprint,
        "report": _report(loop, stopped_by, time.monotonic() - started),
    }
    MODEL.write_manifest(folder, manifest)


def _report(loop: Loop, stopped_by: StopReason, wall_seconds: float) -> Json:
    work, best_step = loop.history.total, loop.stopping.best_step
    return {
        "steps": work.steps,
        "seconds": loop.training_seconds,
        "triples_per_second": work.triples / loop.training_seconds if work.triples else 0.0,
        "resumed_from_step": 0,
        "wall_seconds": wall_seconds,
        "validation_seconds": loop.validation_seconds,
        "phase_seconds": work.phase_seconds,
        "stopped_by": stopped_by,
        "best_step": work.steps if best_step is None else best_step,
        "validation_mrr": loop.stopping.best_mrr,
    }
