"""The plain back end: the models' own definitions under autograd. It is the kernels' oracle."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from kgeflow.arrays import Bools, Ints
from kgeflow.models.scorer import Scorer
from kgeflow.settings.schema import Settings
from kgeflow.training.backend import Gradients, RowGradients, scores_in_bfloat16, updates
from kgeflow.training.ledger import Stopwatch
from kgeflow.training.sampler import Batch
from kgeflow.training.tables import Tables
from kgeflow.training.torch_formulas import OPTIMIZERS, losses, penalties, softmax_losses
from kgeflow.training.touched import Touched, penalised

FLOATS_PER_SLICE = 2**21


class Leaf(NamedTuple):
    """Touched rows that autograd differentiates by."""

    table: str
    slots: Ints


class TorchBackend:
    def __init__(self, tables: Tables, scorer: Scorer, settings: Settings) -> None:
        self._tables, self._scorer, self._settings = tables, scorer, settings
        self._model = scorer.definition
        self._rows = {name: torch.from_numpy(table.rows) for name, table in tables.items()}
        self._state = {name: torch.from_numpy(table.state) for name, table in tables.items()}

    def gradients(self, batch: Batch, watch: Stopwatch) -> Gradients:
        touched = Touched.by(batch, self._tables, self._scorer, self._settings)
        rows = {name: self._rows[name][torch.from_numpy(ids)] for name, ids in touched.ids.items()}
        sums = {name: torch.zeros_like(values) for name, values in rows.items()}

        total = rows["entity"].new_zeros(())
        for part, draws in batch.slices(self._slice_size(batch)):
            watch.enter("forward")
            uses = self._uses(touched, part, draws)
            leaves = {
                role: rows[table][torch.from_numpy(slots)].requires_grad_()
                for role, (table, slots) in uses.items()
            }
            objective = self._objective(batch, part, draws, leaves)
            total += objective.detach()

            watch.enter("backward")
            objective.backward()
            for role, (table, slots) in uses.items():
                _add_rows(sums[table], slots, leaves[role].grad)

        for term in penalised(batch, touched, self._scorer, self._settings):
            leaf = rows[term.table].requires_grad_()
            weights = torch.from_numpy(term.weights).float()
            penalty = weights @ penalties(leaf, term.power, term.by_modulus)
            sums[term.table] += torch.autograd.grad(penalty, leaf)[0]
            total += penalty.detach()

        tables = {
            name: RowGradients(ids, sums[name], touched.turns.get(name, 0))
            for name, ids in touched.ids.items()
        }
        return Gradients(float(total) / batch.unit_weight, tables)

    def update(self, gradients: Gradients, rate: float) -> None:
        optimizer = OPTIMIZERS[self._settings.train.optimizer]
        for name, ids, values, own_rate in updates(gradients, rate, self._scorer, self._settings):
            index = torch.from_numpy(ids)
            directions = optimizer(values, self._state[name], index)
            self._rows[name].index_add_(0, index, -own_rate * directions)

    def _slice_size(self, batch: Batch) -> int:
        is_product = self._scorer.comparator.is_matrix_product and batch.chunk > 1
        scores = batch.negatives.shape[1] + len(batch.rival_relations)
        floats = scores * (1 if is_product else self._scorer.vector_dim)
        return max(1, FLOATS_PER_SLICE // (floats + int(self._rows["relation"].shape[1])))

    def _uses(self, touched: Touched, part: slice, draws: slice) -> dict[str, Leaf]:
        uses = {
            "anchors": Leaf("entity", touched.anchors[part]),
            "answers": Leaf("entity", touched.answers[part]),
            "negatives": Leaf("entity", touched.negatives[draws]),
            "relations": Leaf("relation", touched.relations[part]),
        }
        if len(touched.rival_relations):
            uses["rivals"] = Leaf("relation", touched.rival_relations)
        if lens := self._model.lens:
            uses["lens"] = Leaf(lens.table, touched.lens[part][:1])
        return uses

    def _objective(
        self, batch: Batch, part: slice, draws: slice, leaves: dict[str, Tensor]
    ) -> Tensor:
        scorer, model = self._scorer, self._model
        anchors, answers, drawn = (
            scorer.vectors(leaves[role], model.entities)
            for role in ("anchors", "answers", "negatives")
        )
        if model.lens:
            [row] = leaves["lens"]
            anchors, answers, drawn = (model.lens.apply(v, row) for v in (anchors, answers, drawn))
        relations = scorer.vectors(leaves["relations"], model.relations)

        queries = scorer.operator(batch.side)(anchors, relations)
        positives, negatives = self._contrast(queries, answers, drawn)
        masked, corrections = _masked(batch, part, draws), batch.corrections[draws]
        scores = (positives, negatives, torch.from_numpy(masked))
        each = losses(*scores, torch.from_numpy(corrections), self._settings.loss)

        if model.relation_query and "rivals" in leaves:
            from_heads = scorer.anchors_are_heads(batch.side)
            pairs = model.relation_query(
                *((answers, anchors) if from_heads else (anchors, answers))
            )
            rivals = scorer.vectors(leaves["rivals"], model.relations)
            is_own = torch.from_numpy(batch.relations[part, None] == batch.rival_relations)
            predicted = softmax_losses(*self._contrast(pairs, relations, rivals[None]), is_own)
            each = each + self._settings.loss.relation_weight * predicted
        return torch.from_numpy(batch.weights[part]) @ each

    def _contrast(self, queries: Tensor, answers: Tensor, rivals: Tensor) -> tuple[Tensor, Tensor]:
        """The scores of the answers [B], and of rivals [B, n], which are [1, n, D] or [B, n, D]."""
        compare, offset = self._scorer.comparator, self._scorer.offset
        if len(rivals) > 1:
            negatives = compare.paired(queries[:, None], rivals)
        elif scores_in_bfloat16(self._scorer, self._settings):
            negatives = compare.crossed(queries.bfloat16(), rivals[0].bfloat16()).float()
        else:
            negatives = compare.crossed(queries, rivals[0])
        return offset + compare.paired(queries, answers), offset + negatives


def _masked(batch: Batch, part: slice, draws: slice) -> Bools:
    masked: Bools = batch.answers[part, None] == batch.negatives[draws]
    if batch.known is not None:
        drawn = np.broadcast_to(batch.negatives[draws], masked.shape)
        for i, (start, stop) in enumerate(batch.known.spans[part]):
            masked[i] = np.isin(drawn[i], batch.known.answers[start:stop])
    return masked


def _add_rows(sums: Tensor, slots: Ints, gradient: Tensor | None) -> None:
    assert gradient is not None  # every leaf is used
    sums.index_add_(0, torch.from_numpy(slots.ravel()), gradient.flatten(0, -2))
