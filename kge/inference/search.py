"""Finding the best entities for queries, in float32, with numpy or on one of torch's devices.

`Search` scores the entity table a block at a time, and `TopK` keeps the best of those scores, so
that they are never all held or sorted. In the shapes, Q counts queries and C a block's entities.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from ..arrays import Bools, Floats, Ints, blocks, positions_in, release_rows, row_blocks
from ..errors import KgeflowError
from ..models.algebra import Array, library_of, root
from ..models.comparators import Comparator
from ..models.folder import StoredModel
from ..models.scorer import Side

QUERIES_PER_PRODUCT = 512
MAX_BLOCK_WIDTH = 2**17
FLOATS_PER_COMPARISON = 2**16
MAX_GROUP_SIZE = 32  # scores that are passed over together, if the best of them is not good enough
GROUPS_PER_ANSWER = 4  # at least, so that few of the best scores share a group
# A search rounds to float32, in a way that depends on the batch. Its callers ask for so many more
# answers than they need, and let exact scores decide which stay.
SPARE_ANSWERS = 2
MAX_RESIDENT_BYTES = 2**31  # a larger table is not kept in memory from one search to the next
NO_IDS: Ints = np.empty(0, np.int64)


class SearchDevice(Protocol):
    """Where a search computes. `devices.device.Device` is one, and explains the methods."""

    floats_at_once: int

    def put(self, array: NDArray[Any]) -> Array: ...

    def put_table(self, table: NDArray[Any]) -> Array: ...

    def get(self, array: Array, /) -> NDArray[Any]: ...

    def crossed(self, comparator: Comparator, queries: Array, candidates: Array) -> Array: ...


class NumpyDevice:
    """The `SearchDevice` for a search in numpy, which has nothing to move."""

    floats_at_once = 2**21
    put = put_table = get = staticmethod(np.asarray)

    def crossed(self, comparator: Comparator, queries: Floats, candidates: Floats) -> Floats:
        """A few queries at a time, so that nothing holds Q × C × D floats."""
        each = blocks(queries.shape[1], max(1, FLOATS_PER_COMPARISON // candidates.size))
        scores = [comparator.crossed(queries[:, rows], candidates) for rows in each]
        return np.concatenate(scores, axis=1)


class Pairs(NamedTuple):
    """Some ids for each query of a batch. `queries` has the position of each id's query."""

    queries: Ints = NO_IDS
    ids: Ints = NO_IDS

    @classmethod
    def one_each(cls, ids: Ints) -> "Pairs":
        return cls(np.arange(len(ids)), ids)

    @classmethod
    def join(cls, parts: Sequence["Pairs"]) -> "Pairs":
        return cls(*map(np.concatenate, zip(cls(), *parts, strict=True)))

    @classmethod
    def from_keys(cls, keys: Ints) -> "Pairs":
        return cls(keys >> 32, keys & (2**32 - 1))

    @property
    def keys(self) -> Ints:
        """One integer for each pair, which sorts by query and then by id."""
        return self.queries << 32 | self.ids

    def take(self, entries: Ints | Bools | slice) -> "Pairs":
        return Pairs(self.queries[entries], self.ids[entries])

    def of_queries(self, queries: Ints) -> "Pairs":
        """The pairs of some of the queries, which are sorted, and are numbered anew from 0."""
        positions = np.searchsorted(queries, self.queries)
        return Pairs(positions, self.ids).take(queries.take(positions, mode="clip") == self.queries)

    def by_query(self, count: int) -> list[Ints]:
        """The ids of each of `count` queries. The pairs must be sorted by query."""
        return np.split(self.ids, np.searchsorted(self.queries, np.arange(1, count)))

    def best(self, scores: Floats, top: int) -> tuple["Pairs", Floats]:
        """Each query's `top` best pairs and their scores, in order. A tie goes to the lower id."""
        order = np.argsort(self.ids)
        # Complex numbers sort by the real and then the imaginary part, quicker than by lexsort.
        order = order[np.argsort(self.queries[order] - 1j * scores[order], kind="stable")]
        kept = order[self.take(order).places < top]
        return self.take(kept), scores[kept]

    @property
    def places(self) -> Ints:
        """Each id's place among its query's, from 0. The pairs must be sorted by query."""
        counts = np.bincount(self.queries)
        places: Ints = np.arange(len(self.ids)) - (np.cumsum(counts) - counts)[self.queries]
        return places


class SearchOptions(NamedTuple):
    """How many entities a search should find for each query, and which it may choose."""

    top: int
    among: Ints | None = None  # sorted ids, or None for every entity
    excluded: Pairs = Pairs()
    exact: bool = True  # or else an `IndexedSearch` may use its index

    def of_queries(self, queries: Ints) -> "SearchOptions":
        return self._replace(excluded=self.excluded.of_queries(queries))


