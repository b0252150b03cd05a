"""The training objective in plain torch, from the models' own definitions, for autograd.

A slice of a batch is G groups of Q positives, and each group has a draw of n negatives.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import softplus

from kgeflow.arrays import Bools, blocks
from kgeflow.devices.cuda_graphs import Arrays
from kgeflow.devices.device import Device
from kgeflow.kernels.masking import mask_known
from kgeflow.models.algebra import moduli
from kgeflow.models.scorer import Scorer, Side
from kgeflow.settings.schema import LossSettings, Settings
from kgeflow.training.step.backend import scores_in_bfloat16
from kgeflow.training.step.batch_rows import BatchRows
from kgeflow.training.step.sampler import Batch

Tensors = dict[str, Tensor]

MASKED_LOGIT = -1e30  # a row of -inf would have a softmax of NaN
ENTITY_ROLES = ("anchors", "answers", "false_answers", "negatives")


def slices(batch: Batch, max_size: int) -> Iterator[tuple[slice, slice]]:
    """Cut the positives into slices of whole chunks, or of a part of one, each with its draws."""
    chunk = batch.chunk
    size = len(batch)
    in_whole_chunks = size - size % chunk if max_size >= chunk else 0
    for rows in blocks(in_whole_chunks, max(chunk, max_size - max_size % chunk)):
        yield rows, slice(rows.start // chunk, rows.stop // chunk)
    for start in range(in_whole_chunks, size, chunk):
        for rows in blocks(min(start + chunk, size), max_size, start):
            yield rows, slice(start // chunk, start // chunk + 1)


@dataclass(frozen=True)
class Objective:
    """Computes a slice's loss. `inputs` prepares it on the host, and a call runs on the device."""

    scorer: Scorer
    settings: Settings
    device: Device
    mask_scratch: Bools  # a False for each entity

    @property
    def table_of(self) -> dict[str, str]:
        """For each input that holds slots, the table that they belong to."""
        tables = dict.fromkeys(ENTITY_ROLES, "entity")
        tables |= dict.fromkeys(("relations", "candidates"), "relation")
        if transform := self.scorer.definition.transform:
            tables["transforms"] = transform.table
        return tables

    def inputs(self, batch: Batch, rows: BatchRows, positives: slice, draws: slice) -> Arrays:
        """A slice's slots, ids and weights. Those of the positives are [G, Q]."""
        groups = draws.stop - draws.start
        predicts_relations = len(batch.candidate_relations) > 0
        by_positive = {
            "anchors": rows.anchors,
            "answers": rows.answers,
            "relations": rows.relations,
            "answer_ids": batch.answers,
            "weights": batch.weights,
        }
        if self.scorer.groups_by_relation:
            by_positive["transforms"] = rows.transforms
        if predicts_relations:
            by_positive["relation_ids"] = batch.relations
        if len(batch.false_answers):
            by_positive["false_answers"] = rows.false_answers
            by_positive["false_weights"] = batch.false_weights
        arrays: Arrays = {
            name: array[positives].reshape(groups, -1) for name, array in by_positive.items()
        }

        drawn = batch.negatives[draws]
        arrays["negatives"] = rows.negatives[draws]
        arrays["negative_ids"] = drawn
        arrays["corrections"] = batch.corrections[draws]
        if self.scorer.definition.transform and not self.scorer.groups_by_relation:
            arrays["transforms"] = rows.transforms[:1]
        if predicts_relations:
            arrays["candidates"] = rows.candidate_relations
            arrays["candidate_ids"] = batch.candidate_relations
        if batch.known_answers is not None:
            spans, known = batch.known_answers
            per_positive = drawn.repeat((positives.stop - positives.start) // groups, axis=0)
            marks = np.zeros(per_positive.shape, np.float32)
            mask_known(spans[positives], known, self.mask_scratch, per_positive, marks)
            arrays["is_known"] = marks.reshape(groups, -1, drawn.shape[1]) != 0
        return arrays

    def __call__(self, inputs: Tensors, rows: Tensors, side: Side) -> tuple[Tensor, Tensor]:
        """Return the loss and its positives' part. `rows` has the rows of each input of slots."""
        scorer = self.scorer
        model = scorer.definition
        anchors, answers, *false_answers, negatives = self._entity_vectors(rows)
        relations = scorer.vectors(rows["relations"], model.relations)
        queries = scorer.operator(side)(anchors, relations)
        is_answer = inputs["answer_ids"][..., None] == inputs["negative_ids"][:, None]
        loss, positive_loss = losses(
            *self._scores(queries, answers, negatives),
            masked=inputs.get("is_known", is_answer),
            corrections=inputs["corrections"][:, None],
            loss=self.settings.loss,
        )

        if model.relation_query and "candidates" in rows:
            ends = (answers, anchors) if scorer.anchors_are_heads(side) else (anchors, answers)
            candidates = scorer.vectors(rows["candidates"], model.relations)[None]
            scores = self._scores(model.relation_query(*ends), relations, candidates)
            is_true = inputs["relation_ids"][..., None] == inputs["candidate_ids"]
            loss = loss + self.settings.loss.relation_weight * softmax_losses(*scores, is_true)
        weights = inputs["weights"]
        total = (weights * loss).sum()
        for false in false_answers:
            gaps = scorer.comparator.paired(queries, false) - scorer.comparator.paired(
                queries, answers
            )
            total = total + (inputs["false_weights"] * softplus(gaps)).sum()
        return total, (weights * positive_loss.detach()).sum()

    def _entity_vectors(self, rows: Tensors) -> list[Tensor]:
        """Anchors, answers and any false ones [G, Q, D]; negatives [G, n, D] or [G × Q, n, D]."""
        model = self.scorer.definition
        vectors = [
            self.scorer.vectors(rows[role], model.entities) for role in ENTITY_ROLES if role in rows
        ]
        if not model.transform:
            return vectors
        apply = model.transform.apply
        transforms = rows["transforms"]
        if not model.transform.per_relation:
            return [apply(each, transforms[0]) for each in vectors]
        *ends, negatives = vectors
        transformed = [apply(end[:, :, None], transforms)[:, :, 0] for end in ends]
        return [*transformed, apply(negatives[:, None], transforms).flatten(0, 1)]

    def _scores(self, queries: Tensor, answers: Tensor, negatives: Tensor) -> tuple[Tensor, Tensor]:
        """Score the answers [G, Q], and the negatives [G, Q, n], which runs of queries share."""
        comparator = self.scorer.comparator
        runs = queries.reshape(len(negatives), -1, queries.shape[-1])
        is_shared = runs.shape[1] > 1
        if comparator.is_matrix_product and not is_shared:  # exact, where a distance is near zero
            negative_scores = comparator.paired(runs, negatives)
        elif scores_in_bfloat16(self.scorer, self.settings):
            negative_scores = comparator.crossed(runs.bfloat16(), negatives.bfloat16()).float()
        else:
            negative_scores = self.device.crossed(comparator, runs, negatives)
        positive_scores = comparator.paired(queries, answers)
        offset = self.scorer.offset
        return offset + positive_scores, offset + negative_scores.reshape(*answers.shape[:-1], -1)


def losses(
    positives: Tensor, negatives: Tensor, masked: Tensor, corrections: Tensor, loss: LossSettings
) -> tuple[Tensor, Tensor]:
    """Each query's loss and its positive's part, both [...], from scores p [...] and q [..., n].

    With ℓ = softplus, or ℓ(x) = max(0, margin + x) for `hinge`:

        softmax     −p + log(exp p + Σ exp(q + correction))     Bengio and Senécal 2008
        pairwise    the mean of ℓ(q − p)                        Bordes et al. 2013
        otherwise   ½ (ℓ(−p) + Σ softmax(α·q)·ℓ(q))             Sun et al. 2019
    """

    def cost(scores: Tensor) -> Tensor:
        if loss.hinge_margin is None:
            return softplus(scores)
        return (loss.hinge_margin + scores).relu()

    def average(costs: Tensor, temperature: float) -> Tensor:
        logits = (temperature * negatives.detach()).masked_fill(masked, MASKED_LOGIT)
        return (logits.softmax(-1) * costs).masked_fill(masked, 0).sum(-1)

    zeros = torch.zeros_like(positives)
    if loss.name == "softmax":
        return softmax_losses(positives, negatives + corrections, masked), zeros
    if loss.pairwise:
        return average(cost(negatives - positives[..., None]), 0), zeros
    positive_loss = cost(-positives) / 2
    return positive_loss + average(cost(negatives), loss.adversarial_temperature) / 2, positive_loss


def softmax_losses(positives: Tensor, negatives: Tensor, masked: Tensor) -> Tensor:
    """The cross-entropy [...] of each positive [...] among itself and its negatives [..., n]."""
    # As gaps: subtracting the positive afterwards would cancel a small loss's gradient to noise.
    gaps = (negatives - positives[..., None]).masked_fill(masked, MASKED_LOGIT)
    return torch.cat([torch.zeros_like(gaps[..., :1]), gaps], -1).logsumexp(-1)


def penalties(rows: Tensor, power: int, by_modulus: bool) -> Tensor:
    """Σ |x|^power for each row: [rows, width] -> [rows]. See `Penalty`."""
    sizes: Tensor = moduli(rows) if by_modulus else rows.abs()
    return (sizes**power).sum(1)
