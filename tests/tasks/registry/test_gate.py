import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kgeflow import InputError
from kgeflow.evaluation.compare import Comparison, ModelPair
from kgeflow.settings.schema import GateSettings
from kgeflow.tasks.registry import champions
from kgeflow.tasks.registry.client import mlflow_client
from kgeflow.tasks.registry.decisions import check_forgetting, check_predictable, decide
from kgeflow.tasks.registry.gate import run_gate
from kgeflow.tasks.registry.publishing import publish
from kgeflow.tasks.registry.versions import get_champion
from kgeflow.tasks.store.leases import take_lease

from support import TINY, train_in_process


@pytest.fixture(scope="module")
def models(demo, tmp_path_factory):
    """Three models, the worst first."""
    folder = tmp_path_factory.mktemp("models")
    settings = [TINY | {"train.steps": steps} for steps in (1, 80, 800)]
    return [train_in_process(demo, folder / str(i), each).path for i, each in enumerate(settings)]


@pytest.fixture
def versions(demo, models):
    """The models as versions 1 to 3 of a name that has no champion yet."""
    return [publish("graph", model, model.name, demo) for model in models]


@pytest.fixture
def judge(demo):
    """Runs the gate. It returns the decision on record, and whether the alias has just moved."""

    def judge(version, **settings):
        with take_lease() as lease:
            result = run_gate(version, demo, GateSettings(**settings), "cpu", lease)
        assert result.champion == champion(version.name)
        return result.decision, result.promoted

    return judge


def champion(name):
    with mlflow_client() as client:
        return int(get_champion(client, name).version)


@given(st.lists(st.floats(-0.01, 0.004), max_size=40))
def test_losses_never_add_up_to_more_than_the_tolerance(changes):
    mrr = best = 0.5
    shortfall = 0.0
    for change in changes:
        decision = decide(Comparison(1000, 1, mrr + change, mrr), shortfall, GateSettings())
        assert decision.promoted or mrr + change < best - 0.005 + 1e-9
        if decision.promoted:
            mrr += change
            best = max(best, mrr)
            shortfall = decision.shortfall
        assert mrr > best - 0.005 - 1e-9


@pytest.mark.parametrize(("loss", "passes"), [(0.04, True), (0.05, False)])
def test_a_verdict_from_few_triples_says_so_and_allows_for_chance(loss, passes):
    few, many = (
        decide(Comparison(triples, 9, 0.5 - loss, 0.5, 0.02), 0.001, GateSettings(), True)
        for triples in (155, 300)
    )
    assert (few.promoted, few.shortfall, many.promoted, many.warning) == (
        passes,
        0.001,
        False,
        None,
    )
    assert "too few triples" in few.warning in few.reason
    assert not decide(Comparison(3, 9, 0.5 - loss, 0.5, 0.4), 0, GateSettings(), False).promoted


@pytest.mark.parametrize(
    ("mrr", "removed", "passes"),
    [(0.38, 0, True), (0.37, 0, False), (0.3, 0.5, True), (0.1, 1, False)],
)
def test_a_challenger_may_forget_only_as_much_as_has_left_the_graph(mrr, removed, passes):
    passed = decide(Comparison(1000, 9, 0.5, 0.4), 0, GateSettings())
    earlier = Comparison(1000, 9, mrr, 0.4, standard_error=0.01)
    assert check_forgetting(passed, earlier, removed, GateSettings()).promoted == passes


@pytest.mark.parametrize(
    ("triples", "mrrs", "usual", "passes"),
    [
        (100, (0.2, 0.1), 0.5, False),
        (100, (0.3, 0.1), 0.5, True),
        (99, (0.2, 0.1), 0.5, True),
        (100, (0.02, 0.02), 0.1, True),
    ],
)
def test_new_triples_that_neither_model_predicts_are_suspect(triples, mrrs, usual, passes):
    now = Comparison(triples, 9, *mrrs)
    assert check_predictable(decide(now, 0, GateSettings()), now, usual).promoted == passes


def test_a_held_version_is_judged_again_against_another_champion(versions, judge):
    worst, middling, best = versions
    judge(best)
    assert not judge(middling)[1]
    champions.promote(worst.uri)
    decision, has_moved = judge(middling)
    assert (decision.champion, has_moved) == (1, True)


def test_a_decision_from_before_a_setting_existed_stands(versions, judge):
    worst, middling, _ = versions
    judge(middling)
    judge(worst)
    with mlflow_client() as client:
        stored = json.loads(client.get_model_version(worst.name, "1").tags["gate"])
        del stored["settings"]["max_removed"]
        client.set_model_version_tag(
            worst.name, "1", "gate", json.dumps(stored | {"reason": "old"})
        )
    assert judge(worst)[0].reason == "old"
    assert judge(worst, max_removed=0.5)[0].reason != "old"


def test_decisions_are_recorded_and_can_be_overridden(versions, judge):
    worst, middling, best = versions
    name = worst.name
    assert judge(middling)[1]
    lost, has_moved = judge(worst)
    assert (lost.promoted, has_moved, lost.champion, lost.triples) == (False, False, 2, 400)
    assert judge(worst) == (lost, False)
    with mlflow_client() as client:
        metrics = client.get_run(worst.run_id).data.metrics
        tags = client.get_model_version(name, "1").tags
    assert metrics["gate_champion_mrr"] == lost.champion_mrr
    assert tags["gate_outcome"] == "refused"
    assert json.loads(tags["gate"])["champion_mrr"] == lost.champion_mrr

    assert "below gate.floor" in judge(best, floor=1)[0].reason
    assert (judge(best)[1], champion(name)) == (True, 3)
    assert champions.rollback(name).version == champion(name) == 2
    assert (judge(best)[1], champion(name)) == (False, 2)
    with pytest.raises(InputError, match="no earlier champion"):
        champions.rollback(name)

    assert champions.promote(best.uri).previous_version == 2
    assert judge(worst, enabled=False)[1]
    champions.promote(best.uri)
    assert [champions.rollback(name).version for _ in range(3)] == [1, 3, 2]


def test_a_champions_shortfall_counts_against_its_challenger(versions, judge):
    worst, middling, best = versions
    judge(best)
    lenient, _ = judge(middling, tolerance=1)
    refused, _ = judge(worst)
    assert refused.shortfall == pytest.approx(lenient.champion_mrr - refused.challenger_mrr)


def test_of_two_that_beat_the_champion_together_the_better_stays(versions, judge, monkeypatch):
    worst, middling, best = versions
    judge(worst)
    overtaking = [best]

    compare = ModelPair.compare_on

    def compare_and_be_overtaken(pair, split):
        comparison = compare(pair, split)
        while overtaking:
            judge(overtaking.pop())
        return comparison

    monkeypatch.setattr(ModelPair, "compare_on", compare_and_be_overtaken)
    decision, has_moved = judge(middling)
    assert (has_moved, decision.champion, champion(best.name)) == (False, 3, 3)
