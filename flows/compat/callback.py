"""Pauses training at the steps where a peer would log, validate or save."""

from abc import ABC, abstractmethod
from typing import NamedTuple, cast

from kgeflow.models.folder import StoredModel
from kgeflow.training.callbacks import TrainerCallback
from kgeflow.training.local.executor import LocalExecutor
from kgeflow.training.planning.plan import TrainingPlan
from kgeflow.training.status import Totals
from kgeflow.training.tables import Tables, embeddings
from kgeflow.training.trainer import Trainer


class MeanLosses(NamedTuple):
    """One worker's losses since they were last logged, as the peers print them."""

    positive: float
    negative: float
    loss: float  # without the penalty
    penalty: float
    phase_seconds: dict[str, float]  # sums, not means


class PeerCallback(TrainerCallback, ABC):
    """The base of the callbacks that print what a peer prints, at the steps where it does."""

    def on_fit_start(self, trainer: Trainer) -> None:
        self._logged = trainer.status.totals_by_worker

    def next_pause(self, trainer: Trainer) -> int:
        self._pause = self.pause_after(trainer.step)
        return self._pause

    def on_round_end(self, trainer: Trainer) -> None:
        if trainer.step == self._pause:
            self.on_pause(trainer)

    @abstractmethod
    def pause_after(self, step: int) -> int:
        """The next count of steps, over all workers, at which the peer would do something."""

    @abstractmethod
    def on_pause(self, trainer: Trainer) -> None:
        """Log, validate or save, whichever is due."""

    def take_mean_losses(self, trainer: Trainer) -> dict[int, MeanLosses]:
        """The means since the last call, for each worker that has trained meanwhile."""
        before = self._logged
        self._logged = trainer.status.totals_by_worker
        return {
            worker: _mean_losses(trainer.plan, worker, then, now)
            for worker, (then, now) in enumerate(zip(before, self._logged, strict=True))
            if now.triples > then.triples
        }


def _mean_losses(plan: TrainingPlan, worker: int, then: Totals, now: Totals) -> MeanLosses:
    triples = now.triples - then.triples
    penalty = now.loss.penalty - then.loss.penalty
    loss = (now.loss.total - then.loss.total - penalty) / triples
    positive = 2 * (now.loss.positive - then.loss.positive) / triples
    # The penalty is counted as if every batch were full.
    full_batch = min(plan.settings.train.batch_size, plan.partition.sizes[worker])
    mean_penalty = penalty / (full_batch * (now.steps - then.steps))
    seconds = {name: now.phase_seconds[name] - s for name, s in then.phase_seconds.items()}
    return MeanLosses(positive, 2 * loss - positive, loss, mean_penalty, seconds)


def current_tables(trainer: Trainer) -> Tables:
    """The tables and the optimiser's state, in place. The workers must be standing still."""
    return cast(LocalExecutor, trainer.executor).tables.tables


def current_model(trainer: Trainer) -> StoredModel:
    """The tables as a model that can be evaluated or written, without a copy."""
    trainer.executor.check_finite(trainer.step)
    dataset = trainer.plan.dataset
    return StoredModel(
        trainer.executor.folder,
        {"dataset_digest": dataset.digest},
        trainer.plan.scorer,
        embeddings(current_tables(trainer)),
        dataset.entities,
        dataset.relations,
    )
