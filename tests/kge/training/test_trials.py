import json
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

import kgeflow
from kgeflow.settings import derived
from kgeflow.training import trials
from kgeflow.training.trials import climb, peak

QUICK = {"negatives.count": 16, "train.batch_size": 2000}


@given(st.floats(-3, 2))
def test_the_climb_finds_a_peak_on_either_side(log_best):
    mrrs = climb(lambda weight: 1 - 0.1 * (math.log(weight) - log_best) ** 2, 1, budget=7)
    assert abs(math.log(peak(mrrs)) - log_best) < 0.6


def test_the_climb_stops_at_a_peak_a_plateau_or_its_budget():
    assert peak(climb(lambda weight: -abs(math.log(weight)), 1, budget=9)) == pytest.approx(1, 0.01)
    assert len(climb(lambda weight: -abs(math.log(weight)), 1, budget=9)) == 3
    assert len(climb(lambda _: 0.5, 1, budget=9)) == 2
    assert list(climb(lambda weight: weight, 1, budget=4)) == [0.333, 1, 3, 9]


@pytest.fixture
def brief_trials(monkeypatch):
    monkeypatch.setattr(derived, "SHORTEST_TRIAL", 0)


def records(model):
    found = json.loads((model / "history.json").read_text())["trials"]
    return [(trial["settings"], trial["validation_mrr"]) for trial in found]


def test_trials_rescue_a_run_from_a_bad_first_guess(demo, tmp_path, monkeypatch, brief_trials):
    monkeypatch.setitem(derived.WEIGHT_BESIDE_N3S, "n3", 40)
    settings = QUICK | {"model.dim": 32, "train.epochs": 30}
    blind = kgeflow.train(demo, tmp_path / "blind", settings)
    tried = kgeflow.train(demo, tmp_path / "tried", settings | {"train.trials": 4})
    assert tried.validation_mrr > blind.validation_mrr + 0.2
    assert (records(blind.path), len(records(tried.path))) == ([], 4)
    assert tried.steps == blind.steps
    assert kgeflow.train(demo, tried.path, settings | {"train.trials": 4}) == tried


@pytest.mark.parametrize(("gain_asked", "dim"), [(0, 512), (9, 256)])
def test_a_wider_model_is_taken_if_it_pays(demo, tmp_path, monkeypatch, gain_asked, dim):
    monkeypatch.setattr(trials, "WORTH_WIDENING", gain_asked)
    settings = QUICK | {"regularizer.weight": 0.01, "train.steps": 10, "train.trials": 5}
    model = kgeflow.train(demo, tmp_path / "model", settings).path
    manifest = json.loads((model / "model.json").read_text())
    assert (manifest["model"]["dim"], manifest["regularizer"]["weight"]) == (dim, 0.01)
    assert [tried.get("model.dim") for tried, _ in records(model)] == [None, 512]
