import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from numpy.testing import assert_allclose

from kgeflow.kernels import MASKED, losses

# Column 0 is the positive. The range is wide, since exp and log are our own approximations.
scores = arrays(
    np.float32,
    array_shapes(min_dims=2, max_dims=2, min_side=2, max_side=40),
    elements=st.floats(-300, 300, width=32) | st.floats(-4, 4, width=32),
)


def fused(kernel, scores, *parameters):
    positives, negatives = scores[:, 0].copy(), scores[:, 1:].copy()
    d_positives, d_negatives = np.empty_like(positives), np.empty_like(negatives)
    loss = kernel(
        positives, negatives, *parameters, np.ones_like(positives), d_positives, d_negatives
    )
    return loss, np.column_stack([d_positives, d_negatives])


def softmax(logits):
    return np.exp(logits - np.logaddexp.reduce(logits, axis=1, keepdims=True))


@given(scores, st.floats(0, 10))
def test_softmax(scores, correction):
    logits = scores.astype(np.float64)
    logits[:, 1:] += correction
    corrections = np.full((1, scores.shape[1] - 1), correction, np.float32)
    loss, gradients = fused(losses.softmax, scores, corrections)
    expected = (np.logaddexp.reduce(logits, axis=1) - logits[:, 0]).sum()
    assert_allclose(loss, expected, rtol=1e-4, atol=1e-3)
    assert_allclose(gradients, softmax(logits) - np.eye(1, logits.shape[1]), rtol=1e-4, atol=1e-9)


@given(scores, st.floats(0, 20), st.sampled_from([0.0, 0.5, 1.0]))
def test_logsigmoid(scores, offset, temperature):
    signs = np.where(np.arange(scores.shape[1]), 1, -1)
    margins = signs * (scores.astype(np.float64) + offset)
    weights = np.column_stack([np.ones(len(scores)), softmax(temperature * margins[:, 1:])]) / 2
    (loss, _), gradients = fused(losses.pointwise, scores, offset, temperature, None)
    assert_allclose(loss, (weights * np.logaddexp(0, margins)).sum(), rtol=1e-4, atol=1e-9)
    assert_allclose(gradients, signs * weights / (1 + np.exp(-margins)), rtol=1e-4, atol=1e-9)


def test_hinge_and_the_pairwise_forms_by_hand():
    scores = np.array([[0.5, -3, 0, 2]], np.float32)
    (loss, _), gradients = fused(losses.pointwise, scores, 0.0, 0.0, 1.0)
    assert_allclose(loss, (0.5 + (0 + 1 + 3) / 3) / 2)
    assert_allclose(gradients, [[-1 / 2, 0, 1 / 6, 1 / 6]])

    loss, gradients = fused(losses.pairwise, scores, 1.0)
    assert_allclose(loss, (0 + 0.5 + 2.5) / 3)
    assert_allclose(gradients, [[-2 / 3, 0, 1 / 3, 1 / 3]])

    loss, _ = fused(losses.pairwise, scores, None)
    assert_allclose(loss, np.log1p(np.exp([-3.5, -0.5, 1.5])).mean(), rtol=1e-5)


@pytest.mark.parametrize(
    ("kernel", "parameters"),
    [
        (losses.pointwise, (0.0, 0.0, None)),
        (losses.pointwise, (0.0, 1.0, 1.0)),
        (losses.pairwise, (None,)),
    ],
)
def test_a_masked_negative_counts_for_nothing_even_in_a_mean(kernel, parameters):
    loss, gradients = fused(kernel, np.array([[0.5, -1, 2]], np.float32), *parameters)
    masked = fused(kernel, np.array([[0.5, -1, 2, MASKED]], np.float32), *parameters)
    assert masked[0] == pytest.approx(loss)
    assert_allclose(masked[1], np.append(gradients, 0)[None], rtol=1e-6)

    loss, gradients = fused(kernel, np.array([[0.5, MASKED]], np.float32), *parameters)
    assert np.isfinite(loss).all()
    assert gradients[0, 1] == 0
