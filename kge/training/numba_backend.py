"""The fused CPU back end: compiled kernels around matrix products."""

import math
from typing import NamedTuple

import numpy as np

from kgeflow.arrays import Floats, Ints
from kgeflow.kernels import losses, rows
from kgeflow.kernels.products import fastest_product
from kgeflow.kernels.twins import FUSED_COMPARATORS, FUSED_OPERATORS
from kgeflow.models.algebra import halves
from kgeflow.models.definitions import Numbers
from kgeflow.models.scorer import Scorer
from kgeflow.settings.schema import Settings
from kgeflow.training.backend import Gradients, RowGradients, Stopwatch, Touched
from kgeflow.training.buffers import Buffers
from kgeflow.training.sampler import Batch
from kgeflow.training.tables import Tables

SCORES_PER_SLICE = 2**20

OPTIMIZERS = {"adagrad": rows.adagrad, "row_adagrad": rows.row_adagrad, "adam": rows.adam}


class Step(NamedTuple):
    """What the slices of one batch share."""

    batch: Batch
    touched: Touched
    relation: Floats  # the touched relations, as the operator takes them
    d_entity: Floats
    d_relation: Floats


class NumbaBackend:
    def __init__(self, tables: Tables, scorer: Scorer, settings: Settings) -> None:
        self._tables, self._scorer, self._settings = tables, scorer, settings
        self._entity = tables["entity"].rows
        self._comparator = FUSED_COMPARATORS[scorer.comparator]
        self._product = fastest_product(settings.train.threads)
        self._buffers = Buffers()

    def gradients(self, batch: Batch, watch: Stopwatch) -> Gradients:
        touched = Touched.by(batch)
        watch.lap("sample")
        relation = self._scorer.relation_vectors(self._tables["relation"].rows[touched.relations])
        d_entity = self._buffers.zeros("d_entity", len(touched.entities), self._scorer.dim)
        d_relation = self._buffers.zeros("d_relation", *relation.shape)
        step = Step(batch, touched, relation, d_entity, d_relation)
        slices = batch.slices(max(1, SCORES_PER_SLICE // batch.negatives.shape[1]))
        loss = sum(self._add_slice(step, part, chunk, watch) for part, chunk in slices)

        tables = {
            "entity": RowGradients(touched.entities, d_entity),
            "relation": RowGradients(touched.relations, self._to_stored(relation, d_relation)),
        }
        loss += self._penalise(batch, touched, tables)
        watch.lap("backward")
        return Gradients(loss, tables)

    def update(self, gradients: Gradients, rate: float) -> None:
        optimizer = OPTIMIZERS[self._settings.train.optimizer]
        for name, (ids, values) in gradients.tables.items():
            optimizer(*self._tables[name], ids, values, rate)

    def _add_slice(self, step: Step, part: slice, chunk: int, watch: Stopwatch) -> float:
        """Add the gradients of some positives that share their negatives. Returns their loss."""
        batch, touched, relation, d_entity, d_relation = step
        answers, drawn = batch.answers[part], batch.negatives[chunk]
        with_gradient, dim = self._buffers.pair, self._scorer.dim
        queries, d_queries = with_gradient("queries", len(answers), dim)
        candidates, d_candidates = with_gradient("candidates", len(drawn), dim)
        positives, d_positives = with_gradient("positives", len(answers))
        negatives, d_negatives = with_gradient("negatives", len(answers), len(drawn))

        operator, compare = FUSED_OPERATORS[self._scorer.operator(batch.side)], self._comparator
        relations = touched.relation_slots[part]
        operands = (self._entity, batch.anchors[part], relation, relations, operator.sign)
        pairs = (queries, self._entity, answers, positives)
        crossing = (self._product, queries, candidates, negatives)

        rows.gather(self._entity, drawn, candidates)
        operator.forward(*operands, queries)
        compare.paired(*pairs)
        compare.crossed(*crossing)
        losses.mask_answers(answers, drawn, negatives)
        loss = self._loss(batch, positives, negatives, d_positives, d_negatives)
        watch.lap("forward")

        compare.crossed_backward(*crossing, d_negatives, d_queries, d_candidates)
        rows.scatter_add(d_candidates, touched.negative_slots[chunk], d_entity)
        compare.paired_backward(
            *pairs, d_positives, d_queries, touched.answer_slots[part], d_entity
        )
        operator.backward(*operands, d_queries, touched.anchor_slots[part], d_entity, d_relation)
        watch.lap("backward")
        return loss

    def _loss(
        self, batch: Batch, positives: Floats, negatives: Floats, *gradients: Floats
    ) -> float:
        loss = self._settings.loss
        if loss.name == "softmax":
            correction = -math.log(batch.sampled_share)
            return losses.softmax(positives, negatives, correction, batch.weight, *gradients)
        if loss.pairwise:
            return losses.pairwise(
                positives, negatives, loss.hinge_margin, batch.weight, *gradients
            )
        shape = (self._scorer.offset, loss.adversarial_temperature, loss.hinge_margin)
        return losses.pointwise(positives, negatives, *shape, batch.weight, *gradients)

    def _to_stored(self, vectors: Floats, d_vectors: Floats) -> Floats:
        """The gradient of the stored relation rows, from that of `Scorer.relation_vectors`."""
        if self._scorer.phase_scale is None:
            return d_vectors
        (cos, sin), (d_cos, d_sin) = halves(vectors), halves(d_vectors)
        d_phases: Floats = self._scorer.phase_scale * (cos * d_sin - sin * d_cos)
        return d_phases

    def _penalise(self, batch: Batch, touched: Touched, tables: dict[str, RowGradients]) -> float:
        """Add the penalty's gradient: once for each row, times the triples that use it."""
        regularizer, definition = self._settings.regularizer, self._scorer.definition
        if not regularizer.weight:
            return 0.0
        uses: dict[str, tuple[Numbers, Ints]] = {
            "entity": (definition.entities, np.append(touched.anchor_slots, touched.answer_slots)),
            "relation": (definition.relations, touched.relation_slots),
        }
        penalty = 0.0
        for name, (numbers, slots) in uses.items():
            table, (ids, values) = self._tables[name].rows, tables[name]
            weights = regularizer.weight * batch.weight * np.bincount(slots, minlength=len(ids))
            if numbers is Numbers.COMPLEX and regularizer.name == "n3":
                penalty += rows.n3_complex(table, ids, weights, values)
            elif numbers is not Numbers.PHASE:  # a rotation's modulus is always 1
                power = 3 if regularizer.name == "n3" else regularizer.power
                penalty += rows.lp(table, ids, weights, power, values)
        return penalty / batch.weight
