"""Measuring how far entities have moved between two models, for those who store embeddings."""

from dataclasses import dataclass

import numpy as np

from kgeflow.arrays import Floats, Ints
from kgeflow.evaluation.queries import is_in_sample
from kgeflow.inference.search import NumpyDevice, Pairs, Search, SearchOptions
from kgeflow.models.folder import StoredModel

NEIGHBOURS = 10
# The sample of entities shrinks from the first size to the second, to keep within the cosines.
MAX_SAMPLE = 1000
MIN_SAMPLE = 100
MAX_COSINES = 2**28


@dataclass(frozen=True)
class Drift:
    """How far the entities that two models share have moved, measured on a sample of them.

    Attributes:
        entities: How many were sampled.
        cosine: The mean cosine between an entity's two vectors: 1 if none has turned, and near 0
            after a cold start. It is None if the vectors differ in length.
        distance: The mean distance between its two vectors, as a share of the earlier vectors' mean
            length. It is None if `cosine` is.
        neighbours_kept: The mean share of an entity's 10 nearest neighbours that have stayed so,
            among the shared entities.
    """

    entities: int
    cosine: float | None
    distance: float | None
    neighbours_kept: float

    @property
    def summary(self) -> str:
        kept = f"kept {100 * self.neighbours_kept:.0f} % of their {NEIGHBOURS} nearest neighbours"
        if self.cosine is None:
            return f"Old entities {kept}, and their vectors have another dimension."
        return f"Old entities {kept}, and their vectors a mean cosine of {self.cosine:.3f}."


def measure_drift(old: StoredModel, new: StoredModel) -> Drift | None:
    """Compare the entities that are active in both models. Return None if fewer than two are."""
    old_ids = old.entities.ids_of(new.entities).astype(np.int64)  # by new id
    shared = np.flatnonzero(new.entities.active & old.entities.are_active(old_ids))
    if len(shared) < 2:
        return None
    size = max(MIN_SAMPLE, min(MAX_SAMPLE, MAX_COSINES // len(shared)))
    sample = shared[is_in_sample(np.arange(len(shared)), size, len(shared))]

    before = _find_neighbours(old, old_ids[sample], among=np.sort(old_ids[shared]))
    after = _find_neighbours(new, sample, among=shared)
    kept = [np.isin(old_ids[now], then).mean() for then, now in zip(before, after, strict=True)]

    cosine = distance = None
    if old.scorer.dim == new.scorer.dim:
        old_rows = old.tables["entity"][old_ids[sample]].astype(np.float64)
        new_rows = new.tables["entity"][sample].astype(np.float64)
        cosine = float((np.vecdot(old_rows, new_rows) / _norms(old_rows) / _norms(new_rows)).mean())
        distance = float(np.linalg.norm(new_rows - old_rows, axis=1).sum() / _norms(old_rows).sum())
    return Drift(len(sample), cosine, distance, float(np.mean(kept)))


def _find_neighbours(model: StoredModel, entities: Ints, among: Ints) -> list[Ints]:
    options = SearchOptions(NEIGHBOURS, among, Pairs.one_each(entities))
    search = Search(model, NumpyDevice(), model.entities.active)
    return search.neighbours(entities, options).by_query(len(entities))


def _norms(rows: Floats) -> Floats:
    norms: Floats = np.maximum(np.linalg.norm(rows, axis=1), 1e-30)
    return norms
