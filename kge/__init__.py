"""From a file of triples to knowledge-graph embeddings.

The public API is the names in the `__all__` of `kgeflow`, `kgeflow.tasks`, `kgeflow.plugins` and
`kgeflow.testing`, and two flows: `kgeflow.flows.pipeline.pipeline` and
`kgeflow.flows.search.search`. Everything else is internal. `run` is the whole pipeline:

    result = kgeflow.run("demo", name="demo")
    kgeflow.load_model(result.model_uri).predict(head="person/0042", relation="lives_in")

The stages also work alone, on folders, without Prefect or MLflow:

    dataset = kgeflow.ingest("demo", "out/dataset")
    trained = kgeflow.train(dataset.path, "out/model", {"model.name": "RotatE"})
    kgeflow.evaluate(trained.path, dataset.path).mrr
    kgeflow.recommend(trained.path, "out/towns.parquet", relation="lives_in")
"""

from typing import TYPE_CHECKING

from kgeflow.errors import InputError, KgeflowError, TrainingError
from kgeflow.lazy import lazy_getattr

if TYPE_CHECKING:
    from kgeflow.data.ingest.report import IngestReport
    from kgeflow.data.ingest.stage import ingest
    from kgeflow.evaluation.metrics import EvaluationReport, Metrics
    from kgeflow.evaluation.stage import evaluate
    from kgeflow.extending import ExtendReport, extend
    from kgeflow.flows.checkup import Check, DoctorReport, doctor
    from kgeflow.flows.launch import run, search
    from kgeflow.flows.result import RunResult, SearchResult
    from kgeflow.indexing.stage import IndexReport, index
    from kgeflow.inference.model import Model, Neighbour, Prediction
    from kgeflow.inference.reranking.reasons import Reason, Rule
    from kgeflow.loading import load_model
    from kgeflow.recommending.stage import RecommendReport, recommend
    from kgeflow.refining.stage import RefineReport, refine
    from kgeflow.searching.trial import Trial
    from kgeflow.training.planning.resources import PlanReport, plan
    from kgeflow.training.stage import TrainReport, train
    from kgeflow.training.watching import Callback

__all__ = [
    "Callback",
    "Check",
    "DoctorReport",
    "EvaluationReport",
    "ExtendReport",
    "IndexReport",
    "IngestReport",
    "InputError",
    "KgeflowError",
    "Metrics",
    "Model",
    "Neighbour",
    "PlanReport",
    "Prediction",
    "Reason",
    "RecommendReport",
    "RefineReport",
    "Rule",
    "RunResult",
    "SearchResult",
    "TrainReport",
    "TrainingError",
    "Trial",
    "doctor",
    "evaluate",
    "extend",
    "index",
    "ingest",
    "load_model",
    "plan",
    "recommend",
    "refine",
    "run",
    "search",
    "train",
]

# Imported on first use, so that a command or a worker loads only the libraries that it needs.
_HOMES = {
    "data.ingest.stage": ("ingest",),
    "data.ingest.report": ("IngestReport",),
    "evaluation.metrics": ("EvaluationReport", "Metrics"),
    "evaluation.stage": ("evaluate",),
    "extending": ("ExtendReport", "extend"),
    "flows.checkup": ("Check", "DoctorReport", "doctor"),
    "flows.launch": ("run", "search"),
    "flows.result": ("RunResult", "SearchResult"),
    "indexing.stage": ("IndexReport", "index"),
    "inference.model": ("Model", "Neighbour", "Prediction"),
    "inference.reranking.reasons": ("Reason", "Rule"),
    "loading": ("load_model",),
    "recommending.stage": ("RecommendReport", "recommend"),
    "refining.stage": ("RefineReport", "refine"),
    "searching.trial": ("Trial",),
    "training.planning.resources": ("PlanReport", "plan"),
    "training.stage": ("TrainReport", "train"),
    "training.watching": ("Callback",),
}

if not TYPE_CHECKING:  # a visible __getattr__ would hide misspelt names from type checkers
    __getattr__ = lazy_getattr(__name__, _HOMES)


def __dir__() -> list[str]:
    return list(__all__)
