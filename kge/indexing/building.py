"""Sorting a model's entities into an index's lists."""

import math

import numpy as np

from kgeflow.arrays import Floats, Ints, blocks, release_rows, row_blocks, scan_rows
from kgeflow.inference.index import EXACT, MAX_LISTS, EntityIndex
from kgeflow.models.folder import StoredModel
from kgeflow.models.scorer import Side
from kgeflow.runtime.progress import Progress

LISTS_PER_ROOT_ENTITY = 4
MAX_CENTROIDS = 2**14
SAMPLES_PER_CENTROID = 40
ITERATIONS = 10
MAX_LONGEST = 1024
CODE_BITS = 4  # which faiss scans in registers (André, Kermarrec and Le Scouarnec 2015)
CODEBOOK_SAMPLES = 4096
FLOATS_PER_PRODUCT = 2**21
BYTES_PER_ID = 8


def estimate_bytes(model: StoredModel) -> int:
    """The memory that building takes: three copies of the codes, and the sample for k-means."""
    entities = len(model.entities)
    codes = entities * (_code_count(model) * CODE_BITS // 8 + BYTES_PER_ID)
    sample = min(entities, SAMPLES_PER_CENTROID * _list_count(entities))
    return 3 * codes + 2 * sample * model.scorer.dim * np.float32().nbytes


def build_index(model: StoredModel) -> EntityIndex:
    """Index the trained entities. No relation may use the result yet."""
    import faiss
    from faiss.contrib.ivf_tools import add_preassigned

    table = model.tables["entity"]
    is_listed = model.entities.is_trained.copy()
    longest = _longest_rows(table, np.flatnonzero(is_listed))
    is_listed[longest] = False
    listed = int(is_listed.sum())
    count = _list_count(listed)
    generator = np.random.default_rng(0)
    sample = _read_sample(table, np.flatnonzero(is_listed), SAMPLES_PER_CENTROID * count, generator)

    with Progress("index", ITERATIONS * len(sample) + listed, "rows") as progress:
        centroids = _cluster(sample, count, progress)
        quantizer = faiss.IndexFlatIP(model.scorer.dim)
        quantizer.add(centroids)
        is_distance = model.scorer.comparator.is_distance
        metric = faiss.METRIC_L2 if is_distance else faiss.METRIC_INNER_PRODUCT
        shape = model.scorer.dim, count, _code_count(model), CODE_BITS
        lists = faiss.IndexIVFPQ(quantizer, *shape, metric)
        lists.by_residual = False
        lists.pq.cp.min_points_per_centroid = 1  # or it prints a warning for a small model
        lists.train(sample[:CODEBOOK_SAMPLES])
        for block in scan_rows(table):
            ids = block.start + np.flatnonzero(is_listed[block])
            rows = table[ids]
            add_preassigned(lists, rows, _nearest(rows, centroids), ids)
            progress.advance(len(ids))

    packed = faiss.IndexIVFPQFastScan(lists)
    vars(packed)["referenced_objects"] = [quantizer]  # as faiss keeps what an index points to
    packed.orig_invlists = None  # which go with `lists`
    packed.nprobe = min(count, MAX_LISTS)
    return EntityIndex(
        packed, centroids, longest, np.full((len(model.relations), len(Side)), EXACT)
    )


def _list_count(entities: int) -> int:
    return max(
        1, min(MAX_CENTROIDS, entities // 8, int(LISTS_PER_ROOT_ENTITY * math.sqrt(entities)))
    )


def _code_count(model: StoredModel) -> int:
    """A row has a code for every two floats, if they pair up."""
    return model.scorer.dim // math.gcd(model.scorer.dim, 2)


def _longest_rows(table: Floats, among: Ints) -> Ints:
    lengths = np.concatenate([np.vecdot(table[rows], table[rows]) for rows in scan_rows(table)])
    count = min(MAX_LONGEST, len(among) // 64 + 1)
    return np.sort(among[np.argpartition(lengths[among], -count)[-count:]])


def _read_sample(table: Floats, among: Ints, size: int, generator: np.random.Generator) -> Floats:
    """Some rows in random order. They are read in the file's."""
    ids = np.sort(generator.choice(among, min(size, len(among)), replace=False))
    sample = np.empty((len(ids), table.shape[1]), np.float32)
    places = generator.permutation(len(ids))
    for block in row_blocks(table, len(ids)):
        sample[places[block]] = table[ids[block]]
        release_rows(table, slice(None))
    return sample


def _cluster(sample: Floats, count: int, progress: Progress) -> Floats:
    """Spherical k-means. In many dimensions, the Euclidean kind puts most rows in a few lists.

    faiss has it too, but its own BLAS makes that four times slower on recent processors.
    """
    sums = sample[:count].copy()
    for _ in range(ITERATIONS):
        nearest = _nearest(sample, _directions(sums))
        order = np.argsort(nearest, kind="stable")
        used, starts = np.unique(nearest[order], return_index=True)
        sums[used] = [sample[own].sum(axis=0) for own in np.split(order, starts[1:])]
        progress.advance(len(sample))
    return _directions(sums)


def _directions(rows: Floats) -> Floats:
    directions: Floats = rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-30)
    return directions


def _nearest(rows: Floats, centroids: Floats) -> Ints:
    nearest = np.empty(len(rows), np.int64)
    for block in blocks(len(rows), FLOATS_PER_PRODUCT // len(centroids)):
        nearest[block] = (rows[block] @ centroids.T).argmax(axis=1)
    return nearest
