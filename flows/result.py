"""What the flows return."""

from dataclasses import dataclass
from html import escape
from pathlib import Path

from kgeflow.data.changes import GraphChanges
from kgeflow.data.ingest.report import IngestReport, leaked_share
from kgeflow.display import html_facts, html_table
from kgeflow.evaluation.drift import Drift
from kgeflow.evaluation.metrics import EvaluationReport
from kgeflow.refining.stage import RefineReport
from kgeflow.reporting.verdict import Verdict, judge
from kgeflow.searching.trial import Trial
from kgeflow.tasks.registry.decisions import Decision


@dataclass(frozen=True)
class RunResult:
    """What a run of the flow made or found. The fields are the keys of `kgeflow run --json`.

    Attributes:
        metrics: The model's metrics on the test split, with the baseline's, unless it is empty.
        dataset_path: The folder of the dataset that the model was trained on.
        model_path: The model's folder.
        model_uri: The registered version, as in `models:/NAME/3`.
        version: That version's number.
        promoted: Whether this very run made the version the champion.
        run_id: The id of the version's MLflow run.
        gate: The gate's decision on the version, which an earlier run may have made. A version
            that is older than the gate has none.
        warm_start: Whether training began from the champion's embeddings.
        report_path: The HTML report.
        champion: The number of the version that is the champion once the run ends.
        held: Whether the gate has refused the version, in this run or an earlier one, and another
            is the champion.
        summary: What this run did and which version is the champion, in sentences.
        changes: How the graph differs from that of the champion at the run's start. Without a
            champion every triple is added. It is null if the champion does not carry its triples.
        drift: How far that champion's entities have moved in the new version. A repeat has none.
        refit: Whether the version has learned the held-out triples too. `metrics` and `gate` are
            then those of its tables from before that.
        target_metrics: The metrics on the test triples of `target.relations`, if there are any.
        recommendations_path: The table of new links, if `recommend.relations` asks for one.
        second_stage: What refining the model found, unless it has no second stage.
    """

    metrics: EvaluationReport | None
    dataset_path: Path
    model_path: Path
    model_uri: str
    version: int
    promoted: bool
    run_id: str
    gate: Decision | None
    warm_start: bool
    report_path: Path
    champion: int
    held: bool
    summary: str
    changes: GraphChanges | None
    drift: Drift | None
    refit: bool
    target_metrics: EvaluationReport | None = None
    recommendations_path: Path | None = None
    second_stage: RefineReport | None = None

    def _repr_html_(self) -> str:
        facts = {
            "version": self.model_uri,
            "changes": self.changes.summary if self.changes and self.changes.before else None,
            "drift": self.drift.summary if self.drift else None,
            "second stage": self.second_stage.reason if self.second_stage else None,
            "report": self.report_path,
            "recommendations": self.recommendations_path,
        }
        tables = [each._repr_html_() for each in (self.metrics, self.target_metrics) if each]
        return "".join([f"<p>{escape(self.summary)}</p>", *tables, html_facts(facts)])


def judge_run(result: RunResult) -> Verdict:
    leaked = leaked_share(IngestReport.of(result.dataset_path))
    return judge(result.target_metrics or result.metrics, leaked)


@dataclass(frozen=True)
class SearchResult:
    """What a search found. The fields are the keys of `kgeflow search --json`.

    Attributes:
        trials: Every trial in order, with those from before the search was stopped.
        best: The complete trial with the highest validation MRR. If time let none end, it is the
            best pruned one.
        config_path: A TOML file with its settings and the given ones, for `--config`.
        report_path: The HTML report on the trials.
        seconds: How long the trials have taken, by the clock.
        run: What training and registering the winner gave, if that was asked for.
    """

    trials: list[Trial]
    best: Trial
    config_path: Path
    report_path: Path
    seconds: float
    run: RunResult | None = None

    def _repr_html_(self) -> str:
        facts = {
            "best trial": self.best.number,
            "settings": self.config_path,
            "report": self.report_path,
        }
        rows = (
            {"trial": each.number, "state": each.state, "MRR": each.validation_mrr, **each.settings}
            for each in self.trials
        )
        return html_facts(facts) + html_table(rows) + (self.run._repr_html_() if self.run else "")
