"""A small autograd over kernels: each forward operation records the kernel of its backward pass."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from kgeflow.arrays import Floats, Ints
from kgeflow.kernels import rows
from kgeflow.kernels.products import Product
from kgeflow.kernels.twins import FUSED_COMPARATORS, FUSED_TRANSFORMS, twin_of
from kgeflow.models.definitions import EntityTransform, Operator
from kgeflow.models.numbers import LIFTS, Numbers
from kgeflow.models.scorer import Scorer
from kgeflow.training.step.buffers import Buffers


class Node(NamedTuple):
    """An operation's result, and the array that will receive its gradient."""

    values: Floats
    gradient: Floats


class RowView(NamedTuple):
    """Rows that are read in place: table[ids[i]], whose gradient is added to d_table[slots[i]]."""

    table: Floats
    ids: Ints
    d_table: Floats
    slots: Ints

    @classmethod
    def of(cls, node: Node, ids: Ints) -> "RowView":
        return cls(node.values, ids, node.gradient, ids)


class Tape:
    """Runs and records a forward pass. A result is valid until the next operation of its name."""

    def __init__(self, scorer: Scorer, product: Product, scoring_product: Product) -> None:
        self._scorer = scorer
        self._comparator = FUSED_COMPARATORS[scorer.comparator]
        self._product = product
        self._scoring_product = scoring_product
        self._buffers = Buffers()
        self._recorded: list[Callable[[], None]] = []

    def backward(self) -> None:
        """Carry the gradients that were written into the results back to the tables."""
        while self._recorded:
            self._recorded.pop()()

    def gather(self, name: str, view: RowView) -> Node:
        """Copy the rows into one array."""
        node = self._accumulator(name, len(view.ids), view.table.shape[1])
        rows.gather(view.table, view.ids, node.values)
        self._record(rows.scatter_add, node.gradient, view.slots, view.d_table)
        return node

    def vectors(self, name: str, stored: Node, numbers: Numbers) -> Node:
        """Apply `Scorer.vectors` to stored rows."""
        if numbers not in LIFTS:
            return stored
        values = self._scorer.vectors(stored.values, numbers)
        node = Node(values, self._buffers.zeros(f"d_{name}", *values.shape))

        def backward() -> None:
            stored.gradient[...] += self._scorer.row_slopes(stored.values, *node, numbers)

        self._record(backward)
        return node

    def transform(self, transform: EntityTransform, entities: Node, row: Node) -> Node:
        """Apply one row of a transform to `entities`, which no other operation may use."""
        twin = FUSED_TRANSFORMS[transform]
        result = self._accumulator("transformed", *entities.values.shape)
        operands = (self._product, entities.values, row.values)
        twin.forward(*operands, result.values)
        self._record(twin.backward, *operands, result.gradient, entities.gradient, row.gradient)
        return result

    def queries(self, name: str, operator: Operator, left: RowView, right: Node, ids: Ints) -> Node:
        """Apply the operator to each of `left`'s rows and right[ids[i]], which gives [B, D]."""
        twin = twin_of(operator)
        queries = Node(*self._buffers.pair(name, len(ids), left.table.shape[1]))
        operands = (left.table, left.ids, right.values, ids, twin.sign)
        twin.forward(*operands, queries.values)
        gradients = (queries.gradient, left.slots, left.d_table, right.gradient)
        self._record(twin.backward, *operands, *gradients)
        return queries

    def scores(
        self, name: str, queries: Node, answers: RowView, negatives: RowView
    ) -> tuple[Node, Node]:
        """Score the answers [B] and the negatives [B, n], whose ids are [1, n] or [B, n]."""
        size = len(answers.ids)
        count = negatives.ids.shape[1]
        positive_scores = Node(*self._buffers.pair(f"{name} positives", size))
        negative_scores = Node(*self._buffers.pair(f"{name} negatives", size, count))
        self._paired(queries, answers, positive_scores)
        # Recorded last, since the backward of either is the first to write the queries' gradient.
        if len(negatives.ids) == 1:
            self._crossed(name, queries, negatives, negative_scores)
        else:
            self._paired(queries, negatives, negative_scores)
            self._record(queries.gradient.fill, 0)
        return positive_scores, negative_scores

    def own_scores(self, name: str, queries: Node, rows: RowView) -> Node:
        """Score each query against one row of its own: [B, 1]. Call it before `scores`."""
        scores = Node(*self._buffers.pair(name, len(rows.ids), 1))
        self._paired(queries, rows, scores)
        return scores

    def _paired(self, queries: Node, view: RowView, scores: Node) -> None:
        """Score each query against its own rows."""
        operands = (queries.values, view.table, view.ids.ravel(), scores.values.ravel())
        self._comparator.paired(*operands)
        gradients = (scores.gradient.ravel(), queries.gradient, view.slots.ravel(), view.d_table)
        self._record(self._comparator.paired_backward, *operands, *gradients)

    def _crossed(self, name: str, queries: Node, view: RowView, scores: Node) -> None:
        """Score every query against the same rows."""
        shape = (view.ids.shape[1], view.table.shape[1])
        candidates, d_candidates = self._buffers.pair(f"{name} candidates", *shape)
        rows.gather(view.table, view.ids[0], candidates)
        operands = (self._scoring_product, queries.values, candidates, scores.values)
        self._comparator.crossed(*operands)
        self._record(rows.scatter_add, d_candidates, view.slots[0], view.d_table)
        gradients = (scores.gradient, queries.gradient, d_candidates)
        self._record(self._comparator.crossed_backward, *operands, *gradients)

    def _accumulator(self, name: str, *shape: int) -> Node:
        """A result whose gradient starts at zero, for its users to add to."""
        return Node(self._buffers.empty(name, *shape), self._buffers.zeros(f"d_{name}", *shape))

    def _record(self, backward: Callable[..., None], *arguments: object) -> None:
        self._recorded.append(partial(backward, *arguments))
