"""Suggesting what a person meant by a label that a graph lacks."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..arrays import Ints
from ..errors import did_you_mean, list_if_few
from .labels import NAME, Labels

MAX_LABELS_COMPARED = 1000  # with a mistyped label, letter by letter
PIECES_PER_LABEL = 6


def suggest_label(label: object, labels: Labels, kind: str) -> str:
    """Sentences that name the nearest label and list a graph's few relations, or "" for neither."""
    word = str(label).encode(errors="replace").decode()[:200]
    choices = _similar_texts(labels.texts.filter(labels.active), word)
    listed = list_if_few("relations", choices) if kind == "relation" else ""
    if labels.has_names:
        choices += _similar_texts(labels.attributes[NAME].filter(labels.active).drop_null(), word)
    return did_you_mean(word, choices) + listed


def _similar_texts(labels: pa.Array, word: str) -> list[str]:
    """Narrow some labels down to those that `word` may be a typo for.

    A typo leaves most pieces of a word as they are, and changes its length little. A label that
    holds the whole word may be much longer, as an IRI is.
    """
    if len(labels) <= MAX_LABELS_COMPARED:
        return list(labels.to_pylist())
    texts = pc.utf8_lower(labels)

    def hold(piece: str) -> Ints:
        return np.asarray(pc.match_substring(texts, piece.lower()), np.int64)

    similarity = -np.abs(pc.utf8_length(texts).to_numpy() - len(word)) / 2
    similarity[hold(word) > 0] /= MAX_LABELS_COMPARED
    piece_length = max(2, -(-len(word) // PIECES_PER_LABEL))
    for start in range(0, max(1, len(word) - 1), piece_length // 2):
        similarity += hold(word[start : start + piece_length])
    nearest = np.argpartition(-similarity, MAX_LABELS_COMPARED)[:MAX_LABELS_COMPARED]
    return list(labels.take(nearest).to_pylist())
