"""The gate's rules, which turn figures into a decision and its reason.

Each promotion may lose a little MRR. A champion's shortfall is how far it has fallen below the
best of those before it. `gate.tolerance` limits that, so small losses cannot add up.
"""

import json
import shlex
from collections.abc import Callable
from dataclasses import dataclass, replace

from mlflow.entities.model_registry import ModelVersion

from kgeflow.data.removals import ExcessRemoval
from kgeflow.evaluation.compare import Comparison
from kgeflow.io.folders import Json
from kgeflow.settings.schema import GateSettings

DECISION_TAG = "gate"

ENOUGH_TRIPLES = 300  # with fewer, chance moves an MRR by several times the default tolerance
STANDARD_ERRORS = 2  # a difference within so many may be chance
# Chance excuses any loss of the usual retraining, but only so much of any other challenger.
MAX_CHANCE_IF_NEW = 0.02
MIN_TRIPLES_FOR_USUAL = 100
MIN_FALL = 0.1  # from the usual MRR, since a low one can halve by chance
# A model rightly forgets some of what has left the graph. If all of it has, it may lose this share
# of its MRR on the champion's triples, and if less has, less in proportion.
MAX_FORGETTING = 0.5


@dataclass(frozen=True)
class Decision:
    """What the gate decided for a version, and why. The figures are None if nothing was ranked.

    The fields are stored under their names in the version's tag, so those names must stay.
    """

    promoted: bool  # Whether the version passed, and so became the champion.
    reason: str  # Why, in words.
    champion: int | None = None  # The number of the champion that it was compared with.
    challenger_mrr: float | None = None  # The version's MRR on the validation triples.
    champion_mrr: float | None = None  # The champion's MRR on the same triples.
    triples: int | None = None  # How many were ranked: those that neither model trained on.
    entities: int | None = None  # How many candidates there were: those that both models know.
    shortfall: float | None = None  # How far its MRR is below the best champion's so far.
    settings: Json | None = None  # The `gate` settings under which it was decided.
    earlier_challenger_mrr: float | None = None  # Its MRR on the champion's held-out triples.
    earlier_champion_mrr: float | None = None  # The champion's MRR on the same triples.
    earlier_triples: int | None = None  # How many of those were ranked.
    baseline_mrr: float | None = None  # For a first version, the MRR of guessing by popularity.
    usual_mrr: float | None = None  # The embeddings' latest MRR from 100 triples or more.
    warning: str | None = None  # A reason to doubt the decision, which `reason` has too.
    standard_error: float | None = None  # Of the difference between the two validation MRRs.


def read_decision(version: ModelVersion) -> Decision | None:
    text = version.tags.get(DECISION_TAG)
    return None if text is None else Decision(**json.loads(text))


@dataclass(frozen=True)
class Findings:
    """What one way of ranking has found: a decision by validation, and a check of the data."""

    decision: Decision
    check: Callable[[Decision], Decision] = lambda decision: decision

    @property
    def checked(self) -> Decision:
        return self.check(self.decision)


def decide_first(baseline: Comparison | None) -> Decision:
    """Promote a name's first version, with a warning if it does not clearly beat popularity."""
    decision = Decision(True, "There was no champion before it.")
    if baseline is None:
        return decision
    decision = replace(decision, baseline_mrr=baseline.champion_mrr, usual_mrr=_usual(baseline))
    if -baseline.loss > STANDARD_ERRORS * baseline.standard_error:
        return decision
    return _with_warning(
        decision,
        f"It is no better than guessing by popularity: its MRR on {baseline.triples:,} validation "
        f"triples is {baseline.challenger_mrr:.4f}, and that of each relation's commonest answers "
        f"is {baseline.champion_mrr:.4f}. Check the source and the settings before you rely on it.",
    )


def hold_for_removal(removal: ExcessRemoval, uri: str) -> Decision:
    advice = f"Check the export. If the change was meant, {promote_command(uri)} accepts it."
    if removal.cause == "relabelled":
        advice += " If this is another graph, give it another --name."
    if removal.cause != "reversed":
        advice += (
            " If every run changes this much, as a sliding window does, set "
            f"gate.max_removed={removal.passing_limit:g}."
        )
    return Decision(False, f"{removal.reason} {advice}")


def decide_without_ranking(cause: str, continues_a_refit: bool, shortfall: float) -> Decision:
    """Decide for a challenger that has no validation triple to be compared on.

    A refit champion has learned all its triples, so that is usual on a quiet night. The routine
    retraining of such a champion then passes on its data alone.
    """
    problem = (
        f"No validation triple is known to be new to both, so they cannot be compared: {cause}."
    )
    if not continues_a_refit:
        return Decision(False, f"{problem} gate.enabled=false would promote every version.")
    reason = "It goes on from the champion with the same settings, and its data passed the check."
    return _with_warning(Decision(True, reason, shortfall=shortfall), problem)


