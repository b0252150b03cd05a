"""Learning, for each relation, a map from an anchor's text to the texts of its answers."""

import math

import numpy as np

from kgeflow.arrays import Floats, Ints
from kgeflow.inference.reranking.texts import Texts
from kgeflow.inference.search import NO_IDS
from kgeflow.models.folder import StoredModel
from kgeflow.runtime.progress import Progress

MAX_MATRICES = 64  # for the commonest directed relations, since each takes 300 kB or more
MIN_EDGES_FOR_MATRIX = 200
MAX_EDGES_SEEN = 700_000  # over all relations and epochs
# These were chosen on WN18RR's validation split.
EPOCHS = 4
BATCH_SIZE = 256
NEGATIVES = 1536
MIN_STEPS = 12
SCALE = 20  # of the identity, from which a matrix starts. It makes logits of cosines
LR = 0.45


def fit_texts(model: StoredModel, vectors: Floats, train: Ints, seed: int) -> Texts:
    """Fit the maps on the training triples whose entities both have a text."""
    table = vectors.astype(np.float32)
    width = table.shape[1]
    has_text = np.asarray(table.any(axis=1))
    heads, relations, tails = train[has_text[train[:, ::2]].all(axis=1)].T
    anchors, answers = np.append(heads, tails), np.append(tails, heads)
    relations = np.append(relations, relations + len(model.relations))
    sizes = np.bincount(relations, minlength=2 * len(model.relations))
    by_relation = np.split(np.argsort(relations, kind="stable"), np.cumsum(sizes))
    epochs = min(EPOCHS, MAX_EDGES_SEEN / max(1, len(relations)))

    generator = np.random.default_rng(seed)
    pool = np.flatnonzero(has_text)
    matrices = [SCALE * np.eye(width, dtype=np.float32)]
    matrix_of = np.zeros(len(sizes), np.int64)
    offsets = np.zeros((len(sizes), width), np.float32)
    with Progress("fit texts", len(relations), "edges") as progress:
        for relation in np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]:
            edges = by_relation[relation]
            has_own = len(edges) >= MIN_EDGES_FOR_MATRIX and len(matrices) <= MAX_MATRICES
            if has_own:
                matrix_of[relation] = len(matrices)
                matrices.append(matrices[0].copy())
            fit = _Fit(table, matrices[matrix_of[relation]], offsets[relation], has_own)
            steps = max(MIN_STEPS, math.ceil(epochs * len(edges) / BATCH_SIZE))
            size = min(BATCH_SIZE, len(edges))
            for step, batch in enumerate(np.resize(generator.permutation(edges), (steps, size))):
                negatives = generator.choice(pool, NEGATIVES)
                fit.step(anchors[batch], answers[batch], negatives, LR * (1 - step / steps))
            progress.advance(len(edges))
    texts = Texts(vectors, np.array(matrices, np.float16), matrix_of, offsets, NO_IDS, table[:0])
    return texts.with_stand_ins(model)


class _Fit:
    """Updates one relation's offset, and perhaps its matrix, by Adagrad on a sampled softmax."""

    def __init__(self, table: Floats, matrix: Floats, offset: Floats, fits_matrix: bool) -> None:
        self._table = table
        self._matrix = matrix
        self._offset = offset
        self._fits_matrix = fits_matrix
        self._matrix_squares = np.full_like(matrix, 1e-12)
        self._offset_squares = np.full_like(offset, 1e-12)

    def step(self, anchors: Ints, answers: Ints, negatives: Ints, lr: float) -> None:
        given, right, wrong = (self._table[ids] for ids in (anchors, answers, negatives))
        queries = given @ self._matrix + self._offset
        logits = np.column_stack([np.vecdot(queries, right), queries @ wrong.T])
        chances = np.exp(logits - logits.max(axis=1, keepdims=True))
        chances /= chances.sum(axis=1, keepdims=True)
        pulls = (1 - chances[:, :1]) * right - chances[:, 1:] @ wrong

        _adagrad(self._offset, self._offset_squares, pulls.sum(axis=0), lr)
        if self._fits_matrix:
            _adagrad(self._matrix, self._matrix_squares, given.T @ pulls, lr)


def _adagrad(values: Floats, squares: Floats, pull: Floats, lr: float) -> None:
    squares += pull**2
    values += lr * pull / np.sqrt(squares)
