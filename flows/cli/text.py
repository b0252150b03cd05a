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

from kgeflow.display import escape
from kgeflow.runtime.endings import STOP_REASONS

if TYPE_CHECKING:
    from kgeflow import (
        EvaluationReport,
        ExtendReport,
        PlanReport,
        RunResult,
        SearchResult,
        TrainReport,
    )
    from kgeflow.flows.checkup import DoctorReport
    from kgeflow.flows.compat.importing import ImportReport
    from kgeflow.flows.compat.rotate.running import RotateReport
    from kgeflow.flows.serve.service import ServeReport
    from kgeflow.settings.recipes import Recipe
    from kgeflow.tasks.registry.champions import ChampionChange

RECIPES_LEGEND = (
    "The seconds are the wall time of `kgeflow train` on two cores of an AMD EPYC (Zen 5), or of "
    "a slower processor for default, and for the best- recipes but best-codex-s. The published "
    "MRR is the one that the settings' authors report. A dash is not measured."
)

TRIALS_SHOWN = 10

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
    from kgeflow.runtime.progress import format_bytes, format_duration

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
    if (train := report.settings["train"])["buckets"] > 1:
        buckets = f"{train['buckets_in_memory']} of {train['buckets']} buckets"
        lines.append(f"Tables: on disk, with {buckets} in memory at a time")
    if report.gpu_bytes:
        lines.append(f"GPU:    {usage(report.gpu_bytes, report.gpu_limit_bytes)}")
    if report.seconds is not None:
        trials = ", with the trials" if report.settings["train"]["trials"] > 1 else ""
        lines.append(f"Time:   about {format_duration(report.seconds)}{trials}")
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


def describe_extension(report: ExtendReport) -> str:
    lines = [f"Fitted {report.from_triples:,} entities to {report.fitted_triples:,} triples"]
    if report.from_text:
        lines.append(f"Entities whose rows come from their texts alone: {report.from_text:,}")
    if report.other_triples:
        lines.append(f"Further triples, known but not learned: {report.other_triples:,}")
    lines.append(f"Model: {report.path}")
    if report.model_uri:
        promote = f"kgeflow promote {shlex.quote(report.model_uri)}"
        lines.append(f"Registered as {report.model_uri}. `{promote}` makes it the champion.")
    return "\n".join(lines)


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
    from kgeflow.evaluation import describing

    rows = [
        [*describing.format_metrics(metrics), escape(name)]
        for name, metrics in describing.list_rows(report, by_relation)
    ]
    # The names come last and are not aligned, so that a long one widens only its own line.
    alignments = ["right"] * len(describing.HEADER) + [None]
    table = _table([*describing.HEADER, ""], rows, alignments)
    return "\n".join([describing.describe_protocol(report), table, *describing.list_notes(report)])


def describe_run(result: RunResult) -> str:
    from kgeflow.flows.result import judge_run
    from kgeflow.tasks.registry.addresses import page_url, registry_page

    verdict = judge_run(result)
    metrics = result.metrics
    target = result.target_metrics
    if metrics and target and metrics.queries == target.queries:  # only the targets were held out
        metrics = None
    tables = [describe_evaluation(each) for each in (metrics, target) if each]
    lines = [
        "\n\n".join([*tables, "\n".join([verdict.headline, *verdict.doubts]), result.summary]),
        "",
    ]
    if result.changes and result.changes.before:
        lines.append(f"Changes:    {result.changes.summary}")
    if result.drift:
        lines.append(f"Drift:      {result.drift.summary}")
    if result.second_stage:
        lines.append(f"Refined:    {result.second_stage.reason}")
    lines.append(f"Version:    {result.model_uri}")
    if result.recommendations_path:
        lines.append(f"New links:  {result.recommendations_path}")
    lines += [
        f"Report:     {result.report_path}",
        f"Model:      {result.model_path}",
        f"Dataset:    {result.dataset_path}",
        "",
        "Next, complete a triple:",
        f"  {_example_command(result)}",
        "Load the model in Python:",
        f"  import kgeflow; model = kgeflow.load_model({result.model_uri!r})",
        "Browse the runs and the registry:",
        f"  {page_url(registry_page()) or 'kgeflow serve'}",
    ]
    return "\n".join(lines)


