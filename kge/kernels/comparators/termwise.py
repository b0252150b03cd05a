"""The loops of `crossed` and its backward, for a distance that sums one term for each number.

A comparator says how to add a term and its derivatives to their sums, so that it can do so in the
fewest instructions. The loops are written here. A number has `parts` floats, 1 if real and 2 if
complex, and the matrices are viewed with a row for each part.

Each comparator wraps the results in kernels of its own: numba cannot cache a kernel made here, as
a closure over the IR's writers.
"""

from collections.abc import Callable, Sequence

import numpy as np
from numba.core import cgutils

from kgeflow.arrays import Floats
from kgeflow.kernels import inline
from kgeflow.kernels.vectors import INT64, LANES, Emitted, Lanes, Value, Vectors, written_by

# Takes a sum, then the parts of a query's number and of a candidate's, and adds twice their term.
AddTerm = Callable[..., Lanes]
# Takes a sum for each of those parts, a weight, and the parts. To each sum it adds the weight times
# the term's derivative by that part.
AddDerivatives = Callable[..., Sequence[Lanes]]

# The size of a tile of scores.
QUERIES = 4
CANDIDATES = 2


def make_forward(parts: int, add_term: AddTerm) -> Callable[[Floats, Floats, Floats], None]:
    """Make the loop for kernels to call that writes scores = −Σ term: [B, D], [C, D] -> [B, C]."""
    score_tile = _score_tile(parts, add_term)

    @inline
    def crossed(queries: Floats, candidates: Floats, scores: Floats) -> None:
        width = queries.shape[1] // parts
        matrices = (queries.reshape(-1, width), candidates.reshape(-1, width), scores)
        for first in range(0, len(candidates), 64):  # so many stay in cache
            for i in range(0, len(queries), QUERIES):
                for j in range(first, min(first + 64, len(candidates)), CANDIDATES):
                    score_tile(matrices, i, j)

    return crossed


def make_backward(
    parts: int, add_derivatives: AddDerivatives
) -> Callable[[Floats, Floats, Floats, Floats, Floats], None]:
    """Make the loop that writes the gradients of `make_forward`'s, LANES numbers at a time."""
    rows = LANES // 2 // parts  # they and their gradients fill half of the registers
    full_tile = _gradient_tile(parts, add_derivatives, rows)
    single_row = _gradient_tile(parts, add_derivatives, 1)

    @inline
    def backward(
        queries: Floats,
        candidates: Floats,
        d_scores: Floats,
        d_queries: Floats,
        d_candidates: Floats,
    ) -> None:
        width = queries.shape[1] // parts
        size = len(queries)
        flat = candidates.reshape(-1, width)
        d_flat = d_candidates.reshape(-1, width)
        panel = np.empty((len(flat), 2 * LANES), np.float32)  # values, then their gradient
        matrices = (queries.reshape(-1, width), d_queries.reshape(-1, width), d_scores, panel)
        for k in range(0, width, LANES):
            for j in range(len(flat)):
                _pack((flat, panel), j, k)
            for i in range(0, size - size % rows, rows):
                full_tile(matrices, i, k)
            for i in range(size - size % rows, size):
                single_row(matrices, i, k)
            for j in range(len(flat)):
                _unpack((panel, d_flat), j, k)

    return backward


def _rows_of(v: Vectors, index: Value, parts: int) -> list[Value]:
    """The rows that hold the parts of the vector at `index`."""
    return [v.plus(v.builder.mul(index, INT64(parts)), part) for part in range(parts)]


def _read(v: Vectors, total: Value) -> Lanes:
    return Lanes(v, v.builder.load(total))


