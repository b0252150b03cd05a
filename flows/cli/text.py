"""Shows a command's result: as text for a person, or as JSON for a program."""

from __future__ import annotations

import json
import os
import shlex
import signal
import textwrap
from collections.abc import Sequence
from dataclasses import asdict, is_dataclass
from typing import TYPE_CHECKING, TextIO

if TYPE_CHECKING:
    from kgeflow import EvaluationReport, Metrics, PlanReport, TrainReport
    from kgeflow.flows.compat.importing import ImportReport
    from kgeflow.flows.compat.rotate.running import RotateReport
    from kgeflow.flows.pipeline import RunResult
    from kgeflow.flows.serve.service import ServeReport
    from kgeflow.settings.recipes import Recipe
    from kgeflow.tasks.registry.champions import ChampionChange

STOP_REASONS = {
    "length": "ran its full length",
    "patience": "stopped early, as validation no longer improved",
    "max_seconds": "ran out of time",
}
RECIPES_LEGEND = (
    "The seconds are the wall time of `kgeflow train` on two cores of an AMD EPYC (Zen 5; for "
    "best-wn18rr, a slower Zen 3). The published MRR is the one that the settings' authors report. "
    "A dash is not measured."
)

# What a command returns: its result for --json, and the same as text.
Outcome = tuple[object, str]


def print_outcome(outcome: Outcome, as_json: bool, stream: TextIO) -> int:
    """Print a command's result, and return the exit status."""
    result, text = outcome
    if as_json:
        text = json.dumps(result, default=_to_json)
    # The stream's encoding may lack some label's characters.
    text = text.encode(stream.encoding, "backslashreplace").decode(stream.encoding)
    try:
        print(text, file=stream, flush=True)
    except BrokenPipeError:  # as after `| head`
        # Otherwise Python would report the same error when it flushes the stream at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        return 128 + signal.SIGPIPE
    return 0


def describe_plan(report: PlanReport) -> str:
    from kgeflow.runtime.progress import format_bytes

    def usage(needed: int, limit: int) -> str:
        return f"{format_bytes(needed)}, of {format_bytes(limit)}"

    model = report.settings["model"]
    workers = report.settings["train"]["workers"]
    parts = ", ".join(f"{name} {format_bytes(size)}" for name, size in report.memory_parts.items())
    peak = format_bytes(report.peak_disk_bytes)
    lines = [
        f"{model['name']}, {model['dim']} floats per entity, with {workers} worker(s)",
        f"Memory: {usage(report.memory_bytes, report.memory_limit_bytes)}",
        f"        {parts}",
        f"Disk:   {usage(report.disk_bytes, report.free_disk_bytes)} free",
        f"        the model and its last checkpoint; up to {peak} during a long run",
    ]
    if report.gpu_bytes:
        lines.append(f"GPU:    {usage(report.gpu_bytes, report.gpu_limit_bytes)}")
    return "\n".join([*lines, report.problem or "It fits."])


def describe_training(report: TrainReport) -> str:
    lines = [
        f"{report.steps:,} steps in {report.seconds:.1f} s "
        f"({report.triples_per_second:,.0f} triples/s); {STOP_REASONS[report.stopped_by]}"
    ]
    if report.warm_start:
        lines.append(f"Started warm from {report.warm_start}")
    if report.contaminated:
        lines.append("Its metrics are contaminated: an ancestor may have seen held-out triples")
    if report.resumed_from_step:
        lines.append(f"Resumed from step {report.resumed_from_step:,}")
    if report.validation_mrr is not None:
        lines.append(f"Kept step {report.best_step:,}, validation MRR {report.validation_mrr:.4f}")
    return "\n".join([*lines, f"Model: {report.path}"])


def describe_import(report: ImportReport) -> str:
    lines = [
        f"{report.model} from {report.program}: {report.entities:,} entities of {report.dim} "
        f"floats, and {report.relations:,} relations",
        f"Model: {report.path}",
    ]
    if report.model_uri:
        otherwise = f"`kgeflow promote {shlex.quote(report.model_uri)}` would make it the champion"
        lines.append(
            f"Registered as {report.model_uri}: {'the champion' if report.champion else otherwise}"
        )
    return "\n".join(lines)


def describe_rotate(report: RotateReport) -> str:
    lines = [
        f"{split}: {', '.join(f'{name} {value:.4f}' for name, value in metrics.items())}"
        for split, metrics in report.metrics.items()
    ]
    return "\n".join([*lines, f"Folder: {report.path}"])


