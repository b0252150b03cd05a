"""What a model's test metrics come to, in words that someone outside the field can act on."""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

from kgeflow.evaluation.metrics import EvaluationReport, Metrics

Z_SCORE = 1.96  # for intervals that hold the true figure 95 times in 100
ENOUGH_TRIPLES = 100  # with fewer, a lead that chance could explain may still be real
USUALLY = 0.5
NOTABLE_LEAK = 0.05

Grade = Literal["good", "fair", "poor", "unknown"]

DOUBTS = {  # by the words of `EvaluationReport.caveats`
    "unfiltered": "Other true answers counted against the model, which lowers these figures.",
    "sampled": "Each answer competed with a sample of the entities only, which flatters it.",
    "listed": "Each answer competed with a given list of entities only, which flatters it.",
    "typed": "Each answer competed only with the entities of a fitting type.",
    "partial": "Only a sample of the test triples was asked.",
    "contaminated": "The model may have been trained on some test triples, which flatters it.",
}


class Estimate(NamedTuple):
    """A share from 0 to 1, and the interval in which it would lie with endless test triples."""

    value: float
    low: float
    high: float

    @classmethod
    def of(cls, value: float, queries: int) -> "Estimate":
        """Wilson's score interval (1927), on the safe side in two ways.

        A triple's two queries count as one trial, since they tend to go well or badly together.
        And a reciprocal rank is taken to vary as much as a hit or a miss with its mean would.
        """
        weight = Z_SCORE**2 / math.ceil(queries / 2)
        centre = (value + weight / 2) / (1 + weight)
        margin = math.sqrt(weight * value * (1 - value) + weight**2 / 4) / (1 + weight)
        return cls(value, max(0.0, centre - margin), min(1.0, centre + margin))

    @property
    def margin(self) -> float:
        return max(self.high - self.value, self.value - self.low)


class Estimates(NamedTuple):
    """The three figures by which a way of ranking is judged."""

    first: Estimate
    top_ten: Estimate
    mrr: Estimate

    @classmethod
    def of(cls, metrics: Metrics) -> "Estimates":
        shares = (metrics.hits_at_1, metrics.hits_at_10, metrics.mrr)
        return cls(*(Estimate.of(share, metrics.queries) for share in shares))


@dataclass(frozen=True)
class Verdict:
    """Whether a model can be used, the figures behind that, and any reasons to doubt them."""

    grade: Grade
    headline: str
    figures: str
    doubts: list[str]

    @property
    def text(self) -> str:
        return " ".join(filter(None, [self.headline, self.figures, *self.doubts]))


def judge(report: EvaluationReport | None, leaked_share: float = 0.0) -> Verdict:
    """`leaked_share` is that of the held-out triples which the training triples give away."""
    if report is None:
        headline = "This model has not been tested, so there is no measure of how good it is."
        return Verdict("unknown", headline, "", [])
    doubts = [DOUBTS[caveat] for caveat in report.caveats]
    if leaked_share >= NOTABLE_LEAK:
        doubts.append(
            f"About {percent(leaked_share)} of the test triples are easy, since the model learned "
            "them, or their reverse. Expect less on other links."
        )
    if report.queries < 2 * ENOUGH_TRIPLES:
        doubts.append("With so few test questions, these figures are rough.")
    if report.relations:
        doubts.append("These figures are for the target relations only.")
    return Verdict(*_grade(report), _describe_figures(report), doubts)


def percent(share: float) -> str:
    """Format a share. One that is nearly none or nearly all is not rounded to that."""
    text = f"{100 * share:.0f}"
    if 0 < min(share, 1 - share) < 0.01:
        text = f"{100 * share:.1f}"
        text = {"0.0": "<0.1", "100.0": ">99.9"}.get(text, text)
    return f"{text}\N{NO-BREAK SPACE}%"


def _grade(report: EvaluationReport) -> tuple[Grade, str]:
    own = Estimates.of(report)
    baseline = Estimates.of(report.baseline) if report.baseline else None
    if baseline and own.mrr.low <= baseline.mrr.high:
        is_ahead = own.mrr.value > baseline.mrr.value
        return _grade_without_clear_lead(is_ahead, report.queries >= 2 * ENOUGH_TRIPLES)
    if report.contaminated:
        return "unknown", "The test of this model may be unfair, so its figures prove little."

    lead = "clearly beats" if baseline else "was not compared with"
    beats = f"This model {lead} guessing by popularity."
    if report.candidates or report.listed_candidates:
        return "fair", f"{beats} Its test was an easy one, with few wrong answers to choose from."
    if own.first.low >= USUALLY:
        return "good", f"{beats} Its first answer is usually right."
    is_top_ten_easy = baseline and own.top_ten.low <= baseline.top_ten.high  # as with 14 entities
    if own.top_ten.low >= USUALLY and not is_top_ten_easy:
        return "good", f"{beats} The right answer is usually in its top ten."
    return "fair", f"{beats} It often misses, so use its answers as leads to check."


def _grade_without_clear_lead(is_ahead: bool, has_enough: bool) -> tuple[Grade, str]:
    if not is_ahead:
        return "poor", "Don't rely on this model: it is no better than guessing by popularity."
    if has_enough:
        return "poor", "Don't rely on this model: it is hardly better than guessing by popularity."
    return "unknown", "There are too few test triples to tell whether this model can be relied on."


def _describe_figures(report: EvaluationReport) -> str:
    own, baseline = Estimates.of(report), report.baseline
    points = math.ceil(100 * max(own.first.margin, own.top_ten.margin))
    sentences = [
        f"It was asked {report.queries:,} test questions: true triples with one end hidden. The "
        f"right answer came first in {percent(report.hits_at_1)} of them, and in the top ten in "
        f"{percent(report.hits_at_10)}, give or take {points} point{'s' * (points > 1)}."
    ]
    beside = ""
    if baseline:
        sentences.append(
            "Guessing by popularity, which offers each relation's commonest answers, gets "
            f"{percent(baseline.hits_at_1)} and {percent(baseline.hits_at_10)}."
        )
        beside = f", beside that baseline's {baseline.mrr:.3f}"
    sentences.append(
        f"The model's MRR, a mark from 0 to 1 for how high the right answer ranks, is "
        f"{report.mrr:.3f} ± {own.mrr.margin:.3f}{beside}."
    )
    return " ".join(sentences)
