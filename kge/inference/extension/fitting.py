"""Fitting a few entities' rows to their triples, while every other row stays frozen.

The objective is that of training: a sampled softmax of each triple's answer, for both its queries.
So a new entity learns as an anchor, as an answer, and as a negative of the graph's other queries.
Without that last part it would outrank the right answers to those.

In the shapes, Q counts queries, C candidates, and D is `Scorer.vector_dim`.
"""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from ...arrays import HEAD, RELATION, TAIL, Floats, Ints, blocks
from ...models.algebra import join, moduli
from ...models.comparators import DOT
from ...models.folder import StoredModel
from ...models.numbers import Numbers
from ...models.scorer import Side
from ..search import SearchDevice

# These were chosen on the validation splits of CoDEx-S, KG20C and FB15k-237.
STEPS = 30
LR = 0.5  # of Adam, in units of the root mean square of the trained rows' floats
LR_OF_PHASES = 0.15  # which fill the circle already
DECAYS = (0.7, 0.95)
TRIPLES_PER_ENTITY = 12  # that one step samples
OTHER_TRIPLES = 2048  # likewise, for the new entities to be negatives of
NEGATIVES = 256
NEGATIVES_OF_DISTANCES = 64  # which cost more
QUERIES_PER_BLOCK = 1024
# The frozen rows cannot move away from a new entity that they wrongly score highly, so it must move
# further itself. At 1, it outranks too many right answers, and at 2 its own rank too low.
CAUTION = 1.3


class Background(NamedTuple):
    """A sample of the triples that the model was trained on, and how many there are in all."""

    triples: Ints
    total: int


class _Queries(NamedTuple):
    """Queries of one side that share their transform, with the softmax that they have now."""

    triples: Ints  # [Q, 3]
    side: Side
    relations: Floats  # as the operator takes them
    transform_row: int
    vectors: Floats  # [Q, D]
    answers: Floats  # [Q, D]
    negatives: Floats  # [C, D]
    chances: Floats  # [Q, C] of the negatives
    log_totals: Floats  # [Q]: the softmax's denominators


