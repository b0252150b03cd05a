"""An approximate index of a large model's entities, and the search that uses it.

The index only proposes candidates, which are then scored exactly. It needs faiss, and without that
library a search is exact. `kgeflow.indexing` builds it.
"""

import hashlib
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from importlib.util import find_spec
from typing import Any

import numpy as np

from ..arrays import Floats, Ints, blocks
from ..models.folder import INDEX, StoredModel
from ..models.scorer import Side
from .search import SPARE_ANSWERS, NumpyDevice, Pairs, Search, SearchDevice, SearchOptions

MEASURED_TOP = 10  # the recall of so many answers is measured
EXACT = 0  # in the place of a number of lists
MAX_LISTS = 512  # that one search scans
SURVIVORS_PER_ROOT_LIST = 24  # more lists bring more rivals, but ever weaker ones
RETRIES = (1, 4)  # as multiples of the effort, for a query whose best answers are all left out
FLOATS_PER_RESCORING = 2**18
QUERIES_PER_BLOCK = 256
ROWS_IN_DIGEST = 64
DAMAGE = (OSError, EOFError, ValueError, KeyError, RuntimeError, zipfile.BadZipFile)


@dataclass(frozen=True)
class EntityIndex:
    """Inverted lists of product-quantised rows (Jégou, Douze and Schmid 2011).

    Each entity is in the list of the centroid that is nearest in direction. Those with the longest
    rows are in none: they score well from further away, so every search considers them.
    """

    lists: Any  # a faiss.IndexIVFPQFastScan
    centroids: Floats  # [lists, D], of length 1
    longest: Ints
    efforts: Ints  # [relations, side]: how many lists a top ten needs, or EXACT

    @classmethod
    def read(cls, model: StoredModel) -> "EntityIndex | None":
        """The model's index, if it has one that can be used here."""
        path = model.path / INDEX
        if model.unsaved or not (path.is_file() and has_faiss()):
            return None
        import faiss

        try:
            with np.load(path) as stored:
                if stored["digest"] != table_digest(model):
                    raise ValueError("it was built for other embeddings")
                if "lists" not in stored:  # no relation had the recall
                    return None
                lists = faiss.deserialize_index(stored["lists"])
                return cls(lists, stored["centroids"], stored["longest"], stored["efforts"])
        except DAMAGE as error:
            warnings.warn(
                f"{path} cannot be used, so searches are exact and slower: {error}. "
                "`kgeflow index` builds it again.",
                stacklevel=2,
            )
            return None

    def to_arrays(self) -> dict[str, Any]:
        import faiss

        if (self.efforts == EXACT).all():
            return {}
        arrays = {"centroids": self.centroids, "longest": self.longest, "efforts": self.efforts}
        return arrays | {"lists": faiss.serialize_index(self.lists)}

    def propose(self, queries: Floats, lists: int, count: int) -> Ints:
        """About the best `count` ids in so many lists, or −1 if there are too few: [Q, count]."""
        lists = min(lists, self.lists.nprobe)
        # Not by faiss, whose own BLAS is several times slower on recent processors.
        closeness = queries @ self.centroids.T
        chosen = np.full((len(queries), self.lists.nprobe), -1)
        chosen[:, :lists] = np.argpartition(closeness, -lists)[:, -lists:]
        with _one_thread():
            ids: Ints = self.lists.search_preassigned(queries, count, chosen, None)[1]
        return ids


