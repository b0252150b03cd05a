"""Which entities each bucket has, and which buckets the buffer holds when."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from kgeflow.arrays import Ints
from kgeflow.settings.schema import TrainSettings

EMPTY = -1  # in the place of a bucket, for the slot that is being written and read
MIN_BLOCKS_PER_BUCKET = 32  # more would mix the entities better, and make the disk seek more
ALIGNED_ROWS = 1024  # so many rows of any width fill whole pages, as direct I/O requires


@dataclass(frozen=True)
class BucketLayout:
    """The sizes of a table's buckets, and the states that the buffer goes through in an epoch.

    The table is cut into blocks of consecutive rows, and a bucket is some of those blocks. The
    buffer has a slot for each bucket that is `held`, and one more if there are others.
    """

    entities: int
    buckets: int
    held: int

    @classmethod
    def of(cls, entities: int, settings: TrainSettings) -> Self:
        return cls(entities, settings.buckets, settings.buckets_in_memory)

    @property
    def block_rows(self) -> int:
        rows = max(1, self.entities // (self.buckets * MIN_BLOCKS_PER_BUCKET))
        return rows if rows < ALIGNED_ROWS else rows - rows % ALIGNED_ROWS

    @property
    def blocks_per_bucket(self) -> int:
        return math.ceil(self.entities / (self.buckets * self.block_rows))

    @property
    def bucket_rows(self) -> int:
        return self.blocks_per_bucket * self.block_rows

    @property
    def padded_rows(self) -> int:
        """The rows of all the buckets. Those past the last entity are never used."""
        return self.buckets * self.bucket_rows

    @property
    def slots(self) -> int:
        return min(self.held + 1, self.buckets)

    @property
    def buffer_rows(self) -> int:
        return self.slots * self.bucket_rows

    def shuffle_blocks(self, generator: np.random.Generator) -> Ints:
        """Give each bucket a random choice of the blocks: [buckets, blocks_per_bucket]."""
        blocks = generator.permutation(self.buckets * self.blocks_per_bucket)
        return np.sort(blocks.reshape(self.buckets, -1))

    @cached_property
    def states(self) -> Ints:
        """The bucket in each slot, or EMPTY: [states, slots]. Any two buckets meet in some state.

        This is Marius's order, BETA. All but one of the buckets in memory stay while the unfinished
        ones visit. They have then met every bucket, and are replaced. Each state brings one bucket,
        into the slot that was empty, so it can be read during the state before.
        """
        state = [*range(self.held), EMPTY][: self.slots]
        states = [state.copy()]

        def swap(leaving: int, coming: int) -> None:
            state[state.index(EMPTY)] = coming
            state[state.index(leaving)] = EMPTY
            states.append(state.copy())

        *staying, visitor = range(self.held)
        waiting = list(range(self.held, self.buckets))
        while waiting:
            for index, coming in enumerate(waiting):
                swap(visitor, coming)
                waiting[index], visitor = visitor, coming
            for finished, coming in zip(staying, waiting, strict=False):
                swap(finished, coming)
            staying, waiting = waiting[: len(staying)], waiting[len(staying) :]
        return np.array(states)

    def choose_states(self, heads: Ints, tails: Ints, generator: np.random.Generator) -> Ints:
        """For each pair of buckets, draw one of the states that hold both.

        Taking the first would leave most states with only the triples of their newest bucket.
        """
        starts, states = self._states_by_pair
        pairs = heads * self.buckets + tails
        firsts = starts[pairs]
        offsets = generator.random(len(pairs)) * (starts[pairs + 1] - firsts)
        chosen: Ints = states[firsts + offsets.astype(np.int64)]
        return chosen

    @cached_property
    def _states_by_pair(self) -> tuple[Ints, Ints]:
        """Where each pair of buckets starts in a list of the states that hold it, and that list."""
        held = self.states[self.states != EMPTY].reshape(-1, self.held)
        pairs = (held[:, :, None] * self.buckets + held[:, None, :]).ravel()
        order = np.argsort(pairs, kind="stable")
        return np.searchsorted(pairs[order], np.arange(self.buckets**2 + 1)), order // self.held**2
