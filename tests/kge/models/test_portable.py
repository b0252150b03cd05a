"""Models from other packages, as data."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from kgeflow import InputError
from kgeflow.models.definitions import MODELS
from kgeflow.models.portable import definition_from_json, definition_to_json
from kgeflow.models.scorer import Scorer, Side

DIM = 8


def stored_and_read(definition):
    return definition_from_json(json.loads(json.dumps(definition_to_json(definition, DIM))), DIM)


def with_tail_query(operator):
    return replace(MODELS["DistMult"], name="Mine", tail_query=operator)


@pytest.mark.parametrize("side", Side)
def test_every_built_in_model_could_be_stored(model_name, side):
    scorers = [
        Scorer.create(definition, DIM, 5.0, False, 3)
        for definition in (MODELS[model_name], stored_and_read(MODELS[model_name]))
    ]
    generator = np.random.default_rng(0)
    tables = {t: generator.normal(size=shape) for t, shape in scorers[0].table_shapes(3).items()}
    ids = np.arange(3)
    assert_allclose(*(scorer.scores(tables, ids, ids, ids[::-1], side) for scorer in scorers))


def in_place(e, r):
    e += r
    e *= e
    return e


def in_complex_numbers(e, r):
    z = (e[..., :4] + 1j * e[..., 4:]) * np.exp(1j * r[..., ::2])
    return np.concatenate([z.real, np.imag(z.conj())], axis=-1)


@pytest.mark.parametrize("library", [np, torch])
@pytest.mark.parametrize(
    "operator",
    [
        lambda e, r: e * r / np.linalg.norm(r, axis=-1, keepdims=True),
        lambda e, r: 1 - np.tanh(r) ** 2 * e / np.sqrt(e.shape[-1]) + 2**r - 3 / (1 + abs(r)),
        lambda e, r: -np.roll(e, 3, axis=-1) * np.clip(r, 0, None) + np.log(1 + np.square(r)),
        lambda e, r: np.fft.ifft(np.fft.fft(e) * np.fft.fft(r)).real,
        lambda e, r: np.fft.irfft(np.fft.rfft(e) * np.fft.rfft(r), n=DIM),
        lambda e, r: e * np.sum(np.sin(r), -1)[..., None] - r.mean(axis=-1, keepdims=True),
        lambda e, r: np.stack([e[..., :4], np.cos(r[..., 4:])], -1).reshape(*e.shape[:-1], -1),
        lambda e, r: (e.reshape(2, 2, 2) @ r.reshape(2, 2, 2).mT).reshape(-1) + np.ones_like(e),
        in_complex_numbers,
        in_place,
    ],
)
def test_an_operator_for_numpy_is_replayed_on_batches_in_either_library(operator, library):
    replayed = stored_and_read(with_tail_query(operator)).tail_query
    entities, relations = np.random.default_rng(1).normal(size=(2, 2, 3, DIM)).astype(np.float32)
    expected = list(map(operator, entities.reshape(-1, DIM).copy(), relations.reshape(-1, DIM)))
    found = replayed(library.asarray(entities), library.asarray(relations))
    assert found.dtype == library.float32
    assert_allclose(found.reshape(-1, DIM), expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    ("operator", "cause"),
    [
        (lambda e, r: np.sort(e) * r, "numpy's sort is none of add, subtract"),
        (lambda e, r: e * r / r.sum(), "must work along the last axis"),
        (lambda e, r: e * r[0], "must work along the last axis"),
        (lambda e, r: (e * r)[..., :3], "must give 8 real numbers"),
        (lambda e, r: 1j * e * r, "must give 8 real numbers"),
        (lambda e, r: e * r * np.arange(DIM), "constants must be single numbers"),
        (lambda e, r: e if r else -e, "cannot branch"),
        (lambda e, r: e * r[..., ::-1], "cannot go backwards"),
        (lambda e, r: np.clip(e, a_min=0, a_max=1), "cannot give the option 'a_m"),
    ],
)
def test_an_operator_that_cannot_be_recorded_is_explained(operator, cause):
    with pytest.raises(InputError, match=f"tail_query of the model Mine cannot be used.*{cause}"):
        definition_to_json(with_tail_query(operator), DIM)


@pytest.mark.parametrize(
    "change",
    [{"function": "load"}, {"function": "fft.__loader__"}, {"options": {"out": {"value": 0}}}],
)
def test_a_stored_operator_can_call_only_the_listed_functions(change):
    stored = definition_to_json(MODELS["DistMult"], DIM)
    stored["operators"]["tail_query"]["steps"][0] |= change
    with pytest.raises(ValueError, match="an operator cannot"):
        definition_from_json(stored, DIM)
