import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from kgeflow.models.definitions import MODELS
from kgeflow.models.scorer import Scorer, Side

from oracles import paper_scores

IDS = np.arange(7)


def random_model(name):
    scorer = Scorer.create(MODELS[name], dim=12, gamma=5.0, reciprocal=False, relation_count=7)
    generator = np.random.default_rng(0)
    return scorer, {t: generator.normal(size=shape) for t, shape in scorer.table_shapes(7).items()}


@pytest.mark.parametrize("side", Side)
def test_single_scores_match_the_paper(model_name, side):
    scorer, tables = random_model(model_name)
    heads, tails = IDS, np.roll(IDS, 2)
    anchors, answers = (heads, tails) if side is Side.TAIL else (tails, heads)
    expected = paper_scores(model_name, tables, heads, IDS[::-1], tails, 5.0)
    assert_allclose(scorer.scores(tables, anchors, IDS[::-1], answers, side), expected)


@pytest.mark.parametrize("side", Side)
@pytest.mark.parametrize("library", [np, torch])
def test_batched_scores_match_the_paper(model_name, side, library):
    scorer, tables = random_model(model_name)
    heads, tails = (IDS[:, None], IDS) if side is Side.TAIL else (IDS, IDS[:, None])
    expected = paper_scores(model_name, tables, heads, 3, tails, 5.0)

    queries = scorer.queries(tables, IDS, np.full(7, 3), side)
    candidates = scorer.candidates(tables, IDS, 3, side).astype(np.float64)
    scores = scorer.comparator.crossed(library.asarray(queries), library.asarray(candidates))
    assert_allclose(scorer.offset + scores, expected, atol=1e-4)
