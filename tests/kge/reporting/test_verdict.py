from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

from kgeflow.evaluation.metrics import Baseline, EvaluationReport
from kgeflow.reporting.verdict import Estimate, judge, percent


def report(first, top_ten, mrr, popularity=0.1, queries=2000):
    baseline = Baseline(popularity, 50, popularity / 2, popularity, 2 * popularity, queries, {}, {})
    figures = (mrr, 10, first, first, top_ten, queries)
    return EvaluationReport(*figures, 1.0, "test", 0, 0, {}, {}, baseline=baseline)


@given(st.integers(1, 5000).flatmap(lambda n: st.tuples(st.integers(0, n), st.just(n))))
def test_an_interval_is_wilsons_with_a_trial_for_each_triple(counts):
    hits, triples = counts
    expected = binomtest(hits, triples).proportion_ci(method="wilson")
    assert Estimate.of(hits / triples, 2 * triples)[1:] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("metrics", "grade", "words"),
    [
        (report(0.7, 0.9, 0.8), "good", "first answer is usually right"),
        (report(0.3, 0.7, 0.45), "good", "usually in its top ten"),
        (report(0.2, 0.4, 0.25), "fair", "often misses"),
        (report(0.45, 0.99, 0.7, popularity=0.49), "fair", "often misses"),
        (report(0.05, 0.2, 0.11), "poor", "hardly better"),
        (report(0, 0.01, 0.005), "poor", "no better"),
        (report(0.8, 0.99, 0.85, popularity=0.86 / 2, queries=10), "unknown", "too few"),
        (None, "unknown", "not been tested"),
    ],
)
def test_the_words_follow_the_figures(metrics, grade, words):
    verdict = judge(metrics)
    assert (verdict.grade, words in verdict.headline) == (grade, True)


def test_flattering_figures_are_called_so():
    honest = report(0.7, 0.9, 0.8)
    assert not judge(honest, leaked_share=0.01).doubts
    assert "About 40" in judge(honest, leaked_share=0.4).text
    for flattered in (replace(honest, candidates=10), replace(honest, contaminated=True)):
        assert (judge(flattered).grade == "good", "usually" in judge(flattered).text) == (
            False,
            False,
        )
    assert "sample of the entities" in judge(replace(honest, candidates=10)).text
    assert "trained on some test" in judge(replace(honest, contaminated=True)).text


def test_nearly_all_is_not_rounded_to_all():
    expected = {0: "0", 1e-5: "<0.1", 0.004: "0.4", 0.5: "50", 0.996: "99.6", 1: "100"}
    assert {share: percent(share).split()[0] for share in expected} == expected
