import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from kgeflow.models.scorer import Scorer, Side

from support import FORMULAS


@pytest.mark.parametrize("side", Side)
@pytest.mark.parametrize("library", [np, torch])
def test_single_and_batched_scores_match_the_paper(model_name, side, library):
    scorer = Scorer.create(model_name, dim=12, gamma=5.0, reciprocal=False, relation_count=7)
    generator = np.random.default_rng(0)
    heads, tails = generator.normal(size=(2, 7, 12))
    relations = generator.normal(size=scorer.table_shapes(7)["relation"])
    expected = FORMULAS[model_name](heads, relations, tails, 5.0)

    anchors, answers = map(library.asarray, (heads, tails) if side is Side.TAIL else (tails, heads))
    queries = scorer.operator(side)(anchors, scorer.relation_vectors(library.asarray(relations)))
    assert_allclose(scorer.offset + scorer.comparator.paired(queries, answers), expected)
    assert_allclose(
        scorer.offset + scorer.comparator.crossed(queries, answers).diagonal(), expected
    )
