"""A version's description: what it is, how good it is, and why it is the champion or is not."""

from collections.abc import Iterator

from mlflow.entities import Run
from mlflow.entities.model_registry import ModelVersion

from kgeflow.evaluation.metrics import EvaluationReport
from kgeflow.models.folder import REPORT
from kgeflow.reporting.verdict import judge
from kgeflow.tasks.markdown import code, plain
from kgeflow.tasks.registry.addresses import run_page
from kgeflow.tasks.registry.decisions import Decision, promote_command, read_decision
from kgeflow.tasks.registry.differences import CHANGES_TAG
from kgeflow.tasks.registry.tracking import REFINED_TAG, REFIT_TAG, START_TAG, source_of
from kgeflow.tasks.registry.versions import OVERRIDE_TAG, SHORTFALL_TAG, uri_of

CHAMPION_LEAD = "The champion: the version in use."
STARTS = {
    "cold": "It was trained from scratch.",
    "warm": "Its training began from an earlier version's embeddings.",
    "imported": "Another program trained it, and it was imported.",
    "extended": "It is an earlier model, with new entities added.",
}


def describe_version(
    version: ModelVersion,
    run: Run,
    evaluation: EvaluationReport | None,
    is_champion: bool,
    has_report: bool,
) -> Iterator[str]:
    """Yield paragraphs of Markdown. The first has no markup, as MLflow's lists show it raw."""
    decision = read_decision(version)
    lead, why = _standing(version, decision, is_champion)
    verdict = judge(evaluation)
    yield f"{lead} {verdict.headline}"
    if has_report:
        report = run_page(run.info.experiment_id, run.info.run_id, REPORT)
        yield f"[Open the report]({report}), for its weak spots and sample predictions."
    yield f"**What it is.** {' '.join(_describe_making(run))}"
    if evaluation:
        yield f"**How good it is.** {' '.join([verdict.figures, *verdict.doubts])}"
    if changes := version.tags.get(CHANGES_TAG):
        yield f"**What changed in the data.** {_describe_changes(changes, run)}"
    yield f"**Why it is {'' if is_champion else 'not '}the champion.** {plain(why)}"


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
    return f"It is the first: all {metrics.get('triples_added', 0):,.0f} triples are new."


def _standing(
    version: ModelVersion, decision: Decision | None, is_champion: bool
) -> tuple[str, str]:
    """A few words for where the version stands, and the sentences that say why."""
    has_passed = decision is not None and decision.promoted
    story = [_describe_decision(decision)]
    if override := version.tags.get(OVERRIDE_TAG):
        story.append(f"It was {override}.")
    if is_champion:
        story += ["It was made the champion without the gate."] * (not has_passed and not override)
        return CHAMPION_LEAD, " ".join(story)

    promote = promote_command(uri_of(version))
    if has_passed or SHORTFALL_TAG in version.tags:
        replaced = "Another version has taken its place."
        return "An earlier champion.", " ".join([replaced, *story, f"{promote} brings it back."])
    if promote not in story[0]:
        story.append(f"{promote} makes it the champion.")
    return "Held back by the gate." if decision else "Not the champion.", " ".join(story)


def _describe_decision(decision: Decision | None) -> str:
    gate = "The gate, which checks each new version,"
    if decision is None:
        return f"{gate} has not judged it."
    beside = f" beside version {decision.champion}" if decision.champion else ""
    return f"{gate} {'passed' if decision.promoted else 'held'} it{beside}. {decision.reason}"