class TopK:
    """Keeps the `top` best ids so far for each of Q queries. Of equal scores, the lowest id stays.

    The scores stay on their device. Only the maxima of groups of them are fetched, and then the few
    groups that may hold one of the best.
    """

    def __init__(self, queries: int, options: SearchOptions, device: SearchDevice) -> None:
        self._top = options.top
        self._excluded = options.excluded.take(np.argsort(options.excluded.ids))
        self._device = device
        self._maxima: Floats = np.empty((queries, 0), np.float32)  # the `top` highest so far
        self._floors = np.full(queries, -np.inf, np.float32)  # so many scores have reached these
        self._found = [Pairs()]
        self._scores: list[Floats] = [np.empty(0, np.float32)]

    def add(self, scores: Array, ids: Ints) -> None:
        """Take in the scores [Q, C] of C further ids, which rise. It overwrites some scores."""
        put, get = self._device.put, self._device.get
        self._exclude(scores, ids)
        size = _group_size(len(ids), self._top)
        width = len(ids) // size
        groups = scores.reshape(-1, size, width)  # a group's members are `width` apart
        maxima = get(library_of(groups).amax(groups, 1))
        if not maxima.max() < np.inf:
            raise KgeflowError("The model gives scores that are not finite. Train it again.")

        # A score must beat the earlier floor, which lower ids have reached, and reach the new one.
        earlier = self._floors
        self._raise_floors(maxima)
        thresholds = np.maximum(earlier, np.nextafter(self._floors, np.float32(-np.inf)))
        queries, firsts = np.divmod(np.flatnonzero(maxima > thresholds[:, None]), width)
        if len(queries):
            members = get(groups[put(queries), :, put(firsts)])
            rows, steps = np.divmod(np.flatnonzero(members > thresholds[queries, None]), size)
            self._found.append(Pairs(queries[rows], ids[firsts[rows] + steps * width]))
            self._scores.append(members[rows, steps])

    def best(self) -> Pairs:
        """Each query's best ids, best first."""
        found = Pairs.join(self._found)
        scores = np.concatenate(self._scores)
        is_good = scores >= self._floors[found.queries]
        return found.take(is_good).best(scores[is_good], self._top)[0]

    def _raise_floors(self, maxima: Floats) -> None:
        self._maxima = np.concatenate([self._maxima, maxima], axis=1)
        if self._maxima.shape[1] >= self._top:
            self._maxima = np.partition(self._maxima, -self._top)[:, -self._top :]
            self._floors = self._maxima[:, 0]

    def _exclude(self, scores: Array, ids: Ints) -> None:
        in_range = self._excluded.take(
            slice(*self._excluded.ids.searchsorted([ids[0], ids[-1] + 1]))
        )
        columns = ids.searchsorted(in_range.ids)
        is_here = ids[columns] == in_range.ids
        put = self._device.put
        scores[put(in_range.queries[is_here]), put(columns[is_here])] = -np.inf