def describe_search(result: SearchResult) -> str:
    from kgeflow.runtime.progress import format_duration
    from kgeflow.searching.trial import best_first

    best = result.best
    ranked = best_first(result.trials)[:TRIALS_SHOWN]
    rows = [
        [
            str(trial.number),
            trial.state,
            "-" if trial.validation_mrr is None else f"{trial.validation_mrr:.4f}",
            f"{trial.seconds:.1f}",
            *(escape(str(value)) for value in trial.settings.values()),
        ]
        for trial in ranked
    ]
    header = ["trial", "state", "MRR", "seconds", *best.settings]
    lines = [
        _table(header, rows, ["right"] * len(header)),
        "",
        f"Trial {best.number} of {len(result.trials)} did best on validation. The search took "
        f"{format_duration(result.seconds)}.",
        f"Settings:   {result.config_path}",
        f"Trials:     {result.report_path}",
        "",
    ]
    if result.run:
        return "\n".join([*lines, describe_run(result.run)])
    advice = "To train and register the winner, repeat this with --register, or give `kgeflow run`:"
    return "\n".join([*lines, advice, f"  --config {_quote(str(result.config_path))}"])


def _example_command(result: RunResult) -> str:
    """A `predict` that can be pasted. It asks about a training triple of the main relation."""
    from kgeflow.models.folder import StoredModel
    from kgeflow.reporting.overview import example_triple

    head, relation, _ = example_triple(StoredModel.open(result.model_path))
    words = ["kgeflow", "predict", _quote(result.model_uri)]
    for flag, label in (("--head", head), ("--relation", relation)):
        words.append(f"{flag}{'=' if label.startswith('-') else ' '}{_quote(label)}")
    return " ".join(words)


def _quote(word: str) -> str:
    """Quote a word for a shell. Control characters are spelt out, as bash and zsh read them."""
    if word.isprintable():
        return shlex.quote(word)
    return "$'" + "".join(f"\\x{byte:02x}" for byte in word.encode()) + "'"


def describe_serving(served: ServeReport) -> str:
    from kgeflow.tasks.registry.addresses import page_url, registry_page

    names = [*served.deployments, served.search_deployment]
    registry = page_url(registry_page()) or served.mlflow_url
    lines = [f"Prefect: {served.prefect_url}", f"MLflow:  {registry}"]
    return "\n".join([*lines, f"Serving {', '.join(names)}. Ctrl-C stops everything."])


def describe_champion_change(change: ChampionChange) -> str:
    line = f"{change.model_uri} is the champion"
    if change.previous_version in (None, change.version):
        return line
    return f"{line}, in place of version {change.previous_version}"


def describe_checkup(report: DoctorReport) -> str:
    checks = [f"{check.status:8} {check.name}: {check.detail}" for check in report.checks]
    system = [f"  {name}: {value}" for name, value in report.system.items()]
    return "\n".join([*checks, "", "For a bug report:", *system])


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
    from kgeflow.settings.overrides import format_config

    return format_config(recipe.settings, f"{recipe.name}: {recipe.about}")


def _table(header: Sequence[str], rows: list[list[str]], alignments: Sequence[str | None]) -> str:
    """Lay out cells as they are: a label such as 007 or 1e3 is not read as a number."""
    from tabulate import tabulate

    return tabulate(rows, header, tablefmt="plain", disable_numparse=True, colalign=alignments)


def _to_json(value: object) -> object:
    return asdict(value) if is_dataclass(value) and not isinstance(value, type) else str(value)
