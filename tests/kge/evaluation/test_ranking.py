import tempfile
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from kgeflow.evaluation import ranking
from kgeflow.evaluation.queries import Queries
from kgeflow.kernels.products import fastest_product
from kgeflow.kernels.twins import FUSED_COMPARATORS
from kgeflow.models.definitions import MODELS
from kgeflow.models.folder import StoredModel
from kgeflow.models.scorer import Scorer

from oracles import Oracle
from steps import BACKENDS
from support import write_model

# Queries by candidates. Either may be 1, but both are small only in the example, which is slow.
BLOCKS = [(rows, width) for rows in range(1, 26) for width in range(1, 46) if rows * width >= 20]


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("nudge", [0, 1e-7])
def test_ties_and_near_ties_are_ranked_as_in_float64(backend, model_name, nudge):
    assert_ranks_are_exact(backend, model_name, 0, False, (7, 16), nudge, 1)


@pytest.mark.slow
@pytest.mark.parametrize("backend", BACKENDS)
@settings(max_examples=20)
@example(seed=163731, reciprocal=True, blocks=(1, 1), nudge=1e-7, scale=1e-3)  # gaps below γ's ulp
@given(
    seed=st.integers(0, 2**32),
    reciprocal=st.booleans(),
    blocks=st.sampled_from(BLOCKS),
    nudge=st.sampled_from([0, 1e-7, 1e-5]),
    scale=st.sampled_from([1e-3, 1, 100]),
)
def test_ranks_are_those_of_float64_whatever_the_blocks(
    backend, model_name, seed, reciprocal, blocks, nudge, scale
):
    assert_ranks_are_exact(backend, model_name, seed, reciprocal, blocks, nudge, scale)


def assert_ranks_are_exact(backend, model_name, seed, reciprocal, blocks, nudge, scale):
    """Rank a random model's triples in `blocks` of (queries, candidates), and by brute force."""
    generator = np.random.default_rng(seed)
    dim = 38 + 38 % MODELS[model_name].parts
    shapes = Scorer.create(MODELS[model_name], dim, 6.0, reciprocal, 3).table_shapes(40)
    # Ten distinct rows: exact ties, or with a nudge, gaps that float32 scores cannot resolve.
    entity = generator.normal(size=(10, dim))[generator.integers(0, 10, 40)]
    entity = scale * (entity + nudge * generator.normal(size=entity.shape))
    others = {name: scale * generator.normal(size=shapes[name]) for name in list(shapes)[1:]}
    known = generator.integers(0, (40, 3, 40), (200, 3))
    labels = [str(number) for number in range(40)]

    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "model")
        names = {"entities": labels, "relations": labels[:3]}
        write_model(folder, model_name, entity, **others, **names, reciprocal=reciprocal)
        labelled = [tuple(map(str, triple)) for triple in known]
        expected = Oracle(folder).ranks(labelled[:20], labelled)
        model = StoredModel.open(folder)
        engine = ("cpu", "numba") if backend == "numba" else (backend, "torch")
        ranker = ranking.Ranker(model.scorer, model.tables, *engine)
        ranker.counter.width = blocks[1]
        with patch.object(ranking, "QUERIES_PER_BLOCK", blocks[0]):
            queries = Queries.with_known_answers(known[:20], np.array_split(known, 3))
            found = ranker.ranks(queries, np.arange(40))
    assert_array_equal(found, expected)


@pytest.mark.parametrize("comparator", FUSED_COMPARATORS, ids=lambda c: type(c).__name__)
@given(seed=st.integers(0, 2**32), half=st.integers(1, 600), spread=st.sampled_from([0, 1e-4, 1]))
def test_fused_scores_are_within_the_rounding_bound(comparator, seed, half, spread):
    generator = np.random.default_rng(seed)
    centre = generator.random(2 * half)  # all of one sign, so that rounding errors pile up
    queries = centre + spread * generator.normal(size=(5, 2 * half))
    candidates = centre + spread * generator.normal(size=(9, 2 * half))
    scores = np.empty((5, 9), np.float32)
    FUSED_COMPARATORS[comparator].crossed(
        fastest_product(), queries.astype(np.float32), candidates.astype(np.float32), scores
    )

    exact = comparator.paired(queries[:, None], candidates)
    norms = np.linalg.norm(queries, axis=1)[:, None], np.linalg.norm(candidates, axis=1).max()
    assert (abs(scores - exact) <= comparator.rounding_bound(2 * half, *norms, exact)).all()
