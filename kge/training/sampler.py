"""A worker's batches. Each follows from the seed, the worker and the step, so there is no state."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from kgeflow.arrays import RELATION, Ints, blocks
from kgeflow.kernels.shuffling import draw, key_for, permute
from kgeflow.models.scorer import Scorer, Side
from kgeflow.settings.schema import Settings, steps_per_epoch


@dataclass(frozen=True)
class Batch:
    side: Side
    anchors: Ints  # [B] entity ids
    relations: Ints  # [B] rows of the relation table
    answers: Ints  # [B] entity ids
    negatives: Ints  # [chunks, n] entity ids
    chunk: int  # how many consecutive positives share a row of `negatives`
    weight: float  # of each triple in the objective
    sampled_share: float  # n / the number of entities

    def __len__(self) -> int:
        return len(self.anchors)

    def slices(self, most: int) -> Iterator[tuple[slice, int]]:
        """Runs of at most `most` positives that share their negatives, each with its chunk."""
        for index, chunk in enumerate(blocks(len(self), self.chunk)):
            for rows in blocks(chunk.stop, most, chunk.start):
                yield rows, index


@dataclass(frozen=True)
class Sampler:
    """Steps alternate sides, and each side makes its own shuffled passes over the part."""

    part: Ints  # [n, 3]
    candidates: Ints  # the entities that may be negatives
    scorer: Scorer
    settings: Settings
    worker: int

    def batch(self, step: int) -> Batch:
        size, seed = self.settings.train.batch_size, self.settings.train.seed
        epoch, step_in_epoch = divmod(step, steps_per_epoch(len(self.part), size))
        index, side = step_in_epoch // len(Side), Side(step_in_epoch % len(Side))

        positions = np.arange(index * size, min((index + 1) * size, len(self.part)))
        order = key_for(seed, "pass", self.worker, epoch, side.name)
        triples = self.part.take(permute(positions, len(self.part), order), axis=0)
        columns = triples.T.astype(np.int64, order="C")

        count, chunk = self.settings.negatives.count, self.settings.negatives.chunk
        choice = key_for(seed, "negatives", self.worker, step)
        drawn = draw(math.ceil(len(positions) / chunk), count, len(self.candidates), choice)
        return Batch(
            side=side,
            anchors=columns[side.anchor],
            relations=self.scorer.relation_rows(columns[RELATION], side),
            answers=columns[side.answer],
            negatives=self.candidates.take(drawn),
            chunk=chunk,
            # Not 1 / len(positions): the triples of a pass's short last batch would weigh more.
            weight=1 / min(size, len(self.part)),
            sampled_share=count / len(self.candidates),
        )
