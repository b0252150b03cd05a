"""The plain back end: the models' own definitions under autograd. It is the kernels' oracle."""

import torch
from torch import Tensor

from kgeflow.models.scorer import Scorer
from kgeflow.settings.schema import Settings
from kgeflow.training.backend import Gradients, RowGradients, Stopwatch, Touched
from kgeflow.training.sampler import Batch
from kgeflow.training.tables import Tables
from kgeflow.training.torch_formulas import OPTIMIZERS, losses, penalty

FLOATS_PER_SLICE = 2**21
MASKED = -1e30  # not -inf, which a temperature of 0 would turn into NaN


class TorchBackend:
    def __init__(self, tables: Tables, scorer: Scorer, settings: Settings) -> None:
        self._scorer, self._settings = scorer, settings
        self._rows = {name: torch.from_numpy(table.rows) for name, table in tables.items()}
        self._state = {name: torch.from_numpy(table.state) for name, table in tables.items()}

    def gradients(self, batch: Batch, watch: Stopwatch) -> Gradients:
        touched = Touched.by(batch)
        entity, relation = self._rows["entity"], self._rows["relation"]
        d_entity = entity.new_zeros(len(touched.entities), entity.shape[1])
        d_relation = relation.new_zeros(len(touched.relations), relation.shape[1])
        watch.lap("sample")

        total = entity.new_zeros(())
        for part, chunk in batch.slices(self._slice_size(batch)):
            uses = [
                (entity, batch.anchors[part], d_entity, touched.anchor_slots[part]),
                (relation, batch.relations[part], d_relation, touched.relation_slots[part]),
                (entity, batch.answers[part], d_entity, touched.answer_slots[part]),
                (entity, batch.negatives[chunk], d_entity, touched.negative_slots[chunk]),
            ]
            leaves = [table[torch.from_numpy(ids)].requires_grad_() for table, ids, _, _ in uses]
            is_answer = torch.from_numpy(batch.answers[part, None] == batch.negatives[chunk])
            loss = self._objective(batch, is_answer, *leaves)
            total += loss.detach()
            watch.lap("forward")

            gradients = torch.autograd.grad(batch.weight * loss, leaves)
            for (_, _, sums, slots), gradient in zip(uses, gradients, strict=True):
                sums.index_add_(0, torch.from_numpy(slots), gradient)
            watch.lap("backward")

        tables = {
            "entity": RowGradients(touched.entities, d_entity),
            "relation": RowGradients(touched.relations, d_relation),
        }
        return Gradients(float(total), tables)

    def update(self, gradients: Gradients, rate: float) -> None:
        optimizer = OPTIMIZERS[self._settings.train.optimizer]
        for name, (ids, values) in gradients.tables.items():
            index = torch.from_numpy(ids)
            directions, self._state[name][index] = optimizer(values, self._state[name][index])
            self._rows[name].index_add_(0, index, -rate * directions)

    def _slice_size(self, batch: Batch) -> int:
        floats_per_score = 1 if self._scorer.comparator.is_matrix_product else self._scorer.dim
        floats = batch.negatives.shape[1] * floats_per_score + self._rows["relation"].shape[1]
        return max(1, FLOATS_PER_SLICE // int(floats))

    def _objective(self, batch: Batch, is_answer: Tensor, *rows: Tensor) -> Tensor:
        anchors, relations, answers, candidates = rows
        scorer, definition = self._scorer, self._scorer.definition
        queries = scorer.operator(batch.side)(anchors, scorer.relation_vectors(relations))
        positives = scorer.offset + scorer.comparator.paired(queries, answers)
        negatives = scorer.offset + scorer.comparator.crossed(queries, candidates)
        negatives = negatives.masked_fill(is_answer, MASKED)
        loss = losses(positives, negatives, self._settings.loss, batch.sampled_share).sum()
        if (regularizer := self._settings.regularizer).weight:
            loss = loss + penalty(torch.cat([anchors, answers]), definition.entities, regularizer)
            loss = loss + penalty(relations, definition.relations, regularizer)
        return loss
