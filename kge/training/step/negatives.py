"""The ways to draw a step's negatives. Each chunk of the step's positives has one draw of n."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from kgeflow.arrays import Floats, Ints
from kgeflow.kernels.rows import assign_slots
from kgeflow.kernels.shuffling import draw, draw_in_passes, key_for
from kgeflow.settings.schema import NegativeSettings, Settings
from kgeflow.training.step.train_data import TrainData

if TYPE_CHECKING:
    from kgeflow.training.step.sampler import Matrix

MEAN_COPIES_IN_POOL = 3  # more would follow the degrees more finely, and make a pass longer


@dataclass(frozen=True)
class Negatives(ABC):
    """One step's negatives. Any range of its draws can be computed alone, and again."""

    data: TrainData
    settings: Settings
    worker: int
    step: int
    answers: Ints  # [B]

    @abstractmethod
    def draw(self, draws: slice) -> Ints:
        """The entity ids: [draws, n]."""

    @abstractmethod
    def corrections(self, negatives: "Matrix", draws: slice) -> Floats:
        """−log of how often each of negatives[draws] is expected in its draw: [draws, n].

        This is the log-Q correction of a sampled softmax (Bengio and Senécal 2008).
        """

    @property
    def _wanted(self) -> NegativeSettings:
        return self.settings.negatives

    def _draw_below(self, size: int, count: int, draws: slice) -> Ints:
        """Independent samples of range(size): [draws, count]."""
        key = key_for(self.settings.train.seed, "negatives", self.worker, self.step)
        return draw(draws.stop - draws.start, count, size, key + draws.start)

    def _draw_uniformly(self, draws: slice) -> Ints:
        entities = self.data.entities
        return entities.take(self._draw_below(len(entities), self._wanted.count, draws))


class UniformNegatives(Negatives):
    """Every active entity is equally likely. Any `negatives.from_batch` follow those."""

    def draw(self, draws: slice) -> Ints:
        wanted = self._wanted
        drawn = self._draw_uniformly(draws)
        if not wanted.from_batch:
            return drawn
        positions = wanted.chunk * np.r_[draws][:, None] + np.arange(wanted.from_batch)
        return np.hstack([drawn, self.answers.take(positions, mode="wrap")])

    def corrections(self, negatives: "Matrix", draws: slice) -> Floats:
        wanted = self._wanted
        uniform = wanted.count / len(self.data.entities)
        if not wanted.from_batch:
            return np.full((draws.stop - draws.start, wanted.count), -math.log(uniform), np.float32)
        drawn = negatives[draws]
        size = len(self.answers)
        distinct, slots = assign_slots(np.concatenate([self.answers, drawn.ravel()]))
        in_batch = np.bincount(slots[:size], minlength=len(distinct)) / size
        corrections: Floats = -np.log(uniform + wanted.from_batch * in_batch, dtype=np.float32)
        return corrections[slots[size:]].reshape(drawn.shape)


class TypedNegatives(Negatives):
    """A draw starts with entities of the kinds of its chunk's answers, and the rest are uniform."""

    def draw(self, draws: slice) -> Ints:
        assert self.data.by_kind is not None
        count = self._wanted.typed_count
        starts, sizes = self._kinds_to_draw(draws)
        offsets = self._draw_below(2**40, count, draws) % sizes
        drawn = self._draw_uniformly(draws)
        drawn[:, :count] = self.data.by_kind[starts + offsets]
        return drawn

    def corrections(self, negatives: "Matrix", draws: slice) -> Floats:
        assert self.data.kind_spans is not None
        wanted = self._wanted
        drawn = negatives[draws]
        entities = len(self.data.entities)
        offsets = entities * np.arange(len(drawn))[:, None]
        lent = np.sort(offsets + self._kinds_to_draw(draws)[0], axis=None)
        spans = self.data.kind_spans.take(drawn, axis=0)
        own = offsets + spans[..., 0]
        turns = lent.searchsorted(own, "right") - lent.searchsorted(own)
        uniform = (wanted.count - wanted.typed_count) / entities
        expected = uniform + turns / (spans[..., 1] - spans[..., 0])
        corrections: Floats = -np.log(expected, dtype=np.float32)
        return corrections

    def _kinds_to_draw(self, draws: slice) -> tuple[Ints, Ints]:
        """The start and the size in `by_kind` of each typed negative's kind: two of [draws, n].

        A chunk's answers take turns to lend their kinds.
        """
        assert self.data.kind_spans is not None
        wanted = self._wanted
        firsts = wanted.chunk * np.r_[draws][:, None]
        lengths = np.minimum(wanted.chunk, len(self.answers) - firsts)
        positions = firsts + np.arange(wanted.typed_count) * lengths // wanted.typed_count
        spans = self.data.kind_spans.take(self.answers[positions], axis=0)
        return spans[..., 0], spans[..., 1] - spans[..., 0]


class StratifiedNegatives(Negatives):
    """The draws go through a shuffled pool of the entities, pass after pass, across the steps.

    Most of a softmax's sum comes from entities with many triples, so the pool has those more often.
    And no entity is drawn too seldom or too often by chance. Both make the gradients less noisy.
    """

    def draw(self, draws: slice) -> Ints:
        assert self.data.pool is not None
        wanted = self._wanted
        draws_per_step = math.ceil(self.settings.train.batch_size / wanted.chunk)
        first = (self.step * draws_per_step + draws.start) * wanted.count
        count = (draws.stop - draws.start) * wanted.count
        key = key_for(self.settings.train.seed, "pool", self.worker)
        places = draw_in_passes(first, count, len(self.data.pool), key)
        return self.data.pool.take(places).astype(np.int64).reshape(-1, wanted.count)

    def corrections(self, negatives: "Matrix", draws: slice) -> Floats:
        assert self.data.log_shares is not None
        return -math.log(self._wanted.count) - self.data.log_shares.take(negatives[draws])


def stratified_pool(entities: Ints, degrees: Ints) -> tuple[Ints, Floats]:
    """`TrainData.pool` and `log_shares`, for the active `entities` and every entity's degree.

    An entity's copies follow the square root of its degree, which did best on validation splits.
    """
    weights = np.sqrt(1 + degrees[entities])
    copies = np.maximum(1, np.rint(MEAN_COPIES_IN_POOL * weights / weights.mean())).astype(np.int64)
    log_shares = np.zeros(len(degrees), np.float32)
    log_shares[entities] = np.log(copies / copies.sum())
    return entities.astype(np.int32).repeat(copies), log_shares


def negatives_for(
    data: TrainData, settings: Settings, worker: int, step: int, answers: Ints
) -> Negatives:
    """A step's negatives, of the kind that `data` was loaded for."""
    kind: type[Negatives] = UniformNegatives
    if data.by_kind is not None:
        kind = TypedNegatives
    elif data.pool is not None:
        kind = StratifiedNegatives
    return kind(data, settings, worker, step, answers)
