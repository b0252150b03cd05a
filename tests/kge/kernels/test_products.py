import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from kgeflow.kernels import tiles
from kgeflow.kernels.products import blas_product

sizes = st.integers(1, 140)


def fenced(generator, rows, columns):
    """A matrix amid NaNs, which spread if they are read and vanish if they are overwritten."""
    space = np.full((rows + 2) * columns + 200, np.nan, np.float32)
    matrix = space[100 + columns :][: rows * columns].reshape(rows, columns)
    matrix[:] = generator.normal(size=matrix.shape)
    return matrix


@pytest.mark.parametrize("product", [tiles.product, blas_product])
@settings(max_examples=150)
@given(sizes, sizes, sizes, st.booleans(), st.booleans())
def test_any_shape_is_multiplied_within_its_edges(product, m, n, k, left_turned, transposed):
    generator = np.random.default_rng(0)
    left = fenced(generator, k, m).T if left_turned else fenced(generator, m, k)
    right = fenced(generator, n, k) if transposed else fenced(generator, k, n)
    out = fenced(generator, m, n)
    product(left, right, transposed, out)
    assert_allclose(out, left.astype(np.float64) @ (right.T if transposed else right), atol=1e-4)
    assert np.isfinite(out.base).sum() == out.size


def test_shapes_that_do_not_fit_are_refused():
    with pytest.raises(ValueError, match="shapes"):
        tiles.product(np.ones((2, 3), "f4"), np.ones((4, 2), "f4"), False, np.ones((2, 2), "f4"))
