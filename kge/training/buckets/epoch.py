"""One epoch on disk: its buckets, and the triples and steps of each of the buffer's states."""

import shutil
from pathlib import Path
from typing import NamedTuple

import numpy as np

from kgeflow.arrays import HEAD, RELATION, TAIL, Floats, Ints
from kgeflow.data.dataset import DATASET
from kgeflow.data.partition import apportion
from kgeflow.io.spilling import append_by_file
from kgeflow.kernels.shuffling import key_for
from kgeflow.models.scorer import Side
from kgeflow.training.buckets.layout import EMPTY, BucketLayout
from kgeflow.training.planning.plan import TrainingPlan

RECORD = np.dtype([("triple", np.int32, 3), ("weight", np.float32), ("worker", np.int32)])


class Subgraph(NamedTuple):
    """The entities in the buffer in one state, and the triples that it trains on."""

    ids: Ints  # [buffer rows]: each row's entity, or EMPTY
    copies: Ints  # [buffer rows]: how often each is listed among the possible negatives
    triples: Ints  # [n, 3], with the buffer's rows for entities, one worker's after another's
    weights: Floats  # [n]


class Epoch:
    """Groups the entities into buckets anew, and sorts the triples into a file for each state.

    It all follows from the seed and the epoch's `number`, so a checkpoint needs none of it.
    """

    def __init__(self, plan: TrainingPlan, layout: BucketLayout, number: int, folder: Path) -> None:
        """Whatever `folder` held is replaced."""
        self.number = number
        self._layout = layout
        self._folder = folder
        self._key = key_for(plan.settings.train.seed, "buckets", number)
        generator = np.random.default_rng(self._key)
        self._blocks = layout.shuffle_blocks(generator)
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        self.sizes = np.zeros((len(layout.states), plan.settings.train.workers), np.int64)
        self._degrees = np.zeros(layout.buckets, np.int64)  # the heads and tails in each bucket
        self._sort_triples(plan, generator)
        steps = np.transpose([_steps_by_state(own, plan) for own in self.sizes.T])
        # [states + 1, workers]: each worker's steps in the run when a state begins.
        self.first_steps = number * steps.sum(0) + np.pad(steps.cumsum(0), [(1, 0), (0, 0)])

    def state_of(self, worker: int, step: int) -> int:
        """The state in which a worker takes one of this epoch's steps."""
        return int(np.searchsorted(self.first_steps[:, worker], step, side="right")) - 1

    def blocks_by_slot(self, state: int) -> dict[int, Ints]:
        """What the buffer holds in a state. It is nothing after the last."""
        buckets = self._layout.states[state : state + 1].ravel()
        return {slot: self._blocks[own] for slot, own in enumerate(buckets) if own != EMPTY}

    def read(self, state: int) -> Subgraph:
        layout = self._layout
        ids = np.full((layout.slots, layout.blocks_per_bucket, layout.block_rows), EMPTY, np.int32)
        shifts = np.zeros(self._blocks.size, np.int32)  # by block: from its ids to its rows
        for slot, blocks in self.blocks_by_slot(state).items():
            ids[slot] = blocks[:, None] * layout.block_rows + np.arange(layout.block_rows)
            places = slot * len(blocks) + np.arange(len(blocks))
            shifts[blocks] = (places - blocks) * layout.block_rows
        ids[ids >= layout.entities] = EMPTY

        records = np.fromfile(self._folder / str(state), RECORD)
        records = records[np.argsort(records["worker"], kind="stable")]
        triples = records["triple"]
        for end in (HEAD, TAIL):
            triples[:, end] += shifts[triples[:, end] // layout.block_rows]
        copies = self._count_copies(state, triples) * (ids != EMPTY).ravel()
        return Subgraph(ids.ravel(), copies, triples, records["weight"])

    def _count_copies(self, state: int, triples: Ints) -> Ints:
        """Make each bucket's entities negatives as often as the state favours them as answers.

        Half of a state's heads and tails may be in its newest bucket. With even negatives, the
        model would learn to prefer that bucket, which costs 0.003 of MRR on FB15k-237.
        """
        layout = self._layout
        ends = np.bincount(
            triples[:, [HEAD, TAIL]].ravel() // layout.bucket_rows, None, layout.slots
        )
        shares = ends / np.maximum(1, self._degrees[layout.states[state]])
        expected = (shares / shares[ends > 0].mean()).repeat(layout.bucket_rows)
        offset = np.random.default_rng([self._key, state]).random()
        copies: Ints = np.diff((offset + expected.cumsum()).astype(np.int32), prepend=np.int32(0))
        return copies

    def _sort_triples(self, plan: TrainingPlan, generator: np.random.Generator) -> None:
        """Write each triple to the file of a state that holds both its ends, and count them."""
        layout = self._layout
        bucket_of_block = np.argsort(self._blocks, axis=None) // layout.blocks_per_bucket
        positions_of = plan.partition.row_assigner(plan.settings.train.seed)
        part_stops = np.cumsum(plan.partition.sizes)
        for triples, weights in plan.dataset.stream_weighted():
            records = np.empty(len(triples), RECORD)
            records["triple"] = triples
            records["weight"] = 1 if weights is None else weights
            with DATASET.reading(plan.dataset.path / "train"):
                positions = positions_of(triples[:, RELATION])
            records["worker"] = np.searchsorted(part_stops, positions, side="right")
            ends = bucket_of_block[triples[:, [HEAD, TAIL]] // layout.block_rows]
            self._degrees += np.bincount(ends.ravel(), minlength=layout.buckets)
            states = layout.choose_states(ends[:, 0], ends[:, 1], generator)
            np.add.at(self.sizes.reshape(-1), states * len(part_stops) + records["worker"], 1)
            append_by_file(self._folder, states, records)


def _steps_by_state(sizes: Ints, plan: TrainingPlan) -> Ints:
    """Divide a worker's steps in an epoch, so that no batch is empty or over the batch size."""
    train = plan.settings.train
    batches = train.steps_per_epoch(int(sizes.sum()), workers=1) // len(Side)
    needed = -(-sizes // train.batch_size)
    spare = apportion(batches - int(needed.sum()), (sizes - needed).tolist())
    steps: Ints = len(Side) * (needed + spare)
    return steps
