"""Filling the shared arrays, and telling each worker where its work lies in them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from kgeflow.arrays import RELATION
from kgeflow.data.dataset import DATASET
from kgeflow.evaluation.queries import Queries
from kgeflow.models.scorer import Scorer
from kgeflow.training.ledger import WIDTH, Ledger
from kgeflow.training.messages import Job
from kgeflow.training.plan import Plan
from kgeflow.training.schedule import steps_by_worker
from kgeflow.training.shared import SharedArrays
from kgeflow.training.tables import Tables, lay_out, scorer_for
from kgeflow.training.validation import validation_sample


@dataclass(frozen=True)
class Workspace:
    scorer: Scorer
    tables: Tables
    ledger: Ledger
    validation_triples: int  # 0 when the run does not validate
    jobs: list[Job]

    @property
    def steps(self) -> list[int]:
        return [job.steps for job in self.jobs]


def prepare(plan: Plan, shared: SharedArrays, done: Sequence[int] = ()) -> Workspace:
    """The tables are left at zero. `done` has each worker's steps, if the run is resumed."""
    settings, dataset = plan.settings, plan.dataset
    scorer = scorer_for(settings, len(dataset.relations))
    tables = lay_out(
        scorer, len(dataset.entities), settings, lambda name, shape: shared.zeros(name, shape, "f4")
    )
    ledger = Ledger(shared.zeros("ledger", (settings.train.workers, WIDTH), np.float64))
    _share_graph(plan, shared)
    validation_triples = _share_validation(plan, shared)

    steps = steps_by_worker(settings.train, plan.partition.sizes, done)
    own_relations = plan.partition.whole_relations
    jobs = [
        Job(
            index=index,
            part=span,
            own_relations=own_relations[index],
            settings=settings.model_dump(),
            relation_count=len(dataset.relations),
            steps=steps[index],
            arrays=shared.handles,
        )
        for index, span in enumerate(plan.partition.spans)
    ]
    return Workspace(scorer, tables, ledger, validation_triples, jobs)


def _share_graph(plan: Plan, shared: SharedArrays) -> None:
    """The fields of `Part`, for the whole of train."""
    settings, dataset, size = plan.settings, plan.dataset, plan.graph.train_triples
    triples = shared.zeros("train.triples", (size, 3), np.int32)
    weights = None
    if dataset.is_weighted and settings.loss.edge_weights:
        weights = shared.zeros("train.weights", (size,), np.float32)
    with DATASET.reading(dataset.path / "train"):
        placer = plan.partition.placer(settings.train.seed)
        for batch, batch_weights in dataset.stream_weighted():
            places = placer(batch[:, RELATION])
            triples[places] = batch
            if weights is not None:
                weights[places] = batch_weights
    shared.share("train.entities", np.flatnonzero(dataset.entities.active))
    shared.share("train.relations", np.flatnonzero(dataset.relations.active))
    if settings.needs_known_answers:
        index = Queries.filtered_by(triples.astype(np.int64), dataset.stream("train"))
        shared.share("train.spans", index.spans)
        shared.share("train.known", index.known)


def _share_validation(plan: Plan, shared: SharedArrays) -> int:
    if not plan.settings.train.validate_every:
        return 0
    sample = validation_sample(plan.dataset, plan.settings.train.validation_triples)
    for name, array in sample._asdict().items():
        shared.share(f"validation.{name}", array)
    return len(sample.triples)