class Search:
    """Scans a model's entity table in blocks, for the best `eligible` entities of each query.

    By default those are the trained ones. Its scores only order the entities, so it drops any term
    or factor that is the same for all.
    """

    def __init__(
        self, model: StoredModel, device: SearchDevice, eligible: Bools | None = None
    ) -> None:
        self.model = model
        self.device = device
        self._scorer = model.scorer
        self._tables = model.tables
        self._eligible = model.entities.is_trained if eligible is None else eligible

    def answers(self, anchors: Ints, relations: Ints, side: Side, options: SearchOptions) -> Pairs:
        """Find the entities that best complete each (anchor, relation) on one side, best first."""
        scorer = self._scorer
        transform_rows = scorer.transform_rows(scorer.relation_rows(relations, side))
        is_product = scorer.comparator.is_matrix_product and scorer.definition.compares_stored_rows
        found = []
        for rows in _query_blocks(transform_rows):
            vectors = scorer.queries(self._tables, anchors[rows], relations[rows], side)
            queries = self.device.put(vectors.astype(np.float32))
            if is_product:
                score = partial(self._score_by_product, queries)
            else:
                score = partial(self._score_by_comparator, queries, transform_rows[rows[0]])
            found.append(self._find_best(score, rows, options, is_product))
        pairs = Pairs.join(found)
        return pairs.take(np.argsort(pairs.queries, kind="stable"))

    def neighbours(self, entities: Ints, options: SearchOptions) -> Pairs:
        """Find the entities that are nearest to each of `entities` by cosine, nearest first."""
        found = []
        for rows in _query_blocks(np.zeros_like(entities)):
            queries = self.device.put(self._tables["entity"][entities[rows]])
            found.append(self._find_best(partial(self._score_by_cosine, queries), rows, options))
        return Pairs.join(found)

    def allows(self, pairs: Pairs, options: SearchOptions) -> Bools:
        """Which of some answers, found in another way, this search could have given."""
        is_allowed = self._eligible[pairs.ids] & ~np.isin(pairs.keys, options.excluded.keys)
        if options.among is not None:
            is_allowed &= positions_in(options.among, pairs.ids) < len(options.among)
        return is_allowed

    def _score_by_product(self, queries: Array, ids: Array) -> Array:
        products = queries @ self._entity_table[ids].T
        if self._scorer.comparator.is_distance:  # ‖q − c‖² falls as q·c − ‖c‖²/2 rises
            products -= self._half_squared_norms[ids]
        return products

    def _score_by_cosine(self, queries: Array, ids: Array) -> Array:
        rows = self._entity_table[ids]
        if len(queries) > self._scorer.dim:  # whichever of the two is smaller gets scaled
            return queries @ (rows * self._inverse_norms[ids][:, None]).T
        products = queries @ rows.T
        products *= self._inverse_norms[ids]
        return products

    def _score_by_comparator(self, queries: Array, transform_row: int, ids: Array) -> Array:
        """Score queries that share their transform, for a model that no matrix product serves."""
        definition = self._scorer.definition
        vectors = self._scorer.vectors(self._entity_table[ids], definition.entities)
        if transform := definition.transform:
            parameters = self.device.put(self._tables[transform.table][transform_row])
            vectors = transform.apply(vectors, parameters)
        return self.device.crossed(definition.comparator, queries[None], vectors[None])[0]

    def _find_best(
        self,
        score: Callable[[Array], Array],
        queries: Ints,
        options: SearchOptions,
        is_product: bool = True,
    ) -> Pairs:
        """Scan the entities with `score`, which takes a slice or ids [C] and gives [Q, C]."""
        put = self.device.put
        top_k = TopK(len(queries), options.of_queries(queries), self.device)
        count = len(self._eligible if options.among is None else options.among)
        floats_per_entity = len(queries)
        if options.among is not None or not is_product:  # its rows are copied
            floats_per_entity = max(floats_per_entity, self._scorer.vector_dim)
        width = min(self.device.floats_at_once // floats_per_entity, MAX_BLOCK_WIDTH)
        for block in _entity_blocks(count, width):
            if options.among is None:
                ids = np.arange(block.start, block.stop)
                scores = score(block)
            else:
                ids = options.among[block]
                scores = score(put(ids))
            scores[:, put(np.flatnonzero(~self._eligible[ids]))] = -np.inf
            top_k.add(scores, ids)
            self._release(slice(ids[0], ids[-1] + 1))
        best = top_k.best()
        return Pairs(queries[best.queries], best.ids)

    def _release(self, rows: slice) -> None:
        if self._tables["entity"].nbytes > MAX_RESIDENT_BYTES:
            release_rows(self._tables["entity"], rows)

    @cached_property
    def _entity_table(self) -> Array:
        return self.device.put_table(self._tables["entity"])

    @cached_property
    def _half_squared_norms(self) -> Array:
        library = library_of(self._entity_table)
        squares = []
        for rows in row_blocks(self._tables["entity"]):
            part = self._entity_table[rows]
            squares.append(library.einsum("ed,ed->e", part, part))
            self._release(rows)
        return library.concatenate(squares) / 2

    @cached_property
    def _inverse_norms(self) -> Array:
        return 1 / root(2 * self._half_squared_norms)


def best_products(queries: Floats, table: Floats, eligible: Bools, options: SearchOptions) -> Pairs:
    """Find the `eligible` rows of any table with the highest dot product with each query."""
    found = []
    for rows in blocks(len(queries), QUERIES_PER_PRODUCT):
        positions = np.arange(rows.start, rows.stop)
        top_k = TopK(len(positions), options.of_queries(positions), NumpyDevice())
        for block in _entity_blocks(len(table), NumpyDevice.floats_at_once // len(positions)):
            scores = queries[rows] @ table[block].T
            scores[:, ~eligible[block]] = -np.inf
            top_k.add(scores, np.arange(block.start, block.stop))
        best = top_k.best()
        found.append(Pairs(best.queries + rows.start, best.ids))
    return Pairs.join(found)


def _group_size(count: int, top: int) -> int:
    """The largest size that divides `count` scores evenly, and leaves enough groups."""
    size = math.gcd(count, MAX_GROUP_SIZE)
    while size > 1 and count // size < GROUPS_PER_ANSWER * top:
        size //= 2
    return size


def _query_blocks(kinds: Ints) -> Iterator[Ints]:
    """Cut the positions of some queries into blocks, within which they are of one kind."""
    for kind in np.unique(kinds):
        positions = np.flatnonzero(kinds == kind)
        yield from (positions[block] for block in blocks(len(positions), QUERIES_PER_PRODUCT))


def _entity_blocks(count: int, width: int) -> Iterator[slice]:
    """Cut range(count) into slices of about `width`. All but the last hold whole groups."""
    whole = count - count % MAX_GROUP_SIZE
    yield from blocks(whole, MAX_GROUP_SIZE * max(1, width // MAX_GROUP_SIZE))
    yield from blocks(count, MAX_GROUP_SIZE, start=whole)