def describe_evaluation(report: EvaluationReport, by_relation: bool = False) -> str:
    groups = [("both sides", report), *report.by_side.items()]
    if by_relation:
        groups += report.by_relation.items()
    header = ["MRR", "MR", "Hits@1", "Hits@3", "Hits@10", "queries", ""]
    rows = [[*_format_metrics(metrics), label] for label, metrics in groups]
    # The labels come last and are not aligned, so that a long one widens only its own line.
    lines = [_describe_protocol(report), _table(header, rows, ["right"] * 6 + [None])]
    if report.caveats:
        lines.append(f"These are {', '.join(report.caveats)}: compare them only with their like")
    if report.before_refit:
        lines.append(
            "These are from before the refit, in which the model learned these triples too"
        )
    if report.auc_pr is not None:
        lines.append(f"AUC-PR over the listed tails: {report.auc_pr:.4f}")
    if report.unseen_triples:
        lines.append(f"Triples with an entity absent from train, ranked: {report.unseen_triples:,}")
    if report.skipped_triples:
        lines.append(
            f"Triples with a label that the model lacks, left out: {report.skipped_triples:,}"
        )
    return "\n".join(lines)


def describe_run(result: RunResult, tracking_uri: str) -> str:
    metrics = describe_evaluation(result.metrics) if result.metrics else "The test split is empty."
    uri = shlex.quote(result.model_uri)
    browse = tracking_uri if tracking_uri.startswith("http") else "kgeflow serve"
    lines = [metrics, "", result.summary, ""]
    if result.changes and result.changes.before:
        lines.append(f"Changes:    {result.changes.summary}")
    if result.drift:
        lines.append(f"Drift:      {result.drift.summary}")
    lines += [
        f"Version:    {result.model_uri}",
        f"Report:     {result.report_path}",
        f"Model:      {result.model_path}",
        f"Dataset:    {result.dataset_path}",
        "",
        "Next:",
        f"  Complete a triple:  kgeflow predict {uri} --head HEAD --relation RELATION",
        f"  Browse the runs:    {browse}",
        f"  Load it in Python:  mlflow.set_tracking_uri({tracking_uri!r})",
        f"                      mlflow.pyfunc.load_model({result.model_uri!r})",
    ]
    return "\n".join(lines)


def describe_serving(served: ServeReport) -> str:
    lines = [f"Prefect: {served.prefect_url}", f"MLflow:  {served.mlflow_url}"]
    return "\n".join([*lines, f"Serving {', '.join(served.deployments)}. Ctrl-C stops everything."])


def describe_champion_change(change: ChampionChange) -> str:
    line = f"{change.model_uri} is the champion"
    if change.previous_version in (None, change.version):
        return line
    return f"{line}, in place of version {change.previous_version}"


def describe_recipes(recipes: list[Recipe]) -> str:
    def figure(value: float | None, digits: int) -> str:
        return "-" if value is None else f"{value:.{digits}f}"

    header = ["recipe", "graph", "model", "test MRR", "seconds", "published MRR"]
    rows = []
    for recipe in recipes:
        figures = [
            figure(recipe.mrr, 3),
            figure(recipe.seconds, 0),
            figure(recipe.published_mrr, 3),
        ]
        rows.append([recipe.name, recipe.graph, recipe.model, *figures])
    table = _table(header, rows, ["left"] * 3 + ["right"] * 3)
    return f"{table}\n\n{textwrap.fill(RECIPES_LEGEND, 90)}"


def describe_recipe(recipe: Recipe) -> str:
    """Write a recipe's settings as a TOML file for --config."""
    settings = (f"{key} = {json.dumps(value)}" for key, value in sorted(recipe.settings.items()))
    return "\n".join([f"# {recipe.name}: {recipe.about}", *settings])


def _describe_protocol(report: EvaluationReport) -> str:
    kind = "Filtered" if report.filtered else "Unfiltered"
    triples = report.split if report.share == 1 else f"{100 * report.share:.3g} % of {report.split}"
    candidates = "all" if report.candidates is None else f"{report.candidates:,} sampled"
    more = f", and {report.plus_by_degree:,} drawn by degree" if report.plus_by_degree else ""
    return (
        f"{kind} ranks on {triples}, against {candidates} entities{more}; ties take the mean rank"
    )


def _format_metrics(metrics: Metrics) -> list[str]:
    hits = [f"{share:.4f}" for share in (metrics.hits_at_1, metrics.hits_at_3, metrics.hits_at_10)]
    return [f"{metrics.mrr:.4f}", f"{metrics.mr:,.1f}", *hits, f"{metrics.queries:,}"]


def _table(header: Sequence[str], rows: list[list[str]], alignments: Sequence[str | None]) -> str:
    """Lay out cells as they are: a label such as 007 or 1e3 is not read as a number."""
    from tabulate import tabulate

    return tabulate(rows, header, tablefmt="plain", disable_numparse=True, colalign=alignments)


def _to_json(value: object) -> object:
    return asdict(value) if is_dataclass(value) and not isinstance(value, type) else str(value)
