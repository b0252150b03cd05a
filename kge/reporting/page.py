"""Gathering what the report on a model shows."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from kgeflow.data.changes import GraphChanges
from kgeflow.data.dataset import DATASET, Dataset
from kgeflow.data.ingest.report import IngestReport, describe_role, leaked_share, list_warnings
from kgeflow.evaluation import describing
from kgeflow.evaluation.drift import Drift
from kgeflow.evaluation.metrics import EvaluationReport
from kgeflow.inference.predictor import BatchPredictor
from kgeflow.models.folder import REPORT, SECOND_STAGE, StoredModel, before_refit, read_history
from kgeflow.reporting import weak_spots
from kgeflow.reporting.champion import compare_with_champion
from kgeflow.reporting.entity_map import draw_map
from kgeflow.reporting.overview import describe_size
from kgeflow.reporting.samples import LAST_RANK, draw_samples
from kgeflow.reporting.templates import write_page
from kgeflow.reporting.verdict import Estimates, judge, percent
from kgeflow.runtime.endings import describe_ending
from kgeflow.runtime.progress import format_duration

MAX_RELATIONS = 500  # in a table
RULES_PER_RELATION = 3


@dataclass(frozen=True)
class VersionRecord:
    """What the registry knows of a model, and its folder does not."""

    title: str
    source: str | None = None
    is_held: bool = False
    gate_reason: str | None = None
    champion: int | None = None  # the number of the one before it
    champion_folder: Path | None = None
    changes: GraphChanges | None = None
    drift: Drift | None = None
    shows_triples: bool = True  # or else the graph's triples must stay out of the registry


def write_report(
    model_folder: Path,
    dataset_folder: Path,
    version: VersionRecord,
    metrics: EvaluationReport | None = None,
    target_metrics: EvaluationReport | None = None,
) -> Path:
    """Write report.html into a model's folder. The dataset must be the one that it was trained on.

    A refit model is shown as it was before the refit, since it has learned every test triple.
    """
    model = StoredModel.open(before_refit(model_folder))
    dataset = Dataset.open(dataset_folder)
    judged = target_metrics or metrics
    ingestion = IngestReport.of(dataset_folder)
    beside_champion = None
    if version.champion_folder:
        beside_champion = compare_with_champion(model, version.champion_folder, dataset)
    write_page(
        "report.html",
        model_folder / REPORT,
        script="map.js",
        title=version.title,
        version=version,
        verdict=judge(judged, leaked_share(ingestion)),
        judged=judged,
        beside_champion=beside_champion,
        warnings=_group_warnings(ingestion, version.shows_triples),
        has_inverse_leaks=bool(ingestion.inverse_leaks),
        by_relation=weak_spots.by_relation(metrics, model.relations) if metrics else [],
        by_degree=weak_spots.by_degree(judged) if judged else [],
        samples=draw_samples(model, dataset, version.shows_triples),
        map=draw_map(model, dataset),
        facts=_facts(model, dataset),
        evaluations=[each for each in (metrics, target_metrics) if each],
        curves=_draw_curves(model),
        schema=dataset.manifest.get("schema", []),
        second_stage=_describe_second_stage(model) if model.is_refined else None,
        max_rows=MAX_RELATIONS,
        last_rank=LAST_RANK,
        describing=describing,
        describe_role=describe_role,
        estimates=Estimates.of,
        percent=percent,
    )
    return model_folder / REPORT


def _group_warnings(report: IngestReport, shows_triples: bool) -> dict[str, list[str]]:
    """Ingestion's warnings, each with the lines that are indented under it."""
    if not shows_triples:
        report = replace(report, skipped=[], exceptions=[])
    warnings: dict[str, list[str]] = {}
    details: list[str] = []
    for line in list_warnings(report):
        if line.startswith(" "):
            details.append(line.strip().removesuffix(f", in {DATASET.manifest}"))
        else:
            details = warnings[line] = []
    return warnings


def _facts(model: StoredModel, dataset: Dataset) -> dict[str, str]:
    report = model.manifest["report"]
    entities = model.entities.active.sum()
    relations = model.relations.active.sum()
    sizes = dataset.sizes
    start = "an earlier model's embeddings" if model.lineage else "scratch"
    ending = describe_ending(report["stopped_by"], report["best_step"], report["validation_mrr"])
    return {
        "Model": f"{model.scorer.definition.name}. It describes each entity by "
        f"{model.scorer.dim} numbers, its embedding.",
        "Graph": f"{describe_size(int(entities), int(relations))}. Of its triples, "
        f"{sizes['train']:,} are for training, {sizes['valid']:,} for choosing the best step "
        f"(validation) and {sizes['test']:,} for the test.",
        "Training": f"{report['steps']:,} steps in {format_duration(report['wall_seconds'])}, "
        f"from {start}. It {ending}.",
    }


def _draw_curves(model: StoredModel) -> dict[str, str]:
    """The SVG of each curve that has any points, by its key in the history."""
    from kgeflow.reporting.charts import draw_curve  # matplotlib is slow to import

    history = read_history(model.path)
    curves = {}
    for title, key, points in (
        ("Training loss", "loss", history["training"]),
        ("Validation MRR", "mrr", history["validation"]),
    ):
        if points:
            steps = [point["step"] for point in points]
            curves[key] = draw_curve(key, title, steps, [point[key] for point in points])
    return curves


def _describe_second_stage(model: StoredModel) -> dict[str, object]:
    """Its verdict, its reliability plot, and the best rules of the commonest relations."""
    from kgeflow.reporting.charts import draw_reliability  # matplotlib is slow to import

    report = model.manifest[SECOND_STAGE]["report"]
    said, right = ([own[key] for own in report["reliability"]] for key in ("probability", "right"))
    commonest = np.argsort(-model.relations.train_degree, kind="stable")[:MAX_RELATIONS]
    return {
        "reason": report["reason"],
        "bins": report["reliability"],
        "svg": draw_reliability("reliability", "Reliability of the probabilities", said, right),
        "rules": BatchPredictor(model).rules(model.relations.at(commonest), RULES_PER_RELATION),
    }
