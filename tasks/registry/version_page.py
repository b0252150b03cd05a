"""A version's description: what it is, how good it is, and why it is the champion or is not."""

from collections.abc import Iterator

from mlflow.entities import Run
from mlflow.entities.model_registry import ModelVersion

from kgeflow.evaluation.metrics import EvaluationReport
from kgeflow.models.folder import REPORT
from kgeflow.reporting.verdict import judge
from kgeflow.tasks.markdown import code, plain
from kgeflow.tasks.registry.addresses import download_page, run_page
from kgeflow.tasks.registry.decisions import Decision, promote_command, read_decision
from kgeflow.tasks.registry.differences import CHANGES_TAG
from kgeflow.tasks.registry.tracking import LEAKED_TAG, REFINED_TAG, REFIT_TAG, START_TAG, source_of
from kgeflow.tasks.registry.versions import OVERRIDE_TAG, ROLLBACK_TAG, SHORTFALL_TAG, uri_of

CHAMPION_LEAD = "The champion: the version in use."
STARTS = {
    "cold": "It was trained from scratch.",
    "warm": "Its training began from an earlier version's embeddings.",
    "imported": "Another program trained it, and it was imported.",
    "extended": "It is an earlier model with new entities added, and the old embeddings unchanged.",
}


def describe_version(
    version: ModelVersion,
    run: Run,
    evaluation: EvaluationReport | None,
    is_champion: bool,
    has_report: bool,
) -> Iterator[str]:
    """Yield paragraphs of Markdown. The first has no markup, as MLflow's lists show it raw."""
    lead, why = _standing(version, is_champion)
    verdict = judge(evaluation, float(run.data.tags.get(LEAKED_TAG, 0)))
    yield f"{lead} {verdict.headline}"
    if has_report:
        page = run_page(run.info.experiment_id, run.info.run_id, REPORT)
        yield (
            f"[Open the report]({page}) for its weak spots and sample predictions, or "
            f"[download it]({download_page(run.info.run_id, REPORT)}) to send it on."
        )
    yield f"**What it is.** {' '.join(_describe_making(run))}"
    if evaluation:
        yield f"**How good it is.** {' '.join([verdict.figures, *verdict.doubts])}"
    if changes := version.tags.get(CHANGES_TAG):
        yield f"**What changed in the data.** {_describe_changes(changes, run)}"
    yield f"**Why it is {'' if is_champion else 'not '}the champion.** {plain(' '.join(why))}"


def _describe_making(run: Run) -> Iterator[str]:
    params, tags = run.data.params, run.data.tags
    graph = f" of the graph in {code(source)}" if (source := source_of(run)) else ""
    kind = plain(params.get("model.name", "The"))
    yield f"{kind} embeddings{graph}, with {params.get('model.dim')} floats per entity."
    if start := STARTS.get(tags.get(START_TAG, "")):
        yield start
    if REFINED_TAG in tags:
        yield "A second stage gives its answers probabilities and reasons."
    if REFIT_TAG in tags:
        yield "After its test, it learned the held-out triples too."


def _describe_changes(summary: str, run: Run) -> str:
    metrics = run.data.metrics
    if metrics.get("triples_kept") or metrics.get("triples_removed"):
        return f"Against the champion at the time: {plain(summary)}."
    return "Nothing came before it, so the whole graph is new."


def _standing(version: ModelVersion, is_champion: bool) -> tuple[str, list[str]]:
    """A few words for where the version stands, and sentences that say why, the latest first."""
    decision = read_decision(version)
    has_passed = decision is not None and decision.promoted
    story = [_describe_decision(decision)]
    if override := version.tags.get(OVERRIDE_TAG):
        story = [f"It was {override}.", f"Before that: {story[0]}"]
    if is_champion:
        if not (has_passed or override):
            story.insert(0, "It was made the champion without the gate.")
        return CHAMPION_LEAD, story

    if rollback := version.tags.get(ROLLBACK_TAG):
        return "An earlier champion.", [f"It was rolled back {rollback}.", *story]
    if has_passed or SHORTFALL_TAG in version.tags:
        return "An earlier champion.", ["Another version has taken its place.", *story]
    if (promote := promote_command(uri_of(version))) not in story[0]:
        story.append(f"{promote} would make it the champion.")
    return "Held back by the gate." if decision else "Not the champion.", story


def _describe_decision(decision: Decision | None) -> str:
    gate = "The gate, which checks each new version,"
    if decision is None:
        return f"{gate} has not judged it."
    beside = f" beside version {decision.champion}" if decision.champion else ""
    return f"{gate} {'passed' if decision.promoted else 'held'} it{beside}. {decision.reason}"
