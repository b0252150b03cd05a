"""The evaluate stage, as `kgeflow.evaluate` offers it."""

import os
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import TYPE_CHECKING

from kgeflow.devices.discovery import DeviceSpec
from kgeflow.distributed.env import DistributedEnv
from kgeflow.errors import InputError, as_labels
from kgeflow.evaluation.evaluator import Evaluation, Scope
from kgeflow.evaluation.metrics import (
    EvaluationReport,
)
from kgeflow.io.folders import PathLike
from kgeflow.loading import model_folder
from kgeflow.settings.derived import check_consistent
from kgeflow.settings.overrides import merge_overrides, section
from kgeflow.settings.schema import EvaluationSettings

if TYPE_CHECKING:
    from kgeflow.distributed.group import ProcessGroup


def evaluate(
    model: PathLike,
    dataset: PathLike,
    split: str = "test",
    shards: int | None = None,
    *,
    relations: str | Iterable[str] | None = None,
    baseline: bool = False,
    embeddings_only: bool = False,
    typed: bool = False,
    candidates: int | Iterable[str] | None = None,
    plus_by_degree: int = 0,
    filtered: bool = True,
    share: float = 1.0,
    auc_pr_tails: Sequence[str] | None = None,
    device: DeviceSpec = "auto",
    distributed: bool = False,
) -> EvaluationReport:
    """Measure how well a model predicts the triples that were held out of its training.

    Each triple of the split is asked twice, once with its tail hidden and once with its head
    hidden. The model scores every entity as the answer, and the metrics say how near the top the
    hidden one came. The model and the dataset are matched by label, so their ids need not agree.

    Args:
        model: A model folder, such as `train` writes, or a registered version's `models:/` URI.
        dataset: A dataset folder, such as `ingest` writes.
        split: Which of the dataset's triples to rank: "valid" to choose between models, "test"
            for a final figure, or "train".
        shards: How many parts the split is cut into, for threads to rank side by side. By default,
            one for each core. It does not change the result.
        relations: Rank only the triples of the relation, or the relations, with these labels.
        baseline: Also rank the same queries by popularity, for the report's `baseline`.
        embeddings_only: Rank as if the model had no second stage, which is quicker.
        typed: Rank each answer only among the entities whose type suits the relation, and those of
            unknown type.
        candidates: Rank each answer against this many sampled entities, and not against all. It
            is quicker on a large graph, but the metrics come out higher. Or give the labels of the
            entities to rank against. A query whose answer is not among them is then left out.
        plus_by_degree: With sampled `candidates`, draw this many more in proportion to their
            degree, which is the number of training triples that an entity is in.
        filtered: Leave a query's other true answers, from any split, out of its ranking. Otherwise
            a model loses rank for putting one right answer above another.
        share: Rank only this share of the split's triples: above 0, and at most 1. The sample is
            the same every time.
        auc_pr_tails: Labels of entities. Each triple is then also scored with each of them as its
            tail, and the report's `auc_pr` says how well the scores pick out the true tails.
        device: Where to compute: "cpu", "cuda", a list of GPUs such as "cuda:0,cuda:1", or "auto"
            for a GPU if there is one. It does not change the result.
        distributed: Share the work among the processes that torchrun has started, each of which
            must make this call, and reads only its part of the entity table. `shards` is then not
            used. Outside torchrun it has no effect.

    Returns:
        The metrics, in all, by side and by relation.

    Raises:
        InputError: If a folder is missing or damaged, an argument is invalid, the split is empty,
            or the model shares no labels with it.
    """
    if isinstance(candidates, str | os.PathLike) and not str(candidates).isdecimal():
        raise InputError(
            f"The candidates cannot be {candidates!r}. Give a number, or a list of labels."
        )
    is_listed = isinstance(candidates, Iterable) and not isinstance(candidates, str)
    scope = Scope(
        relations=as_labels(relations, "relations"),
        candidates=as_labels(candidates, "candidates") if is_listed else None,
        baseline=baseline,
        embeddings_only=embeddings_only,
    )
    request = {
        "candidates": None if is_listed else candidates,
        "plus_by_degree": plus_by_degree,
        "share": share,
        "filtered": filtered,
        "typed": typed,
    }
    overrides = merge_overrides({"evaluation": request})
    check_consistent(overrides)
    settings = section(overrides, "evaluation", EvaluationSettings)
    with _join_torchrun() if distributed else nullcontext() as group:
        evaluation = Evaluation(
            model_folder(model), dataset, split, shards, settings, device, group, scope
        )
        auc_pr = None if auc_pr_tails is None else evaluation.auc_pr(auc_pr_tails)
        return replace(evaluation.rank_all(), auc_pr=auc_pr)


def _join_torchrun() -> AbstractContextManager["ProcessGroup | None"]:
    """Join the other processes, if torchrun started this one."""
    env = DistributedEnv.detect()
    if not env:
        return nullcontext()
    from kgeflow.distributed.group import join_group  # torch is slow to import

    return join_group(env)
