"""A back end on a tiny graph, without worker processes."""

import numpy as np
import pytest
import torch
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from kgeflow.evaluation.queries import Queries
from kgeflow.models.definitions import MODELS
from kgeflow.settings.derived import GraphSize, resolve
from kgeflow.training.status import WIDTH, Loss, WorkerStatus, WorkerStatusTable
from kgeflow.training.step.backend import Gradients, Placement, resident_rows
from kgeflow.training.step.numba_backend import NumbaBackend
from kgeflow.training.step.sampler import Sampler
from kgeflow.training.step.torch_backend import TorchBackend
from kgeflow.training.step.train_data import TrainData
from kgeflow.training.tables import (
    all_rows,
    allocate_tables,
    embeddings,
    initialize_tables,
    scorer_for,
)

from oracles import paper_scores

RELATIONS = 3
BACKENDS = ["numba", "cpu", pytest.param("cuda:0", marks=pytest.mark.gpu)]  # or torch's device
USUAL = {
    "model.dim": 8,
    "model.gamma": 3,
    "model.init": "normal",
    "model.init_scale": 0.5,
    "model.projection_init": "uniform",
    "loss.name": "softmax",
    "train.precision": "fp32",
    "train.device": "cpu",
    "train.tables": "device",
}

any_settings = st.fixed_dictionaries(
    {
        "model.dim": st.integers(1, 140),
        "model.reciprocal": st.booleans(),
        "loss.name": st.sampled_from(["softmax", "logsigmoid", "bce", "hinge"]),
        "loss.pairwise": st.booleans(),
        "loss.margin": st.sampled_from([0.3, 2]),
        "regularizer.name": st.sampled_from(["n3", "lp"]),
        "regularizer.power": st.integers(1, 4),
        "loss.adversarial_temperature": st.sampled_from([0, 0.5, 1]),
        "regularizer.weight": st.sampled_from([0, 0.1]),
        "regularizer.over": st.sampled_from(["triples", "rows", "tables"]),
        "loss.relation_weight": st.sampled_from([0, 0.7]),
        "loss.subsampling": st.booleans(),
        "negatives.mask_known": st.booleans(),
        "negatives.known_false": st.sampled_from([None, "a file"]),
        "negatives.from_batch": st.sampled_from([0, 3, 50]),
        "train.optimizer": st.sampled_from(["adagrad", "per_use_adagrad", "dense_adam"]),
        "negatives.count": st.integers(1, 70),
        "negatives.chunk": st.just(1) | st.integers(2, 40),
        "train.batch_size": st.integers(1, 40),
        "train.seed": st.integers(0, 99),
    }
).filter(lambda s: (s["train.optimizer"], s["regularizer.over"]) != ("per_use_adagrad", "tables"))


def even(overrides, model_name):
    dim = overrides["model.dim"]
    return overrides | {"model.dim": dim + -dim % MODELS[model_name].parts}


class Setup:
    """Among several workers, it has relation 1 to itself."""

    def __init__(self, backend, model_name, overrides, entities=12, weighted=False):
        self.settings = settings = resolve(
            USUAL | overrides | {"model.name": model_name}, GraphSize(entities, 30, 0)
        )
        scorer = scorer_for(settings, RELATIONS)
        self.tables = allocate_tables(scorer, entities, settings)
        initialize_tables(self.tables, all_rows(self.tables), entities, scorer, settings)
        generator = np.random.default_rng(0)
        self.triples = generator.integers(0, (entities, RELATIONS, entities), (30, 3))
        weights = generator.uniform(0.5, 2, 30).astype("f4") if weighted else None
        index = Queries.with_known_answers(self.triples, [self.triples])
        part = TrainData(
            self.triples, np.arange(entities), np.arange(RELATIONS), weights, *index[1:]
        )
        if settings.negatives.known_false:
            false = generator.integers(0, (entities, RELATIONS, entities), (20, 3))
            part = part._replace(known_false=false)
        self.sampler = Sampler(part, scorer, settings, worker=0)
        rows = np.zeros((settings.train.workers, WIDTH))
        self.status = WorkerStatusTable(rows)
        operands = (self.tables, entities, scorer, settings, WorkerStatus(rows[0]))
        if backend != "numba":
            placement = Placement(backend, resident_rows(scorer, settings, entities, [1]), 30)
            self.backend = TorchBackend(*operands, placement)
        else:
            self.backend = NumbaBackend(*operands)

    def scores(self, batch, anchors, relations, answers):
        """By the paper's formula."""
        model = self.settings.model
        ends = (anchors, answers) if model.reciprocal or batch.side == 0 else (answers, anchors)
        return paper_scores(model.name, embeddings(self.tables), ends[0], relations, ends[1], 3)

    def all_scores(self, batch):
        everyone = np.arange(len(self.tables["entity"].rows))
        return self.scores(batch, batch.anchors[:, None], batch.relations[:, None], everyone)

    def gradients(self, step=0):
        loss, tables = self.backend.gradients(self.sampler.batch(step))
        copies = {
            name: rows._replace(values=torch.asarray(rows.values).cpu().numpy().copy())
            for name, rows in tables.items()
        }
        return Gradients(Loss(*loss.tolist()), copies)

    def take(self, steps, lr):
        for step in steps:
            self.backend.step(self.sampler.batch(step), lr)
        self.backend.flush()


def assert_same(found, expected):
    assert_allclose(found.loss, expected.loss, rtol=1e-4, atol=1e-4)
    for name, (ids, values, _) in expected.tables.items():
        assert_array_equal(found.tables[name].ids, ids)
        noise = 1e-4 * float(abs(values).max()) + 1e-6
        assert_allclose(found.tables[name].values, values, rtol=1e-3, atol=noise)
