"""The plain back end: the models' own definitions under autograd. It is the kernels' oracle."""

import math

import torch
from torch import Tensor
from torch.nn.functional import softplus

from kgeflow.models.algebra import moduli
from kgeflow.models.definitions import Numbers
from kgeflow.models.scorer import Scorer
from kgeflow.settings.schema import Settings
from kgeflow.training.backend import Gradients, RowGradients, Stopwatch, Touched
from kgeflow.training.sampler import Batch
from kgeflow.training.tables import Tables

FLOATS_PER_SLICE = 2**21
MASKED = -1e30  # not -inf, which a temperature of 0 would turn into NaN
ADAGRAD_EPSILON = 1e-10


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
        for name, (ids, values) in gradients.tables.items():
            index, squares = torch.from_numpy(ids), values * values
            if self._settings.train.optimizer == "row_adagrad":
                squares = squares.mean(1, keepdim=True)
            sums = self._state[name][index] + squares
            self._state[name][index] = sums
            self._rows[name].index_add_(0, index, -rate * values / (sums.sqrt() + ADAGRAD_EPSILON))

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
        loss = self._loss(batch, positives, negatives.masked_fill(is_answer, MASKED)).sum()
        if weight := self._settings.regularizer.weight:
            cubes = _n3(anchors, definition.entities) + _n3(answers, definition.entities)
            loss = loss + weight * (cubes + _n3(relations, definition.relations))
        return loss

    def _loss(self, batch: Batch, positives: Tensor, negatives: Tensor) -> Tensor:
        if self._settings.loss.name == "softmax":
            logits = torch.cat([positives[:, None], negatives - math.log(batch.sampled_share)], 1)
            return logits.logsumexp(1) - positives
        weights = (self._settings.loss.adversarial_temperature * negatives.detach()).softmax(1)
        return (softplus(-positives) + (weights * softplus(negatives)).sum(1)) / 2


def _n3(rows: Tensor, numbers: Numbers) -> Tensor:
    if numbers is Numbers.PHASE:  # a rotation's modulus is always 1
        return rows.new_zeros(())
    sizes: Tensor = moduli(rows) if numbers is Numbers.COMPLEX else rows.abs()
    return (sizes**3).sum()