def decide(
    now: Comparison, champion_shortfall: float, settings: GateSettings, is_routine: bool = False
) -> Decision:
    """Apply the floor and the tolerance to the two models' validation MRRs.

    A challenger `is_routine` if it started warm from the champion, with the same settings.
    """
    has_too_few = now.triples < ENOUGH_TRIPLES
    chance = STANDARD_ERRORS * now.standard_error
    if has_too_few:  # such a loss is mostly chance, and must not add up
        shortfall = champion_shortfall
        excused = chance if is_routine else min(chance, MAX_CHANCE_IF_NEW)
        is_worse = now.loss > settings.tolerance + excused
        loss = f"{now.loss:.4f} below the champion"
    else:
        shortfall = max(0.0, champion_shortfall + now.loss)
        is_worse = shortfall > settings.tolerance and now.loss > 0
        loss = f"{shortfall:.4f} below the best champion so far"

    objection = ""
    if now.challenger_mrr < settings.floor:
        objection = f" That is below gate.floor, {settings.floor:g}."
    elif is_worse:
        objection = f" That is {loss}, and gate.tolerance is {settings.tolerance:g}."
    decision = Decision(
        promoted=not objection,
        reason=f"Its MRR on {now.triples:,} validation triples is {_mrrs(now)}.{objection}",
        challenger_mrr=now.challenger_mrr,
        champion_mrr=now.champion_mrr,
        triples=now.triples,
        entities=now.entities,
        shortfall=shortfall,
        usual_mrr=_usual(now),
        standard_error=now.standard_error,
    )
    if has_too_few:
        warning = f"That is too few triples for a close call: a gap of {chance:.3f} may be chance."
        return _with_warning(decision, warning)
    return decision


def weigh_second_stages(
    with_stages: Findings, plain: Findings, settings: GateSettings, has_same_settings: bool
) -> Decision:
    """Judge a pair of models of which at least one has a second stage.

    Trees that are fitted anew each night differ by chance, and only a quarter of the validation
    triples may judge them. So where the challenger is not clearly ahead or behind with the second
    stages, the embeddings decide, on all the triples.

    Rules can also make up for embeddings that wrong triples have spoiled. So with the same settings
    as the champion's, the embeddings must pass their check of the data in any case.
    """
    staged = with_stages.decision
    challenger, champion = staged.challenger_mrr, staged.champion_mrr
    if challenger is None or champion is None:
        return plain.checked
    chance = STANDARD_ERRORS * (staged.standard_error or 0)
    is_clear = challenger - champion > chance or champion - challenger > settings.tolerance + chance
    if is_clear or challenger < settings.floor:
        decision = replace(with_stages.checked, usual_mrr=plain.decision.usual_mrr)
        if has_same_settings and decision.promoted:
            reason = f"{decision.reason} The embeddings alone fail a check."
            doubted = plain.check(replace(decision, reason=reason))
            return decision if doubted.promoted else doubted
        return decision
    reason = (
        f"With any second stage, its MRR on {staged.triples:,} validation triples is "
        f"{challenger:.4f}, and the champion's {champion:.4f}. That is too close to tell, so the "
        f"embeddings decide. {plain.checked.reason}"
    )
    return replace(
        plain.checked,
        reason=reason,
        challenger_mrr=challenger,
        champion_mrr=champion,
        triples=staged.triples,
    )


def check_forgetting(
    decision: Decision, earlier: Comparison, removed_share: float, settings: GateSettings
) -> Decision:
    """Hold a challenger that does clearly worse on the champion's own held-out triples."""
    allowed = settings.tolerance + STANDARD_ERRORS * earlier.standard_error
    allowed += MAX_FORGETTING * removed_share * earlier.champion_mrr
    reason = f"{decision.reason} On {earlier.triples:,} of the champion's held-out triples it has "
    reason += f"{_mrrs(earlier)}."
    has_forgotten = earlier.loss > allowed
    if has_forgotten:
        reason += (
            f" So it cannot do what the champion could: it may lose at most {allowed:.4f} there."
        )
    return replace(
        decision,
        promoted=decision.promoted and not has_forgotten,
        reason=reason,
        earlier_challenger_mrr=earlier.challenger_mrr,
        earlier_champion_mrr=earlier.champion_mrr,
        earlier_triples=earlier.triples,
    )


def check_predictable(decision: Decision, now: Comparison, usual_mrr: float) -> Decision:
    """Hold a challenger whose new triples neither model can predict, as after a bad join.

    This stands in for `check_forgetting` where a refit has left the champion no held-out triples.
    """
    best = max(now.challenger_mrr, now.champion_mrr)
    if now.triples < MIN_TRIPLES_FOR_USUAL or best >= min(usual_mrr / 2, usual_mrr - MIN_FALL):
        return decision
    objection = f"Both are below half the usual {usual_mrr:.4f}, so the new triples may be wrong."
    return replace(decision, promoted=False, reason=f"{decision.reason} {objection}")


def promote_command(uri: str) -> str:
    return f"`kgeflow promote {shlex.quote(uri)}`"


def _usual(comparison: Comparison) -> float | None:
    return comparison.challenger_mrr if comparison.triples >= MIN_TRIPLES_FOR_USUAL else None


def _mrrs(comparison: Comparison) -> str:
    return f"{comparison.challenger_mrr:.4f}, and the champion's {comparison.champion_mrr:.4f}"


def _with_warning(decision: Decision, warning: str) -> Decision:
    return replace(decision, reason=f"{decision.reason} {warning}", warning=warning)