class IndexedSearch(Search):
    """Answers link queries with the model's index, for the relations where that has the recall."""

    def __init__(
        self, model: StoredModel, device: SearchDevice, index: EntityIndex | None = None
    ) -> None:
        super().__init__(model, device)
        self._given = index

    @cached_property
    def index(self) -> EntityIndex | None:
        is_on_cpu = isinstance(self.device, NumpyDevice)  # a GPU needs none
        return self._given or (EntityIndex.read(self.model) if is_on_cpu else None)

    def answers(self, anchors: Ints, relations: Ints, side: Side, options: SearchOptions) -> Pairs:
        if options.exact or self.index is None:
            return super().answers(anchors, relations, side, options)
        efforts = self.index.efforts[relations, side]
        is_open = np.ones(len(anchors), bool)
        found = []
        for factor in RETRIES:
            for effort in np.unique(efforts[is_open & (efforts != EXACT)]).tolist():
                members = np.flatnonzero(is_open & (efforts == effort))
                for rows in (members[block] for block in blocks(len(members), QUERIES_PER_BLOCK)):
                    queries = self._scorer.queries(
                        self._tables, anchors[rows], relations[rows], side
                    )
                    best = self._search_index(queries, effort, factor, options.of_queries(rows))
                    found.append(Pairs(rows[best.queries], best.ids))
                    is_open[found[-1].queries] = False
        if len(rest := np.flatnonzero(is_open)):
            best = super().answers(anchors[rest], relations[rest], side, options.of_queries(rest))
            found.append(Pairs(rest[best.queries], best.ids))
        pairs = Pairs.join(found)
        return pairs.take(np.argsort(pairs.queries, kind="stable"))

    def _search_index(
        self, queries: Floats, effort: int, factor: int, options: SearchOptions
    ) -> Pairs:
        """The answers of each query that has enough among the better half of its survivors."""
        assert self.index
        scale = factor * max(1, options.top / (MEASURED_TOP + SPARE_ANSWERS))
        count = round(scale * SURVIVORS_PER_ROOT_LIST * effort**0.5)
        if count > len(self._eligible) // 4:
            return Pairs()
        queries = queries.astype(np.float32)
        survivors = self.index.propose(queries, round(scale * effort), count)
        longest = self.index.longest
        ids = np.hstack([survivors, np.broadcast_to(longest, (len(queries), len(longest)))])
        always = queries @ self._longest_rows.T - self._length_terms(self._longest_rows)
        scores = np.hstack([self._rescore(queries, survivors), always])

        better = np.argpartition(scores, -(count // 2))[:, -(count // 2) :]
        places = np.arange(len(queries)).repeat(better.shape[1]), better.ravel()
        pairs = Pairs(places[0], ids[places])
        is_allowed = (scores[places] > -np.inf) & self.allows(pairs, options)
        best, _ = pairs.take(is_allowed).best(scores[places][is_allowed], options.top)
        return best.take(np.bincount(best.queries)[best.queries] == options.top)

    def _rescore(self, queries: Floats, ids: Ints) -> Floats:
        scores = np.empty(ids.shape, np.float32)
        for block in blocks(
            len(ids), max(1, FLOATS_PER_RESCORING // (ids.shape[1] * self._scorer.dim))
        ):
            rows = self._tables["entity"].take(ids[block], axis=0)
            scores[block] = np.vecdot(rows, queries[block, None]) - self._length_terms(rows)
        scores[ids < 0] = -np.inf
        return scores

    def _length_terms(self, rows: Floats) -> Floats | float:
        """‖q − c‖² falls as q·c − ‖c‖²/2 rises."""
        return np.vecdot(rows, rows) / 2 if self._scorer.comparator.is_distance else 0.0

    @cached_property
    def _longest_rows(self) -> Floats:
        assert self.index
        return self._tables["entity"][self.index.longest]


def has_faiss() -> bool:
    return find_spec("faiss") is not None


def table_digest(model: StoredModel) -> str:
    """A hash of a few rows, which tells at once if the tables are not those of an index."""
    digest = hashlib.sha256()
    for table in model.tables.values():
        digest.update(str(table.shape).encode())
        digest.update(table[:: max(1, len(table) // ROWS_IN_DIGEST)].tobytes())
    return digest.hexdigest()


@contextmanager
def _one_thread() -> Iterator[None]:
    """Keep faiss from starting threads under this one, since callers have their own."""
    import faiss

    before = faiss.omp_get_max_threads()
    faiss.omp_set_num_threads(1)
    try:
        yield
    finally:
        faiss.omp_set_num_threads(before)
