import numpy as np
import pytest

from kgeflow.evaluation.drift import measure_drift
from kgeflow.models.folder import StoredModel

from support import deactivate, write_model

LABELS = [f"e{n}" for n in range(60)]
ROWS = np.random.default_rng(0).normal(size=(60, 8))


@pytest.fixture
def drift(tmp_path):
    def drift(rows, labels=LABELS, inactive=()):
        old = write_model(tmp_path / "old", "DistMult", ROWS, ROWS[:1], LABELS, ["r"])
        new = write_model(tmp_path / "new", "DistMult", rows, rows[:1], labels, ["r"])
        deactivate(new / "entities.parquet", inactive)
        return measure_drift(StoredModel.open(old), StoredModel.open(new))

    return drift


def neighbours(rows):
    directions = rows / np.linalg.norm(rows, axis=1, keepdims=True)
    return [set(order[1:11]) for order in np.argsort(-directions @ directions.T)]


def test_only_shared_entities_count_whatever_their_ids(drift):
    rows = np.concatenate([ROWS[:5], ROWS[::-1]])
    rows[-1] *= -1
    found = drift(rows, [*"vwxyz", *LABELS[::-1]], inactive=["e0"])
    assert (found.entities, found.distance, found.neighbours_kept) == (59, 0, 1)
    assert found.cosine == pytest.approx(1)


def test_the_figures_match_brute_force(drift):
    moved = ROWS + np.random.default_rng(1).normal(size=ROWS.shape) / 2
    found = drift(moved)
    kept = [len(a & b) / 10 for a, b in zip(neighbours(ROWS), neighbours(moved), strict=True)]
    old, new, step = (np.linalg.norm(rows, axis=1) for rows in (ROWS, moved, moved - ROWS))
    assert found.neighbours_kept == pytest.approx(np.mean(kept))
    assert found.cosine == pytest.approx(np.mean((ROWS * moved).sum(axis=1) / old / new))
    assert found.distance == pytest.approx(step.mean() / old.mean())


def test_vectors_of_another_length_have_only_their_neighbours_compared(drift):
    found = drift(np.concatenate([ROWS, ROWS], axis=1))
    assert (found.cosine, found.distance, found.neighbours_kept) == (None, None, 1)


def test_models_that_share_no_entity_have_no_drift(drift):
    assert drift(ROWS, [f"other {label}" for label in LABELS]) is None
