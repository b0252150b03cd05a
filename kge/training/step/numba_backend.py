"""The numba back end: compiled CPU kernels around matrix products."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from kgeflow.arrays import Floats, Ints
from kgeflow.kernels import losses, masking
from kgeflow.kernels.products import bfloat16_product, fastest_product
from kgeflow.kernels.rows import assign_slots, gather, lp, n3_complex
from kgeflow.training.status import Loss
from kgeflow.training.step.backend import (
    Backend,
    Gradients,
    RowGradients,
    optimizer_step,
    scores_in_bfloat16,
)
from kgeflow.training.step.batch_rows import BatchRows, penalties_of
from kgeflow.training.step.buffers import Buffers
from kgeflow.training.step.limits import numba_slice_size
from kgeflow.training.step.sampler import Batch
from kgeflow.training.step.tape import Node, RowView, Tape


class StepContext(NamedTuple):
    """What the slices of one batch share."""

    batch: Batch
    rows: BatchRows
    gradients: dict[str, Floats]  # by table, [slots, width]; each slice adds to them
    relations: Node  # the batch's, by slot, as the operator takes them


@dataclass(eq=False)
class NumbaBackend(Backend):
    """Goes through a batch in slices that fit the cache, and updates the tables at once."""

    def __post_init__(self) -> None:
        scorer = self.scorer
        settings = self.settings
        product = fastest_product(settings.train.threads)
        scoring_product = bfloat16_product if scores_in_bfloat16(scorer, settings) else product
        self._batch_tape = Tape(scorer, product, scoring_product)  # for what the slices share
        self._tape = Tape(scorer, product, scoring_product)
        self._model = scorer.definition
        self._buffers = Buffers()
        self._mask_scratch = np.zeros(self.entities, bool)
        self._slice_size = numba_slice_size(scorer, settings, self.entities)

    def step(self, batch: Batch, lr: float) -> None:
        gradients = self.gradients(batch)
        self.status.begin_update()
        optimizer_step(self.tables, gradients.tables, lr, self.scorer, self.settings)
        self.status.count_step(len(batch), Loss(*gradients.loss))

    def flush(self) -> None:
        """Do nothing, since this back end buffers nothing."""

    def gradients(self, batch: Batch, rows: BatchRows | None = None) -> Gradients:
        rows = rows or self._batch_rows(batch)
        self.status.enter("forward")
        context = self._begin(batch, rows)
        loss = positive_loss = 0.0
        for positives, draws in batch.slices(self._slice_size):
            self.status.enter("forward")
            slice_loss, slice_positive_loss = self._forward(context, positives, draws)
            loss += slice_loss
            positive_loss += slice_positive_loss
            self.status.enter("backward")
            self._tape.backward()
        self._batch_tape.backward()
        penalty = self._regularize(context)

        tables = {
            name: RowGradients(ids, context.gradients[name], rows.summed_slots.get(name, 0))
            for name, ids in rows.ids.items()
        }
        parts = np.array([loss + penalty, positive_loss, penalty])
        return Gradients(parts / batch.unit_weight, tables)

    def _begin(self, batch: Batch, rows: BatchRows) -> StepContext:
        gradients = {
            name: self._buffers.zeros(name, len(ids), self.tables[name].rows.shape[1])
            for name, ids in rows.ids.items()
        }
        values = self._buffers.empty("relations", *gradients["relation"].shape)
        gather(self.tables["relation"].rows, rows.ids["relation"], values)
        stored = Node(values, gradients["relation"])
        relations = self._batch_tape.vectors("relations", stored, self._model.relations)
        return StepContext(batch, rows, gradients, relations)

    def _forward(self, context: StepContext, positives: slice, draws: slice) -> tuple[float, float]:
        """Return a slice's loss and its positives' part, and leave the gradient on the tape."""
        batch, rows, _, relations = context
        anchors, answers, false_answers, negatives = self._entity_vectors(context, positives, draws)
        operator = self.scorer.operator(batch.side)
        relation_slots = rows.relations[positives]
        queries = self._tape.queries("queries", operator, anchors, relations, relation_slots)
        false_scores = None
        if len(batch.false_answers):
            false_scores = self._tape.own_scores("false", queries, false_answers)
        positive_scores, negative_scores = self._tape.scores("entity", queries, answers, negatives)
        self._mask(batch, positives, batch.negatives[draws], negative_scores.values)
        loss, positive_loss = self._loss(
            positive_scores, negative_scores, batch.corrections[draws], batch.weights[positives]
        )
        if false_scores:
            loss += _known_false_loss(positive_scores, false_scores, batch.false_weights[positives])
        if len(batch.candidate_relations):
            loss += self._relation_prediction_loss(context, positives, anchors, answers)
        return loss, positive_loss

    def _entity_vectors(
        self, context: StepContext, positives: slice, draws: slice
    ) -> list[RowView]:
        """A slice's anchors, answers, false answers and negatives, as they are compared.

        Where those are not the stored rows, an entity that occurs several times is computed once.
        """
        _, rows, gradients, _ = context
        ends = (rows.anchors, rows.answers, rows.false_answers)
        uses = [*(slots[positives] for slots in ends), rows.negatives[draws]]

        def stored(slots: Ints) -> RowView:
            ids = rows.ids["entity"].take(slots)
            return RowView(self.tables["entity"].rows, ids, gradients["entity"], slots)

        if self._model.compares_stored_rows:
            return list(map(stored, uses))
        distinct, positions = assign_slots(np.concatenate(uses, axis=None))
        gathered = self._tape.gather("stored", stored(distinct))
        vectors = self._tape.vectors("vectors", gathered, self._model.entities)
        if transform := self._model.transform:
            slot = rows.transforms[positives.start]
            row = self.tables[transform.table].rows[rows.ids[transform.table][slot]]
            d_row = gradients[transform.table][slot]
            vectors = self._tape.transform(transform, vectors, Node(row, d_row))
        parts = np.split(positions, np.cumsum([slots.size for slots in uses[:-1]]))
        return [
            RowView.of(vectors, part.reshape(slots.shape))
            for part, slots in zip(parts, uses, strict=True)
        ]

    def _mask(self, batch: Batch, positives: slice, drawn: Ints, scores: Floats) -> None:
        """Take the negatives that are true answers out of the loss."""
        if batch.known_answers is None:
            masking.mask_answers(batch.answers[positives], drawn, scores)
        else:
            spans, known = batch.known_answers
            masking.mask_known(spans[positives], known, self._mask_scratch, drawn, scores)

    def _loss(
        self, positives: Node, negatives: Node, corrections: Floats, weights: Floats
    ) -> tuple[float, float]:
        """Return the loss and its positives' part, and write the scores' gradients."""
        loss = self.settings.loss
        scores = (positives.values, negatives.values)
        outputs = (weights, positives.gradient, negatives.gradient)
        if loss.name == "softmax":
            return losses.softmax(*scores, corrections, *outputs), 0.0
        if loss.pairwise:
            return losses.pairwise(*scores, loss.hinge_margin, *outputs), 0.0
        return losses.pointwise(
            *scores, self.scorer.offset, loss.adversarial_temperature, loss.hinge_margin, *outputs
        )

    def _relation_prediction_loss(
        self, context: StepContext, positives: slice, anchors: RowView, answers: RowView
    ) -> float:
        """A softmax over all relations, given the head and the tail (Chen et al. 2021)."""
        batch, rows, _, relations = context
        from_heads = self.scorer.anchors_are_heads(batch.side)
        heads, tails = (anchors, answers) if from_heads else (answers, anchors)
        assert self._model.relation_query  # or the batch would have no candidates
        operands = (tails, self._tape.gather("heads", heads), np.arange(len(heads.ids)))
        queries = self._tape.queries("pairs", self._model.relation_query, *operands)
        true = RowView.of(relations, rows.relations[positives])
        candidates = RowView.of(relations, rows.candidate_relations[None])
        true_scores, scores = self._tape.scores("relation", queries, true, candidates)

        candidate_ids = batch.candidate_relations[None]
        masking.mask_answers(batch.relations[positives], candidate_ids, scores.values)
        weights = self.settings.loss.relation_weight * batch.weights[positives]
        outputs = (weights, true_scores.gradient, scores.gradient)
        no_corrections = np.zeros(candidates.ids.shape, np.float32)
        return losses.softmax(true_scores.values, scores.values, no_corrections, *outputs)

    def _regularize(self, context: StepContext) -> float:
        """Return the regulariser's penalty, and add its gradient to the step's."""
        batch, rows, gradients, _ = context
        total = 0.0
        for penalty in penalties_of(batch, rows, self.scorer, self.settings):
            name = penalty.table
            operands = (self.tables[name].rows, rows.ids[name], penalty.weights)
            if penalty.by_modulus:
                total += n3_complex(*operands, gradients[name])
            else:
                total += lp(*operands, penalty.power, gradients[name])
        return total


def _known_false_loss(positives: Node, false: Node, weights: Floats) -> float:
    """Return Σ weight · softplus(false − positive), and add its gradient to the positives'."""
    d_positives = np.empty_like(positives.gradient)
    loss = losses.pairwise(
        positives.values, false.values, None, weights, d_positives, false.gradient
    )
    positives.gradient[...] += d_positives
    return loss
