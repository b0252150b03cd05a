"""An evaluation in words and rows, for a terminal, a notebook and the HTML report alike."""

from __future__ import annotations

import html
from collections.abc import Iterator
from typing import TYPE_CHECKING

from kgeflow.display import html_table
from kgeflow.errors import excerpt

if TYPE_CHECKING:
    from kgeflow.evaluation.metrics import EvaluationReport, Metrics

HEADER = ("MRR", "MR", "Hits@1", "Hits@3", "Hits@10", "queries")


def describe_protocol(report: EvaluationReport) -> str:
    """Say what was ranked against what."""
    kind = "Filtered" if report.filtered else "Unfiltered"
    triples = report.split if report.share == 1 else f"{100 * report.share:.3g} % of {report.split}"
    if report.relations:
        triples += f", for {', '.join(map(excerpt, report.relations))} only"
    candidates = "all entities"
    if report.listed_candidates is not None:
        candidates = f"{report.listed_candidates:,} listed entities"
    elif report.candidates is not None:
        candidates = f"{report.candidates:,} sampled entities"
    if report.plus_by_degree:
        candidates += f", and {report.plus_by_degree:,} drawn by degree"
    if report.typed:
        candidates += " of the right types"
    return f"{kind} ranks on {triples}, against {candidates}; ties take the mean rank"


def list_rows(report: EvaluationReport, by_relation: bool = False) -> list[tuple[str, Metrics]]:
    """The table of metrics, with a name for each row. A few chosen relations get a row a side."""
    has_both_sides = len(report.by_side) > 1
    rows: list[tuple[str, Metrics]] = [("both sides", report)] if has_both_sides else []
    rows += report.by_side.items()
    for name, other in {
        "embeddings only": report.embeddings,
        "by popularity": report.baseline,
    }.items():
        if other:
            rows += [(f"{name}, both sides", other)] if has_both_sides else []
            rows += [(f"{name}, {side}", own) for side, own in other.by_side.items()]
    if len(report.relations or ()) > 1:
        for relation, by_side in report.by_relation_and_side.items():
            rows += [(f"{relation}, {side}", own) for side, own in by_side.items()]
    elif by_relation:
        rows += report.by_relation.items()
    return rows


def format_metrics(metrics: Metrics) -> list[str]:
    """The cells under HEADER."""
    hits = [f"{share:.4f}" for share in (metrics.hits_at_1, metrics.hits_at_3, metrics.hits_at_10)]
    return [f"{metrics.mrr:.4f}", f"{metrics.mr:,.1f}", *hits, f"{metrics.queries:,}"]


def list_notes(report: EvaluationReport) -> Iterator[str]:
    """Yield a line for each thing that a reader of the metrics should know."""
    if report.warning:
        yield report.warning
    if report.caveats:
        yield f"These are {', '.join(report.caveats)}: compare them only with their like"
    if report.before_refit:
        yield "These are from before the refit, in which the model learned these triples too"
    if report.auc_pr is not None:
        yield f"AUC-PR over the listed tails: {report.auc_pr:.4f}"
    counts = {
        "Triples with an entity or a relation absent from train, ranked": report.unseen_triples,
        "Triples with a label that the model lacks, left out": report.skipped_triples,
        "Queries whose answer is not among the candidates, left out": report.skipped_queries,
    }
    yield from (f"{what}: {count:,}" for what, count in counts.items() if count)


def evaluation_html(report: EvaluationReport) -> str:
    rows = [
        {"": name, **dict(zip(HEADER, format_metrics(metrics), strict=True))}
        for name, metrics in list_rows(report)
    ]
    lines = [describe_protocol(report), *list_notes(report)]
    first, *notes = (f"<p>{html.escape(line)}</p>" for line in lines)
    return "".join([first, html_table(rows), *notes])
