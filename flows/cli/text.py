"""Results, as a person reads them."""

from __future__ import annotations

import shlex
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from kgeflow import EvaluationReport, IngestReport, Metrics, TrainReport
    from kgeflow.flows.pipeline import RunResult

STOP_REASONS = {
    "length": "ran its full length",
    "patience": "stopped early, as validation no longer improved",
    "max_seconds": "ran out of time",
}


def describe_dataset(report: IngestReport) -> str:
    lines = [f"{report.entities:,} entities, {report.relations:,} relations"]
    for split, count in report.triples.items():
        dropped = report.duplicates[split]
        note = f" ({dropped:,} duplicates dropped)" if dropped else ""
        lines.append(f"{split}: {count:,} triples{note}")
    return "\n".join([*lines, f"Dataset: {report.path}"])


def describe_training(report: TrainReport) -> str:
    lines = [
        f"{report.steps:,} steps in {report.seconds:.1f} s "
        f"({report.triples_per_second:,.0f} triples/s); {STOP_REASONS[report.stopped_by]}"
    ]
    if report.validation_mrr is not None:
        lines.append(f"Kept step {report.best_step:,}, validation MRR {report.validation_mrr:.4f}")
    return "\n".join([*lines, f"Model: {report.path}"])


def describe_evaluation(report: EvaluationReport, by_relation: bool = False) -> str:
    groups = [("both sides", report), *report.by_side.items()]
    groups += report.by_relation.items() if by_relation else []
    lines = [
        f"Filtered ranks on {report.split}, against all entities; ties take the mean rank",
        f"{'MRR':>7}{'MR':>11}{'Hits@1':>9}{'Hits@3':>9}{'Hits@10':>9}{'queries':>11}",
        *(_metrics_line(name, metrics) for name, metrics in groups),
    ]
    if report.unseen_triples:
        lines.append(f"Triples with an entity absent from train, ranked: {report.unseen_triples:,}")
    if report.skipped_triples:
        lines.append(
            f"Triples with a label that the model lacks, left out: {report.skipped_triples:,}"
        )
    return "\n".join(lines)


def describe_run(result: RunResult, tracking_uri: str) -> str:
    metrics = describe_evaluation(result.metrics) if result.metrics else "The test split is empty."
    uri, store = shlex.quote(result.model_uri), shlex.quote(tracking_uri)
    is_server = tracking_uri.startswith("http")
    browse = (
        tracking_uri
        if is_server
        else f"MLFLOW_DISABLE_TELEMETRY=true mlflow ui --backend-store-uri {store}"
    )
    lines = [
        metrics,
        "",
        f"Registered: {result.model_uri}{', now the champion' if result.promoted else ''}",
        f"Model:      {result.model_path}",
        f"Dataset:    {result.dataset_path}",
        "",
        "Next:",
        f"  Complete a triple:  kgeflow predict {uri} --head HEAD --relation RELATION",
        f"  See the curves:     {browse}",
        f"  Load it in Python:  mlflow.set_tracking_uri({tracking_uri!r})",
        f"                      mlflow.pyfunc.load_model({result.model_uri!r})",
    ]
    return "\n".join(lines)


def _metrics_line(name: str, metrics: Metrics) -> str:
    hits = f"{metrics.hits_at_1:9.4f}{metrics.hits_at_3:9.4f}{metrics.hits_at_10:9.4f}"
    return f"{metrics.mrr:7.4f}{metrics.mr:11,.1f}{hits}{metrics.queries:11,}  {name}"
