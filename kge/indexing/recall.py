"""Measuring how many of an index's lists each relation needs, on the model's own link queries.

A query is no entity, and can be far from every list. So the recall depends on the relation.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from kgeflow.arrays import RELATION, Floats, Ints
from kgeflow.inference.index import EXACT, MEASURED_TOP, EntityIndex
from kgeflow.inference.links import Filters, LinkPredictor
from kgeflow.inference.search import Pairs
from kgeflow.models.folder import StoredModel
from kgeflow.models.known import AnswerIndex, stream_known
from kgeflow.models.scorer import Side

MIN_RECALL = 0.95
STANDARD_ERRORS = 2  # by which a sample's recall must pass that, so that chance does not
EFFORTS = (4, 8, 16, 32, 64, 128, 256)  # lists
MAX_LIST_SHARE = 1 / 8  # beyond it, an exact search is nearly as quick
MAX_GROUPS = 32  # the commonest relations are measured one by one, and all the others together
QUERIES_PER_SIDE = 2048
MAX_QUERIES_PER_GROUP = 256


class Measured(NamedTuple):
    """For each relation and side, the lists to scan or EXACT, and the recall with them."""

    efforts: Ints  # [relations, side]
    recalls: Floats  # [relations, side]; for EXACT, the best that the index had


def measure_efforts(model: StoredModel, index: EntityIndex) -> Measured:
    """Find the fewest lists with which each relation's top ten has the recall."""
    places = np.argsort(np.argsort(-model.relations.train_degree, kind="stable"))
    groups = np.minimum(places, MAX_GROUPS - 1)
    by_side = [_measure_side(model, index, groups, side) for side in Side]
    efforts, recalls = (np.stack(own, axis=1)[groups] for own in zip(*by_side, strict=True))
    return Measured(efforts, recalls)


def _measure_side(
    model: StoredModel, index: EntityIndex, groups: Ints, side: Side
) -> tuple[Ints, Floats]:
    """The effort and the recall of each group of relations.

    The queries leave out their known answers, as `recommend` does. Those are the easiest to find.
    """
    queries = _sample_queries(model, groups, side)
    known = AnswerIndex(queries, [side.answer], stream_known(model, "active"))
    filters = Filters(MEASURED_TOP, known=known, embeddings_only=True)
    right = LinkPredictor(model).complete(queries, side.answer, filters._replace(exact=True)).pairs
    right_counts = np.bincount(right.queries, minlength=len(queries))
    group_of = groups[queries[:, RELATION]]

    efforts = np.full(groups.max() + 1, EXACT)
    recalls = np.zeros(len(efforts))
    for effort in [own for own in EFFORTS if own <= MAX_LIST_SHARE * len(index.centroids)]:
        rows = np.flatnonzero((efforts[group_of] == EXACT) & (right_counts > 0))
        if not len(rows):
            break
        trial = replace(index, efforts=np.full_like(index.efforts, effort))
        found = (
            LinkPredictor(model, index=trial).complete(queries[rows], side.answer, filters).pairs
        )
        is_right = np.isin(Pairs(rows[found.queries], found.ids).keys, right.keys)
        shares = np.bincount(found.queries, is_right, len(rows)) / right_counts[rows]
        for group in np.unique(group_of[rows]):
            own = shares[group_of[rows] == group]
            recalls[group] = own.mean()
            if own.mean() - STANDARD_ERRORS * own.std() / np.sqrt(len(own)) >= MIN_RECALL:
                efforts[group] = effort
    return efforts, recalls


def _sample_queries(model: StoredModel, groups: Ints, side: Side) -> Ints:
    """Draw training triples for each group, in which an anchor with many counts no more than any.

    It is weighted reservoir sampling (Efraimidis and Spirakis 2006).
    """
    generator = np.random.default_rng(0)
    count = min(MAX_QUERIES_PER_GROUP, QUERIES_PER_SIDE // (groups.max() + 1))
    kept = np.empty((0, 3), np.int64)
    keys: Floats = np.empty(0)
    for triples in stream_known(model, "train"):
        degrees = np.maximum(1, model.entities.train_degree[triples[:, side.anchor]])
        keys = np.append(keys, -generator.exponential(degrees))
        kept = np.concatenate([kept, triples])
        best, keys = Pairs(groups[kept[:, RELATION]], np.arange(len(kept))).best(keys, count)
        kept = kept[best.ids]
    return kept
