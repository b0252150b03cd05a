"""Estimating the bytes that a training takes, from its settings and the size of its graph.

`benchmarks/needs.py` compares the estimate with what the processes really hold.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property

from kgeflow.data.dataset import Dataset
from kgeflow.devices.discovery import floats_at_once, has_triton
from kgeflow.distributed.env import DistributedEnv
from kgeflow.models.numbers import LIFTS
from kgeflow.models.scorer import Scorer
from kgeflow.runtime.machine import usable_memory
from kgeflow.settings.overrides import Overrides, nest
from kgeflow.settings.schema import Settings
from kgeflow.training.buckets.layout import BucketLayout
from kgeflow.training.step import limits
from kgeflow.training.tables import scorer_for

SAFE_SHARE = 0.8  # of the memory, since an estimate can be that far off
FLOAT = 4
MEGABYTE = 10**6

# The interpreter and its libraries.
MAIN_PROCESS = 270 * MEGABYTE
WORKER_PROCESS = 90 * MEGABYTE
TORCH_LIBRARIES = 100 * MEGABYTE  # which the workers share
TORCH_IN_WORKER = 150 * MEGABYTE
CUDA_IN_WORKER = 1200 * MEGABYTE
CUDA_ON_GPU = 900 * MEGABYTE

BYTES_PER_ID = 48  # in a step: the id, its slot, the hash table, and copies
BYTES_PER_LAZY_ID = 16  # of negatives that are drawn a block at a time
BYTES_PER_ENTITY = 50  # beside its label's text
BYTES_PER_WARM_ENTITY = 70  # further, for the model that a warm start begins from
BYTES_PER_TRIPLE = 12
BYTES_PER_SORTED_TRIPLE = 20  # in an epoch's files on disk
BYTES_PER_BUFFERED_TRIPLE = 60  # at the peak, while a state's triples are read
BYTES_PER_BUFFERED_ROW = 60  # at the peak, while a state's negatives are listed
LARGEST_STATE = 4  # as a multiple of the mean number of triples
BYTES_PER_INDEXED_TRIPLE = 150  # at the peak, while the index of known answers is built
AUTOGRAD_ROW_COPIES = 8
AUTOGRAD_SLICE_COPIES = 6


@dataclass(frozen=True)
class MemoryEstimate:
    """The bytes of each part of a training. Unless it says otherwise, a part is in host memory."""

    settings: Settings
    dataset: Dataset
    is_warm: bool = False

    def changed(self, change: Overrides) -> "MemoryEstimate":
        """The estimate with some settings changed, and no other derived again."""
        return replace(self, settings=Settings.model_validate(nest(self.settings.flat() | change)))

    @property
    def limit(self) -> int:
        return usable_memory(self.settings.train.memory_gb)

    @property
    def fits(self) -> bool:
        return self.total <= self.limit

    @property
    def parts(self) -> dict[str, int]:
        """What the processes on this machine hold at the peak, by part."""
        train = self.settings.train
        shared = {"tables": self.tables, "optimizer": self.optimizer, "triples": self.triples}
        private = {"steps": self.steps, "processes": self.processes}
        if train.is_sharded:
            env = DistributedEnv.detect()
            ranks_here = env.local_size if env else 1
            divided = shared | {"steps": self.steps}
            per_rank = private | {name: size // train.workers for name, size in divided.items()}
            return {name: ranks_here * size for name, size in per_rank.items()}
        if train.is_bucketed:
            return self._buffered() | private
        return private if train.tables == "disk" else shared | private

    @property
    def total(self) -> int:
        return sum(self.parts.values())

    @property
    def tables(self) -> int:
        return self._tables_of(len(self.dataset.entities))

    @property
    def optimizer(self) -> int:
        return self._optimizer_of(len(self.dataset.entities))

    @property
    def working_files(self) -> int:
        """The bytes on disk that stand in for memory while the training lasts."""
        train = self.settings.train
        if not train.is_bucketed:
            return self.tables + self.optimizer + self.triples if train.tables == "disk" else 0
        rows = self._layout.padded_rows
        triples = BYTES_PER_SORTED_TRIPLE * self.dataset.sizes["train"]
        return self._tables_of(rows) + self._optimizer_of(rows) + triples

    @property
    def triples(self) -> int:
        each = BYTES_PER_TRIPLE
        if self.dataset.is_weighted and self.settings.loss.edge_weights:
            each += FLOAT
        if self.settings.needs_known_answers:
            each += BYTES_PER_INDEXED_TRIPLE
        return each * self.dataset.sizes["train"]

    @property
    def processes(self) -> int:
        """The interpreters and their libraries, and the labels."""
        train = self.settings.train
        labels = self.dataset.entities
        main = int(MAIN_PROCESS + labels.texts.nbytes + BYTES_PER_ENTITY * len(labels))
        if self.is_warm:
            main += labels.texts.nbytes + BYTES_PER_WARM_ENTITY * len(labels)
        if train.is_sharded:  # a rank is the main process and a worker in one
            return main + TORCH_IN_WORKER + (CUDA_IN_WORKER if train.uses_gpus else 0)
        if train.uses_gpus:
            return main + CUDA_IN_WORKER // 2 + train.workers * (WORKER_PROCESS + CUDA_IN_WORKER)
        if train.backend == "torch" or train.precision == "bf16":
            return main + TORCH_LIBRARIES + train.workers * (WORKER_PROCESS + TORCH_IN_WORKER)
        return main + train.workers * WORKER_PROCESS

    @property
    def steps(self) -> int:
        """The workers' gradients and scratch space."""
        train = self.settings.train
        batch = min(train.batch_size, math.ceil(self.dataset.sizes["train"] / train.workers))
        drawn = limits.negatives_drawn(self.settings, batch)
        ids = BYTES_PER_ID * 3 * batch
        if drawn <= limits.MAX_NEGATIVES_HELD or self.settings.optimizer.is_per_use:
            ids += BYTES_PER_ID * drawn
        else:
            ids += BYTES_PER_LAZY_ID * limits.MAX_NEGATIVES_HELD
        if train.backend == "numba":
            scratch = FLOAT * (self._gradient_floats(batch, drawn) + self._slice_floats(batch))
        else:
            scratch = self._pinned() if train.uses_gpus else self._on_device()
        if train.is_sharded:  # rows and gradients, each on their way in and out
            scratch += FLOAT * self._batch_row_floats() * 4 * (limits.prefetch_steps(train) + 1)
            ids *= limits.steps_per_sharded_round(self.settings)
        return train.workers * int(ids + scratch)

    @property
    def on_each_gpu(self) -> int:
        train = self.settings.train
        workers = math.ceil(train.workers / len(train.devices)) if train.uses_gpus else 0
        return workers * (CUDA_ON_GPU + self._on_device())

    @cached_property
    def _scorer(self) -> Scorer:
        return scorer_for(self.settings, len(self.dataset.relations))

    @cached_property
    def _shapes(self) -> dict[str, tuple[int, int]]:
        return self._scorer.table_shapes(len(self.dataset.entities))

    @property
    def _layout(self) -> BucketLayout:
        return BucketLayout.of(len(self.dataset.entities), self.settings.train)

    def _tables_of(self, entities: int) -> int:
        return FLOAT * sum(map(math.prod, self._scorer.table_shapes(entities).values()))

    def _optimizer_of(self, entities: int) -> int:
        state_width = self.settings.optimizer.state_width
        shapes = self._scorer.table_shapes(entities).values()
        return FLOAT * sum(rows * state_width(width) for rows, width in shapes)

    def _buffered(self) -> dict[str, int]:
        """The parts of the tables and of the triples that are in memory, with buckets."""
        rows = self._layout.buffer_rows
        share = min(1, LARGEST_STATE / (self.settings.train.swaps + 1))
        triples = BYTES_PER_BUFFERED_TRIPLE * share * self.dataset.sizes["train"]
        return {
            "tables": self._tables_of(rows),
            "optimizer": self._optimizer_of(rows),
            "triples": int(triples + BYTES_PER_BUFFERED_ROW * rows),
        }

    def _on_device(self) -> int:
        """What a worker of the torch back end keeps on its device."""
        train = self.settings.train
        device = train.devices[0]
        floats = AUTOGRAD_ROW_COPIES * self._batch_row_floats()
        for name, (rows, width) in self._shapes.items():
            if name != "entity" or train.tables == "device":
                with_state = width + self.settings.optimizer.state_width(width)
                floats += rows * with_state // train.workers
        is_fused = self._scorer.comparator.is_matrix_product or has_triton(device)
        batch = min(train.batch_size, self.dataset.sizes["train"])
        unsliced = batch * limits.torch_floats_per_positive(self._scorer, self.settings, is_fused)
        return FLOAT * (floats + AUTOGRAD_SLICE_COPIES * min(unsliced, floats_at_once(device)))

    def _pinned(self) -> int:
        """Rows and gradients on their way to and from a GPU, in buffers up to twice their size."""
        train = self.settings.train
        floats = 0 if train.tables == "device" else self._batch_row_floats()
        return FLOAT * floats * 2 * (2 + train.staleness)

    def _batch_row_floats(self) -> int:
        """The floats of all the rows that one batch can touch."""
        entities = len(self.dataset.entities)
        slots = limits.max_slots(self._scorer, self.settings, entities, self.dataset.sizes["train"])
        return sum(slots[name] * width for name, (_, width) in self._shapes.items())

    def _gradient_floats(self, batch: int, drawn: int) -> float:
        """The floats of a step's gradients, in the numba back end."""
        floats = 0.0
        candidates = self._shapes["relation"][0] if self.settings.loss.relation_weight else 0
        for name, (rows, width) in self._shapes.items():
            summed, per_use = (2 * batch, drawn) if name == "entity" else (0, batch + candidates)
            if self.settings.touches_every_row:
                slots = float(rows)
            elif self.settings.optimizer.is_per_use and name in ("entity", "relation"):
                slots = _expected_distinct(summed, rows) + per_use
            else:
                slots = _expected_distinct(summed + per_use, rows)
            copies = 2 if name == "relation" else 1
            if name == "relation" and self._scorer.definition.relations in LIFTS:
                copies += 7  # their vectors, and those vectors' gradients
            floats += slots * width * copies
        return floats

    def _slice_floats(self, batch: int) -> float:
        """The floats of one slice's queries, negatives and scores, in the numba back end."""
        negatives = self.settings.negatives
        entities = len(self.dataset.entities)
        width = self._scorer.vector_dim
        size = min(batch, limits.numba_slice_size(self._scorer, self.settings, entities))
        if negatives.chunk > 1:
            size = min(size, negatives.chunk)
            rows = negatives.total
            floats = 2.0 * rows * width
        else:  # each positive's own negatives are read in place
            rows = size * negatives.total
            floats = 0.0
        if not self._scorer.definition.compares_stored_rows:
            floats += 6 * width * _expected_distinct(2 * size + rows, entities)
        return floats + 2 * size * (negatives.total + width)


def _expected_distinct(draws: int, rows: int) -> float:
    """How many of `rows` that many uniform draws are expected to reach."""
    return rows * -math.expm1(-draws / rows)
