"""Drawing batches. Each follows from the seed, the worker and the step, so there is no state."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kgeflow.arrays import RELATION, Floats, Ints, blocks
from kgeflow.kernels.shuffling import draw, key_for, permute
from kgeflow.models.known import AnswerIndex
from kgeflow.models.scorer import Scorer, Side
from kgeflow.settings.schema import Settings, steps_per_epoch
from kgeflow.training.step import limits
from kgeflow.training.step.negatives import negatives_for
from kgeflow.training.step.train_data import TrainData

SUBSAMPLING_SMOOTHING = 6  # added to a triple's frequency, as in the RotatE code


@dataclass(frozen=True)
class LazyMatrix:
    """A matrix that is too large to hold. Its rows are computed whenever they are asked for."""

    shape: tuple[int, ...]
    compute: Callable[[slice], NDArray[Any]]

    def __getitem__(self, rows: slice) -> NDArray[Any]:
        return self.compute(slice(*rows.indices(self.shape[0])))


Matrix = NDArray[Any] | LazyMatrix


def lazy_if_large(shape: tuple[int, ...], compute: Callable[[slice], NDArray[Any]]) -> Matrix:
    if math.prod(shape) > limits.MAX_NEGATIVES_HELD:
        return LazyMatrix(shape, compute)
    return compute(slice(0, shape[0]))


def matrix_blocks(matrix: Matrix) -> Iterator[NDArray[Any]]:
    """A matrix's rows, as many at a time as may be held."""
    height, width = matrix.shape
    return (matrix[rows] for rows in blocks(height, max(1, limits.MAX_NEGATIVES_HELD // width)))


@dataclass(frozen=True)
class Batch:
    """One step's positive triples, corrupted on one side, and their negatives.

    A positive is a query, (anchor, relation, ?), and its answer. Each chunk of consecutive
    positives shares one draw of negatives.
    """

    side: Side
    anchors: Ints  # [B] entity ids
    relations: Ints  # [B] rows of the relation table
    answers: Ints  # [B] entity ids
    weights: Floats  # [B] of each triple in the objective
    unit_weight: float  # that of a triple without an edge or subsampling weight
    negatives: Matrix  # [draws, n] entity ids: the drawn ones, then those from the batch
    chunk: int  # how many positives share a draw
    corrections: Matrix  # [draws, n]: −log of how often each negative is expected in a draw
    false_answers: Ints  # [B] known to be wrong for each query; empty without a file of those
    false_weights: Floats  # likewise; 0 for a query that has no such answer
    # Further answers to mask: spans [B, 2] into an array of entity ids.
    known_answers: tuple[Ints, Ints] | None
    candidate_relations: Ints  # the rows that relation prediction chooses among; empty if it is off
    group_starts: list[int]  # where the relation changes, if the model groups by relation

    def __len__(self) -> int:
        return len(self.anchors)

    def slices(self, max_size: int) -> Iterator[tuple[slice, slice]]:
        """Cut the positives into slices within one group, and give each with its draws.

        A slice has one draw that it shares, or a draw for each positive.
        """
        chunk_starts = range(0, len(self), self.chunk) if self.chunk > 1 else [0]
        for start, stop in pairwise(sorted({*chunk_starts, *self.group_starts, len(self)})):
            for rows in blocks(stop, max_size, start):
                yield rows, slice(rows.start // self.chunk, (rows.stop - 1) // self.chunk + 1)


@dataclass(frozen=True)
class Sampler:
    """Draws one worker's batches. Steps alternate sides, and each side has its own shuffling."""

    data: TrainData
    scorer: Scorer
    settings: Settings
    worker: int
    on_draw: Callable[[], None] = lambda: None  # a heartbeat, since a large draw takes long

    @property
    def unit_weight(self) -> float:
        """That of a full batch, or else the triples of a short one would weigh more."""
        return 1 / min(self.settings.train.batch_size, len(self.data.triples))

    def batch(self, step: int) -> Batch:
        side, chosen = self._choose(step)
        if self.data.kind_spans is not None:
            chosen = self._sort_by_kind(chosen, side, self.data.kind_spans)
        triples = self.data.triples.take(chosen, axis=0)
        negatives, corrections = self._negatives(step, triples[:, side.answer])
        group_starts = []
        if self.scorer.groups_by_relation:  # only now: the corrections assume a shuffled batch
            order = np.argsort(triples[:, RELATION], kind="stable")
            chosen = chosen[order]
            triples = triples[order]
            group_starts = (1 + np.flatnonzero(np.diff(triples[:, RELATION]))).tolist()

        columns = triples.T.astype(np.int64, order="C")
        unit_weight = self.unit_weight
        weights = self._weights(chosen, unit_weight)
        false_answers, false_weights = self._false_answers(step, columns.T, side, weights)
        return Batch(
            side=side,
            anchors=columns[side.anchor],
            relations=self.scorer.relation_rows(columns[RELATION], side),
            answers=columns[side.answer],
            weights=weights,
            unit_weight=unit_weight,
            negatives=negatives,
            chunk=self.settings.negatives.chunk,
            corrections=corrections,
            false_answers=false_answers,
            false_weights=false_weights,
            known_answers=self._known_answers(chosen, side),
            candidate_relations=self._candidate_relations,
            group_starts=group_starts,
        )

    def _choose(self, step: int) -> tuple[Side, Ints]:
        """A step's side, and the positions of its triples."""
        size = self.settings.train.batch_size
        total = len(self.data.triples)
        epoch, step_in_epoch = divmod(step, steps_per_epoch(total, size))
        index = step_in_epoch // len(Side)
        side = Side(step_in_epoch % len(Side))
        positions = np.arange(index * size, min((index + 1) * size, total))
        key = key_for(self.settings.train.seed, "pass", self.worker, epoch, side.name)
        return side, permute(positions, total, key)

    def _sort_by_kind(self, chosen: Ints, side: Side, kind_spans: Ints) -> Ints:
        """Bring answers of the same types together, so that a chunk's negatives suit most of it."""
        if self.scorer.groups_by_relation:  # which must decide the order, and implies the types
            keys = self.data.triples[chosen, RELATION]
        else:
            keys = kind_spans[self.data.triples[chosen, side.answer], 0]
        return chosen[np.argsort(keys, kind="stable")]

    def _negatives(self, step: int, answers: Ints) -> tuple[Matrix, Matrix]:
        """The negatives and their corrections, each [draws, n]."""
        wanted = self.settings.negatives
        shape = (math.ceil(len(answers) / wanted.chunk), wanted.total)
        source = negatives_for(self.data, self.settings, self.worker, step, answers)

        def draw_some(draws: slice) -> Ints:
            self.on_draw()
            return source.draw(draws)

        drawn = lazy_if_large(shape, draw_some)
        return drawn, lazy_if_large(shape, partial(source.corrections, drawn))

    def _weights(self, chosen: Ints, unit_weight: float) -> Floats:
        weights = np.full(len(chosen), unit_weight, np.float32)
        if self.settings.loss.subsampling and self.data.spans is not None:
            frequencies = np.diff(self.data.spans[chosen]).sum((1, 2))
            rarities = (frequencies + SUBSAMPLING_SMOOTHING) ** -0.5
            weights *= rarities / rarities.mean()
        return weights if self.data.weights is None else weights * self.data.weights[chosen]

    def _false_answers(
        self, step: int, triples: Ints, side: Side, weights: Floats
    ) -> tuple[Ints, Floats]:
        """Draw one known-false answer for each triple's query, and weigh it."""
        if self.data.known_false is None:
            return np.empty(0, np.int64), np.empty(0, np.float32)
        index, all_answers = self._false_index
        starts, stops = index.spans(triples, side.answer).T
        has_any = stops > starts
        key = key_for(self.settings.train.seed, "false", self.worker, step)
        [offsets] = draw(1, len(triples), 2**40, key) % np.maximum(1, stops - starts)
        answers = triples[:, side.answer].copy()  # a row that the step has anyway
        answers[has_any] = all_answers[(starts + offsets)[has_any]]
        return answers, self.settings.negatives.known_false_weight * weights * has_any

    @cached_property
    def _false_index(self) -> tuple[AnswerIndex, Ints]:
        assert self.data.known_false is not None
        index = AnswerIndex(self.data.known_false, [side.answer for side in Side])
        return index, index.answers()

    def _known_answers(self, chosen: Ints, side: Side) -> tuple[Ints, Ints] | None:
        data = self.data
        if not self.settings.negatives.mask_known or data.spans is None or data.known is None:
            return None
        return data.spans[chosen, side], data.known

    @cached_property
    def _candidate_relations(self) -> Ints:
        if not (self.settings.loss.relation_weight and self.scorer.definition.relation_query):
            return np.empty(0, np.int64)
        sides = Side if self.scorer.reciprocal else [Side.TAIL]
        return np.concatenate([self.scorer.relation_rows(self.data.relations, s) for s in sides])
