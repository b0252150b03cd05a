"""A slice's objective, from the models' own definitions, for autograd to differentiate.

A slice is G groups of Q positives, and each group has a draw of n negatives.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from kgeflow.arrays import Bools, blocks
from kgeflow.devices.device import Device
from kgeflow.devices.replay import Arrays
from kgeflow.kernels.masking import mask_known
from kgeflow.models.scorer import Scorer, Side
from kgeflow.settings.schema import Settings
from kgeflow.training.backend import scores_in_bfloat16
from kgeflow.training.sampler import Batch
from kgeflow.training.torch_formulas import losses, softmax_losses
from kgeflow.training.touched import Touched

Tensors = dict[str, Tensor]


def slices(batch: Batch, most: int) -> Iterator[tuple[slice, slice]]:
    """Runs of at most `most` positives, and their draws: whole chunks, or a part of one."""
    chunk, size = batch.chunk, len(batch)
    in_whole_chunks = size - size % chunk if most >= chunk else 0
    for rows in blocks(in_whole_chunks, max(chunk, most - most % chunk)):
        yield rows, slice(rows.start // chunk, rows.stop // chunk)
    for start in range(in_whole_chunks, size, chunk):
        for rows in blocks(min(start + chunk, size), most, start):
            yield rows, slice(start // chunk, start // chunk + 1)


@dataclass(frozen=True)
class Objective:
    scorer: Scorer
    settings: Settings
    device: Device
    flags: Bools  # scratch: a False for each entity

    @property
    def tables(self) -> dict[str, str]:
        """The inputs that are slots, and in which table."""
        model = self.scorer.definition
        tables = dict.fromkeys(("anchors", "answers", "negatives"), "entity")
        tables |= dict.fromkeys(("relations", "rivals"), "relation")
        return tables | ({"lens": model.lens.table} if model.lens else {})

    def inputs(self, batch: Batch, touched: Touched, part: slice, draws: slice) -> Arrays:
        groups = draws.stop - draws.start
        by_positive = {
            "anchors": touched.anchors,
            "answers": touched.answers,
            "relations": touched.relations,
            "answer_ids": batch.answers,
            "weights": batch.weights,
        }
        if self.scorer.groups_by_relation:
            by_positive["lens"] = touched.lens
        if len(batch.rival_relations):
            by_positive["relation_ids"] = batch.relations
        arrays: Arrays = {name: a[part].reshape(groups, -1) for name, a in by_positive.items()}

        drawn = batch.negatives[draws]
        arrays |= {"negatives": touched.negatives[draws], "negative_ids": drawn}
        arrays["corrections"] = batch.corrections[draws]
        if self.scorer.definition.lens and not self.scorer.groups_by_relation:
            arrays["lens"] = touched.lens[:1]
        if len(batch.rival_relations):
            arrays |= {"rivals": touched.rival_relations, "rival_ids": batch.rival_relations}
        if batch.known is not None:
            each = drawn.repeat((part.stop - part.start) // groups, axis=0)
            marks = np.zeros(each.shape, np.float32)
            mask_known(batch.known.spans[part], batch.known.answers, self.flags, each, marks)
            arrays["known"] = marks.reshape(groups, -1, each.shape[1]) != 0
        return arrays

    def __call__(self, inputs: Tensors, rows: Tensors, side: Side) -> tuple[Tensor, Tensor]:
        """The loss, and its positives' part. `rows` has those of each input that is slots."""
        scorer, model = self.scorer, self.scorer.definition
        anchors, answers, drawn = self._entities(rows)
        relations = scorer.vectors(rows["relations"], model.relations)
        queries = scorer.operator(side)(anchors, relations)
        own = inputs["answer_ids"][..., None] == inputs["negative_ids"][:, None]
        scores = (*self._contrast(queries, answers, drawn), inputs.get("known", own))
        each, of_positives = losses(*scores, inputs["corrections"][:, None], self.settings.loss)

        if model.relation_query and "rivals" in rows:
            ends = (answers, anchors) if scorer.anchors_are_heads(side) else (anchors, answers)
            rivals = scorer.vectors(rows["rivals"], model.relations)[None]
            contrast = self._contrast(model.relation_query(*ends), relations, rivals)
            is_own = inputs["relation_ids"][..., None] == inputs["rival_ids"]
            each = each + self.settings.loss.relation_weight * softmax_losses(*contrast, is_own)
        return (inputs["weights"] * each).sum(), (inputs["weights"] * of_positives.detach()).sum()

    def _entities(self, rows: Tensors) -> list[Tensor]:
        """The anchors [G, Q, D], the answers, and the negatives [G, n, D] or [G × Q, n, D]."""
        model, roles = self.scorer.definition, ("anchors", "answers", "negatives")
        vectors = [self.scorer.vectors(rows[role], model.entities) for role in roles]
        if not model.lens:
            return vectors
        see, lens = model.lens.apply, rows["lens"]
        if not model.lens.per_relation:
            return [see(each, lens[0]) for each in vectors]
        *ends, drawn = vectors
        seen = [see(end[:, :, None], lens)[:, :, 0] for end in ends]
        return [*seen, see(drawn[:, None], lens).flatten(0, 1)]

    def _contrast(self, queries: Tensor, answers: Tensor, rivals: Tensor) -> tuple[Tensor, Tensor]:
        """The scores of the answers [G, Q], and of rivals [G, Q, n] that runs of queries share."""
        compare, offset = self.scorer.comparator, self.scorer.offset
        runs = queries.reshape(len(rivals), -1, queries.shape[-1])
        is_shared = runs.shape[1] > 1
        if compare.is_matrix_product and not is_shared:  # exact, where a distance is near zero
            negatives = compare.paired(runs, rivals)
        elif scores_in_bfloat16(self.scorer, self.settings):
            negatives = compare.crossed(runs.bfloat16(), rivals.bfloat16()).float()
        else:
            negatives = self.device.crossed(compare, runs, rivals)
        positives = compare.paired(queries, answers)
        return offset + positives, offset + negatives.reshape(*positives.shape, -1)
