"""The checks that every model must pass, for the tests of a package that adds one."""

from collections.abc import Callable
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from numpy.testing import assert_allclose

from kgeflow.arrays import HEAD, RELATION, TAIL, Floats, Ints
from kgeflow.data.dataset import Dataset
from kgeflow.data.ingest.stage import ingest
from kgeflow.models.folder import StoredModel
from kgeflow.models.scorer import Scorer, Side
from kgeflow.settings.overrides import Overrides, merge_overrides
from kgeflow.training.loading import load_train_data
from kgeflow.training.local.executor import InProcessExecutor
from kgeflow.training.planning.plan import TrainingPlan, plan_training
from kgeflow.training.stage import train_from_plan
from kgeflow.training.status import WorkerStatus
from kgeflow.training.step.backend import Placement, make_backend, resident_rows
from kgeflow.training.step.sampler import Sampler
from kgeflow.training.tables import Tables, all_rows, allocate_tables, embeddings, initialize_tables

__all__ = ["check_model"]

Formula = Callable[[Floats, Floats, Floats], float]

SMALL = {"negatives.count": 32, "train.device": "cpu", "train.precision": "fp32"}
RANDOM_ROWS = {"model.init": "normal", "model.init_scale": 0.5, "model.projection_init": "uniform"}
STEP_SETTINGS: list[Overrides] = [
    {"loss.name": "softmax", "negatives.chunk": 8, "loss.relation_weight": 1},
    {"loss.name": "logsigmoid", "negatives.chunk": 1, "regularizer.weight": 0.1},
]
TRIPLES_CHECKED = 20
EPOCHS = 10
MIN_GAIN = 2  # the trained model's validation MRR, as a multiple of the untrained one's


def check_model(name: str, formula: Formula, dim: int = 16) -> None:
    """Check a model as kgeflow checks its own, in a few seconds.

    - Its tail, head and relation queries all give the formula's scores, in numpy and in torch.
    - Both back ends give the same loss and gradients, with and without reciprocal relations.
    - It learns the demo graph with its default settings.
    - The trained model's folder gives the formula's scores without the package's code.

    Args:
        name: The model's name. Its package must be installed.
        formula: The score of one triple from three vectors, as `formula(h, r, t)`, written from
            the paper and without the model's operators. It gets the vectors as they do. For a
            distance, return its negative, without γ.
        dim: The `model.dim` to check with.

    Raises:
        AssertionError: If a check fails.
        InputError: If the model is not installed, or an operator cannot be used.
    """
    settings = merge_overrides(SMALL, {"model.name": name, "model.dim": dim})
    with TemporaryDirectory() as scratch:
        dataset = Dataset.open(ingest("demo", Path(scratch, "dataset")).path)
        triples = next(dataset.stream("valid"))[:TRIPLES_CHECKED]
        for reciprocal, step in product((False, True), STEP_SETTINGS):
            varied = {"model.reciprocal": reciprocal, "train.batch_size": TRIPLES_CHECKED}
            plan = plan_training(dataset, settings, RANDOM_ROWS, varied, step)
            tables = _random_tables(plan)
            _check_scores(plan.scorer, embeddings(tables), triples, formula)
            _check_gradients(plan, tables)
        trained = _check_learning(dataset, settings, Path(scratch))
        _check_scores(trained.scorer, trained.tables, triples, formula)


def _random_tables(plan: TrainingPlan) -> Tables:
    entities = len(plan.dataset.entities)
    tables = allocate_tables(plan.scorer, entities, plan.settings)
    initialize_tables(tables, all_rows(tables), entities, plan.scorer, plan.settings)
    return tables


def _check_scores(
    scorer: Scorer, tables: dict[str, Floats], triples: Ints, formula: Formula
) -> None:
    model = scorer.definition
    ends = scorer.entity_vectors(tables, triples[:, [HEAD, TAIL]], triples[:, RELATION], Side.TAIL)
    heads, tails = ends.swapaxes(0, 1)
    rows = tables["relation"][triples[:, RELATION]].astype(np.float64)
    relations = scorer.vectors(rows, model.relations)
    expected = list(map(formula, heads, relations, tails))
    operands = {
        "tail_query": (heads, relations, tails),
        "head_query": (tails, relations, heads),
        "relation_query": (tails, heads, relations),
    }
    for (field, vectors), library in product(operands.items(), (np, torch)):
        if operator := getattr(model, field):
            left, right, answers = map(library.asarray, vectors)
            scores = model.comparator.paired(operator(left, right), answers)
            problem = f"In {library.__name__}, the {field} does not give the formula's scores"
            assert_allclose(scores, expected, rtol=1e-6, atol=1e-9, err_msg=problem)


def _check_gradients(plan: TrainingPlan, tables: Tables) -> None:
    entities = len(plan.dataset.entities)
    data = load_train_data(plan, 0, plan.graph.train_triples)
    sampler = Sampler(data, plan.scorer, plan.settings, worker=0)
    residents = resident_rows(plan.scorer, plan.settings, entities, own_relations=[])
    placement = Placement("cpu", residents, len(data.triples))
    backends = []
    for backend in ("numba", "torch"):
        settings = plan_training(plan.dataset, plan.overrides, {"train.backend": backend}).settings
        backends.append(
            make_backend(tables, entities, plan.scorer, settings, WorkerStatus(), placement)
        )
    for side in Side:
        found, expected = (backend.gradients(sampler.batch(side)) for backend in backends)
        assert_allclose(
            found.loss, expected.loss, rtol=1e-4, err_msg="The back ends' losses differ"
        )
        for table, (_, values, _) in expected.tables.items():
            noise = 1e-4 * float(abs(values).max())
            problem = f"The back ends' gradients of the {table} table differ"
            assert_allclose(found.tables[table].values, values, 1e-3, noise, err_msg=problem)


def _check_learning(dataset: Dataset, settings: Overrides, scratch: Path) -> StoredModel:
    """Return the trained model, as its folder gives it."""
    mrrs = []
    for epochs in (0, EPOCHS):
        plan = plan_training(dataset, settings, {"train.epochs": epochs})
        report = train_from_plan(plan, scratch / "model", resume=False, executor=InProcessExecutor)
        mrrs.append(report.validation_mrr or 0.0)
    before, after = mrrs
    if after < MIN_GAIN * before:
        raise AssertionError(f"It does not learn: its MRR went from {before:.3f} to {after:.3f}")
    return StoredModel.open(report.path)
