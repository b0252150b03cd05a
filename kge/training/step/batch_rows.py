"""The table rows that a batch touches, and how much the regulariser counts each of them."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from kgeflow.arrays import Floats, Ints
from kgeflow.kernels.rows import assign_slots
from kgeflow.models.numbers import LIFTS, Numbers
from kgeflow.models.scorer import Scorer
from kgeflow.settings.schema import Settings
from kgeflow.training.step.sampler import Batch, LazyMatrix, Matrix, lazy_if_large, matrix_blocks


class BatchRows(NamedTuple):
    """The rows that a step updates, each with a slot: its position in the step's gradient.

    All but the first two fields are the batch's arrays, with slots in the place of ids. A back end
    reads a table only at `ids`, so they may also be positions in a table that is not whole.
    """

    ids: dict[str, Ints]  # by table; distinct, unless the optimiser takes a gradient for each use
    # By table, for such an optimiser: how many slots come first, hold summed gradients, and are
    # updated before the others.
    summed_slots: dict[str, int]
    anchors: Ints
    answers: Ints
    false_answers: Ints
    negatives: Matrix
    relations: Ints
    candidate_relations: Ints
    transforms: Ints  # [B] in the table of the model's transform

    @classmethod
    def of(cls, batch: Batch, entities: int, scorer: Scorer, settings: Settings) -> "BatchRows":
        is_per_use = settings.optimizer.is_per_use
        if isinstance(batch.negatives, LazyMatrix) and not is_per_use:
            return cls._of_lazy_negatives(batch, entities, scorer, settings)
        size = len(batch)
        drawn = batch.negatives[:]
        uniform = drawn[:, : settings.negatives.count]
        from_batch = drawn[:, settings.negatives.count :]
        ends = np.concatenate([batch.anchors, batch.answers, batch.false_answers])
        uses = {
            "entity": np.concatenate([ends, from_batch, uniform], None),
            "relation": np.concatenate([batch.relations, batch.candidate_relations]),
        }
        if transform := scorer.definition.transform:
            uses[transform.table] = scorer.transform_rows(batch.relations)

        positive_uses = len(ends) + from_batch.size
        summed_uses = {"entity": positive_uses, "relation": 0}
        ids: dict[str, Ints] = {}
        slots = {}
        summed_slots = {}
        for name, used in uses.items():
            if settings.touches_every_row:
                ids[name] = np.arange(scorer.table_shapes(entities)[name][0])
                slots[name] = used
            elif is_per_use and name in summed_uses:
                ids[name], slots[name], summed_slots[name] = _per_use(used, summed_uses[name])
            else:
                ids[name], slots[name] = assign_slots(used)

        entity = slots["entity"]
        negatives = (
            entity[positive_uses:].reshape(uniform.shape),
            entity[len(ends) : positive_uses].reshape(from_batch.shape),
        )
        return cls(
            ids,
            summed_slots,
            anchors=entity[:size],
            answers=entity[size : 2 * size],
            false_answers=entity[2 * size : len(ends)],
            negatives=np.concatenate(negatives, axis=1),
            relations=slots["relation"][:size],
            candidate_relations=slots["relation"][size:],
            transforms=slots[transform.table] if transform else entity[:0],
        )

    @classmethod
    def _of_lazy_negatives(
        cls, batch: Batch, entities: int, scorer: Scorer, settings: Settings
    ) -> "BatchRows":
        """Give a slot to each distinct negative, and look the slots up only when they are used."""
        is_drawn = np.zeros(entities, bool)
        for drawn in matrix_blocks(batch.negatives):
            is_drawn[drawn] = True
        distinct = np.flatnonzero(is_drawn)
        rows = cls.of(replace(batch, negatives=distinct[None]), entities, scorer, settings)
        slot_of = np.zeros(entities, np.int64)
        slot_of[distinct] = rows.negatives[:][0]
        slots = LazyMatrix(batch.negatives.shape, lambda draws: slot_of[batch.negatives[draws]])
        return rows._replace(negatives=slots)

    def reorder(self, orders: Mapping[str, Ints], scorer: Scorer) -> "BatchRows":
        """Put each table's slots in another order. `summed_slots` would not fit it, and is lost."""
        new_slots = {name: np.argsort(order) for name, order in orders.items()}
        entity = new_slots["entity"]
        transform = scorer.definition.transform
        return BatchRows(
            ids={name: ids[orders[name]] for name, ids in self.ids.items()},
            summed_slots={},
            anchors=entity[self.anchors],
            answers=entity[self.answers],
            false_answers=entity[self.false_answers],
            negatives=lazy_if_large(
                self.negatives.shape, lambda draws: entity[self.negatives[draws]]
            ),
            relations=new_slots["relation"][self.relations],
            candidate_relations=new_slots["relation"][self.candidate_relations],
            transforms=new_slots[transform.table][self.transforms] if transform else entity[:0],
        )


def _per_use(used: Ints, summed: int) -> tuple[Ints, Ints, int]:
    """Among the first `summed` uses, repeats share a slot. Each later use has a slot of its own.

    Return each slot's id, each use's slot, and the number of shared slots.
    """
    distinct, slots = assign_slots(used[:summed])
    own_slots = len(distinct) + np.arange(len(used) - summed)
    return np.append(distinct, used[summed:]), np.append(slots, own_slots), len(distinct)


class Penalty(NamedTuple):
    """The regulariser's term for one table: Σ weight × |x|^power over its touched rows.

    With a power of 3 this is N3 (Lacroix, Usunier and Obozinski 2018).
    """

    table: str
    weights: Floats  # [slots]
    power: int
    by_modulus: bool  # x is each complex number, and not each float


def penalties_of(
    batch: Batch, rows: BatchRows, scorer: Scorer, settings: Settings
) -> list[Penalty]:
    """The terms that the regulariser adds to a step's objective."""
    regularizer = settings.regularizer
    model = scorer.definition
    terms = []
    for table, numbers in {"entity": model.entities, "relation": model.relations}.items():
        is_exempt = numbers in LIFTS and regularizer.over == "triples"  # their size is fixed
        if not regularizer.weight or is_exempt:
            continue
        weights = regularizer.weight * _count_uses(table, batch, rows, settings)
        if regularizer.name == "n3":
            terms.append(Penalty(table, weights, 3, by_modulus=numbers is Numbers.COMPLEX))
        else:
            terms.append(Penalty(table, weights, regularizer.power, by_modulus=False))
    return terms


def _count_uses(table: str, batch: Batch, rows: BatchRows, settings: Settings) -> Floats:
    """How much each slot of a table counts under `regularizer.over`."""
    slots = len(rows.ids[table])
    over = settings.regularizer.over
    if over == "tables":
        return np.ones(slots)
    used = np.append(rows.anchors, rows.answers) if table == "entity" else rows.relations
    if over == "rows" and table == "entity":
        uses = np.bincount(np.unique(used), minlength=slots).astype(np.float64)
        for drawn in matrix_blocks(rows.negatives):
            uses += np.bincount(drawn[:, : settings.negatives.count].ravel(), minlength=slots)
        return uses
    return np.bincount(used, minlength=slots) * (batch.unit_weight if over == "triples" else 1.0)