def _score_tile(parts: int, add_term: AddTerm) -> Emitted:
    """Write the scores of QUERIES queries from the ith and CANDIDATES candidates from the jth."""

    def emit(v: Vectors, queries: Value, others: Value, out: Value, i: Value, j: Value) -> None:
        rows = [v.at_most_last(v.plus(i, n), v.size(out, 0)) for n in range(QUERIES)]
        columns = [v.at_most_last(v.plus(j, n), v.size(out, 1)) for n in range(CANDIDATES)]
        totals = [[v.total() for _ in columns] for _ in rows]

        def add_terms(load: Callable[..., Value], k: Value) -> None:
            def number(matrix: Value, index: Value) -> list[Lanes]:
                return [Lanes(v, load(matrix, row, k)) for row in _rows_of(v, index, parts)]

            candidates = [number(others, column) for column in columns]
            for row, own in zip(rows, totals, strict=True):
                query = number(queries, row)
                for candidate, total in zip(candidates, own, strict=True):
                    v.builder.store(add_term(_read(v, total), *query, *candidate).value, total)

        width = v.size(queries, 1)
        whole = v.builder.and_(width, INT64(-LANES))
        with cgutils.for_range_slice(v.builder, INT64(0), whole, INT64(LANES)) as (k, _):
            add_terms(v.load_whole, k)
        with v.builder.if_then(v.builder.icmp_signed("<", whole, width)):
            add_terms(v.load, whole)
        for row, own in zip(rows, totals, strict=True):
            for column, total in zip(columns, own, strict=True):
                twice = _read(v, total).sum()
                score = v.builder.fmul(twice, twice.type(-0.5))
                v.builder.store(score, v.address(out, row, column))

    return written_by(emit)


def _gradient_tile(parts: int, add_derivatives: AddDerivatives, count: int) -> Emitted:
    """Write the gradients of `count` queries from the ith, at the numbers from the kth.

    The candidates' are added up in the panel. The sums are those of the distance, so they are
    negated as they are stored.
    """

    def emit(
        v: Vectors, queries: Value, d_queries: Value, weights: Value, panel: Value, *at: Value
    ) -> None:
        i, k = at
        values = INT64(0)  # the panel's columns
        gradients = INT64(LANES)
        rows = [_rows_of(v, v.plus(i, n), parts) for n in range(count)]
        numbers = [[Lanes(v, v.load(queries, row, k)) for row in own] for own in rows]
        totals = [[v.total() for _ in own] for own in rows]
        with cgutils.for_range(v.builder, v.size(weights, 1)) as j:
            places = _rows_of(v, j.index, parts)
            candidate = [Lanes(v, v.load_whole(panel, row, values)) for row in places]
            sums = [Lanes(v, v.load_whole(panel, row, gradients)) for row in places]
            for n, (query, own) in enumerate(zip(numbers, totals, strict=True)):
                weight = Lanes(v, v.broadcast(weights, v.plus(i, n), j.index))
                before = [*(_read(v, total) for total in own), *sums]
                after = add_derivatives(before, weight, *query, *candidate)
                for total, added in zip(own, after[:parts], strict=True):
                    v.builder.store(added.value, total)
                sums = list(after[parts:])
            for row, gradient in zip(places, sums, strict=True):
                v.store_whole(gradient.value, panel, row, gradients)
        for own_rows, own in zip(rows, totals, strict=True):
            for row, total in zip(own_rows, own, strict=True):
                v.store(v.builder.fneg(v.builder.load(total)), d_queries, row, k)

    return written_by(emit)


@written_by
def _pack(v: Vectors, source: Value, panel: Value, row: Value, column: Value) -> None:
    """Copy LANES floats of a row into the panel, and zero their gradient."""
    v.store_whole(v.load(source, row, column), panel, row, INT64(0))
    v.store_whole(v.builder.load(v.total()), panel, row, INT64(LANES))


@written_by
def _unpack(v: Vectors, panel: Value, target: Value, row: Value, column: Value) -> None:
    """Copy a row's gradient out of the panel, negated."""
    v.store(v.builder.fneg(v.load_whole(panel, row, INT64(LANES))), target, row, column)