class RowFitter:
    """Fits the rows `ids` of a model's entity table in place. They must be sorted."""

    def __init__(self, model: StoredModel, ids: Ints, device: SearchDevice, seed: int = 0) -> None:
        self._model = model
        self._scorer = model.scorer
        self._table = model.tables["entity"]
        self._ids = ids
        self._device = device
        self._generator = np.random.default_rng(seed)
        self._slots = np.full(len(self._table), -1)
        self._slots[ids] = np.arange(len(ids))
        self._pool = np.flatnonzero(model.entities.is_trained & (self._slots < 0))
        wanted = NEGATIVES if self._scorer.comparator.is_matrix_product else NEGATIVES_OF_DISTANCES
        self._negatives = min(wanted, len(self._pool))
        self._gradient: Floats = np.zeros((len(ids), self._table.shape[1]), np.float32)

    def fit(
        self, triples: Ints, background: Background, on_step: Callable[[], None] = lambda: None
    ) -> None:
        """Each of `triples` [n, 3] has one of the entities, and no untrained label."""
        sample = self._table[self._generator.choice(self._pool, 1000)]
        has_phases = self._scorer.definition.entities is Numbers.PHASE
        lr = (LR_OF_PHASES if has_phases else LR) * float(np.sqrt(np.mean(sample**2)))
        slots = self._slots[triples[:, [HEAD, TAIL]]]
        degrees = np.bincount(slots[slots >= 0], minlength=len(self._ids))
        rarest = np.append(degrees, len(triples))[slots].min(axis=1)
        shares = np.minimum(1, TRIPLES_PER_ENTITY / rarest)

        uses = len(Side) * degrees[:, None].astype(np.float32)
        means, squares = np.zeros((2, *self._gradient.shape), np.float32)
        for step in range(1, STEPS + 1):
            self._gradient = uses * self._penalty_slopes()
            is_drawn = self._generator.random(len(triples)) < shares
            self._learn_own(triples[is_drawn], 1 / shares[is_drawn].astype(np.float32))
            self._learn_as_negatives(background)
            means += (1 - DECAYS[0]) * (self._gradient - means)
            squares += (1 - DECAYS[1]) * (self._gradient**2 - squares)
            unbiased = math.sqrt(1 - DECAYS[1] ** step) / (1 - DECAYS[0] ** step)
            rate = lr * unbiased * (1 - (step - 1) / STEPS)
            self._table[self._ids] -= rate * means / (np.sqrt(squares) + 1e-12)
            on_step()

    def _learn_own(self, triples: Ints, weights: Floats) -> None:
        """Add the gradient of the new triples' losses."""
        comparator = self._scorer.comparator
        for rows, own in self._ask(triples):
            pushes = own.chances * weights[rows, None]
            pulls = pushes.sum(axis=1, keepdims=True)
            of_queries, of_answers = comparator.slopes(own.vectors, own.answers)
            self._add(own.triples[:, own.side.answer], -pulls * of_answers, own.transform_row)
            of_queries = (
                self._weighted_slopes(own.vectors, own.negatives, pushes) - pulls * of_queries
            )
            of_anchors = self._scorer.anchor_slopes(of_queries, own.relations, own.side)
            self._add(own.triples[:, own.side.anchor], of_anchors, own.transform_row)

    def _learn_as_negatives(self, background: Background) -> None:
        """Add the gradient that training would give the entities when it drew them at random."""
        size = min(OTHER_TRIPLES, len(background.triples))
        triples = self._generator.choice(background.triples, size, replace=False)
        drawn = self._model.manifest.get("negatives", {}).get("count", NEGATIVES)
        share = min(1, drawn / len(self._pool))
        for _, own in self._ask(triples):
            new = self._lift(self._table[self._ids], own.transform_row)
            odds = np.exp(np.minimum(self._scores(new, own.vectors) - own.log_totals, 30))
            pushes = CAUTION * background.total / size * share * odds / (odds + share)
            self._add(self._ids, self._weighted_slopes(new, own.vectors, pushes), own.transform_row)

    def _ask(self, triples: Ints) -> Iterator[tuple[Ints, _Queries]]:
        """Score each triple's two queries against new negatives. Yield blocks, with their rows."""
        scorer = self._scorer
        for side in Side:
            drawn = self._generator.choice(self._pool, self._negatives, replace=False)
            correction = math.log(len(self._pool) / len(drawn))
            for rows, relation_rows in self._blocks(triples, side):
                own = triples[rows]
                transform_row = int(scorer.transform_rows(relation_rows)[0])
                anchors, answers, negatives = (
                    self._lift(self._table[ids], transform_row)
                    for ids in (own[:, side.anchor], own[:, side.answer], drawn)
                )
                stored = self._model.tables["relation"][relation_rows]
                relations = scorer.vectors(stored, scorer.definition.relations)
                vectors = scorer.operator(side)(anchors, relations)

                positives = scorer.comparator.paired(vectors, answers)[:, None]
                logits = self._scores(vectors, negatives) + correction
                logits[own[:, side.answer, None] == drawn] = -np.inf
                highest = np.maximum(positives, logits.max(axis=1, keepdims=True))
                chances = np.exp(logits - highest)
                totals = chances.sum(axis=1, keepdims=True) + np.exp(positives - highest)
                chances /= totals
                softmax = negatives, chances, (np.log(totals) + highest)[:, 0]
                yield (
                    rows,
                    _Queries(own, side, relations, transform_row, vectors, answers, *softmax),
                )

    def _blocks(self, triples: Ints, side: Side) -> Iterator[tuple[Ints, Ints]]:
        """Cut triples into blocks, each with its relations' rows. A matrix has its own block."""
        scorer = self._scorer
        relation_rows = scorer.relation_rows(triples[:, RELATION], side)
        if scorer.groups_by_relation or scorer.definition.relations is Numbers.MATRIX:
            for row in np.unique(relation_rows):
                yield np.flatnonzero(relation_rows == row), row[None]
        else:
            for block in blocks(len(triples), QUERIES_PER_BLOCK):
                yield np.r_[block], relation_rows[block]

    def _scores(self, queries: Floats, candidates: Floats) -> Floats:
        """Compare [Q, D] with [C, D]. Every comparator is symmetric, so either may come first."""
        comparator = self._scorer.comparator
        if comparator.is_matrix_product:
            return np.asarray(comparator.crossed(queries, candidates))
        device = self._device
        crossed = device.crossed(
            comparator, device.put(queries)[None], device.put(candidates)[None]
        )
        return device.get(crossed[0])

    def _weighted_slopes(self, vectors: Floats, others: Floats, weights: Floats) -> Floats:
        """The gradient of Σ weights · scores in `vectors` [Q, D], against `others` [C, D].

        For a distance that would take Q × C × D operations. So one of the others stands for all,
        drawn by its weight, which is right on average.
        """
        if self._scorer.comparator is DOT:
            return weights @ others
        sums = np.cumsum(weights, axis=1)
        totals = sums[:, -1:]
        drawn = (sums < totals * self._generator.random(totals.shape, np.float32)).sum(axis=1)
        slopes: Floats = totals * self._scorer.comparator.slopes(vectors, others[drawn])[0]
        return slopes

    def _lift(self, rows: Floats, transform_row: int) -> Floats:
        """Turn entities' rows into the vectors that are compared."""
        definition = self._scorer.definition
        vectors: Floats = self._scorer.vectors(rows, definition.entities)
        if transform := definition.transform:
            vectors = transform.apply(vectors, self._model.tables[transform.table][transform_row])
        return vectors

    def _add(self, entities: Ints, slopes: Floats, transform_row: int) -> None:
        """Carry the gradients of lifted vectors back to the rows of those that are new."""
        new = np.flatnonzero(self._slots[entities] >= 0)
        new = new[np.argsort(entities[new], kind="stable")]
        ids, firsts = np.unique(entities[new], return_index=True)
        slopes = np.add.reduceat(slopes[new], firsts)
        definition = self._scorer.definition
        if transform := definition.transform:
            slopes = transform.transposed(
                slopes, self._model.tables[transform.table][transform_row]
            )
        rows = self._table[ids]
        vectors = self._scorer.vectors(rows, definition.entities)
        self._gradient[self._slots[ids]] += self._scorer.row_slopes(
            rows, vectors, slopes, definition.entities
        )

    def _penalty_slopes(self) -> Floats:
        """The gradient of the model's regulariser, for one use of each row."""
        rows = self._table[self._ids]
        settings = self._model.manifest.get("regularizer", {})
        if settings.get("over") != "triples":  # the other kinds have tiny weights
            return np.zeros_like(rows)
        power = 3 if settings["name"] == "n3" else settings["power"]
        sizes = np.abs(rows)
        if settings["name"] == "n3" and self._scorer.definition.entities is Numbers.COMPLEX:
            sizes = join(moduli(rows), moduli(rows))
        slopes: Floats = settings["weight"] * power * rows * (sizes + 1e-12) ** (power - 2)
        return slopes
