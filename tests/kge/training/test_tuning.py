import json
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import kgeflow
from kgeflow.data.dataset import Dataset
from kgeflow.settings import derived
from kgeflow.training import tuning
from kgeflow.training.planning.plan import plan_training
from kgeflow.training.planning.warm_start import WEIGHT
from kgeflow.training.tuning import hill_climb, interpolate_peak

from support import train_in_process, write_source

QUICK = {"negatives.count": 16, "train.batch_size": 2000}


@given(st.floats(-3, 2))
def test_the_climb_finds_a_peak_on_either_side(log_best):
    mrrs = hill_climb(lambda weight: 1 - 0.1 * (math.log(weight) - log_best) ** 2, 1, 99, budget=7)
    assert abs(math.log(interpolate_peak(mrrs)) - log_best) < 0.6


def test_the_climb_stops_at_a_peak_a_plateau_or_its_budget():
    at_peak = hill_climb(lambda weight: -abs(math.log(weight)), 1, 99, budget=9)
    assert (len(at_peak), interpolate_peak(at_peak)) == (3, pytest.approx(1, 0.01))
    plateau = hill_climb(lambda _: 0.5, 9, 99, budget=9)
    assert (list(plateau), interpolate_peak(plateau)) == ([3, 9], pytest.approx(27**0.5))
    assert list(hill_climb(lambda weight: weight, 1, 99, budget=4)) == [0.333, 1, 3, 9]
    assert list(hill_climb(lambda weight: weight, 1, heaviest=8, budget=9)) == [0.333, 1, 3]


@pytest.fixture(scope="module")
def sparse(tmp_path_factory):
    """The default plan of a graph that gets stratified negatives and the heaviest weight."""
    folder = tmp_path_factory.mktemp("sparse")
    ids = np.random.default_rng(0).integers(30_000, size=(60_000, 2))
    triples = [(f"e{head}", "r", f"e{tail}") for head, tail in ids]
    source = write_source(folder / "source", triples[200:], valid=triples[:200])
    return plan_training(Dataset.open(kgeflow.ingest(source, folder / "dataset").path), {})


def test_a_first_guess_that_wins_costs_two_trials_and_is_kept(sparse):
    trials = []
    tuned = tuning.tune(sparse, trials, lambda trial: trial.settings.regularizer.weight)
    assert [trial["settings"] for trial in trials] == [{WEIGHT: 0.1}, {WEIGHT: 0.0333}]
    assert tuned.settings == sparse.settings


@pytest.mark.parametrize(("overrides", "chunk"), [({}, 250), ({"negatives.chunk": 50}, 50)])
def test_a_model_that_underfits_trades_negatives_for_width_and_epochs(sparse, overrides, chunk):
    def run_trial(trial):
        settings = trial.settings
        assert settings.negatives.is_stratified
        return settings.model.dim / 1000 - abs(math.log(settings.regularizer.weight / 0.0333)) / 99

    tuned = tuning.tune(plan_training(sparse.dataset, overrides), [], run_trial).settings
    first = sparse.settings
    assert (tuned.model.dim, tuned.train.epochs) == (512, round(2.2 * first.train.epochs))
    assert tuned.regularizer.weight == pytest.approx(0.65 * 0.0333, rel=0.01)
    halved = {"count": first.negatives.count // 2, "chunk": chunk}
    assert tuned.negatives == first.negatives.model_copy(update=halved)


@pytest.fixture
def brief_trials(monkeypatch):
    monkeypatch.setattr("kgeflow.settings.trials.MIN_TRIAL_TRIPLES", 0)


def records(model):
    found = json.loads((model / "history.json").read_text())["trials"]
    return [(trial["settings"], trial["validation_mrr"]) for trial in found]


@pytest.mark.slow
def test_trials_rescue_a_run_from_a_bad_first_guess(demo, tmp_path, monkeypatch, brief_trials):
    monkeypatch.setitem(derived.REGULARIZER_WEIGHT_FACTORS, "n3", 40)
    settings = QUICK | {"model.dim": 32, "train.epochs": 30}
    blind = train_in_process(demo, tmp_path / "blind", settings)
    tried = train_in_process(demo, tmp_path / "tried", settings | {"train.trials": 4})
    assert tried.validation_mrr > blind.validation_mrr + 0.2
    assert (records(blind.path), len(records(tried.path))) == ([], 4)
    assert tried.steps == blind.steps
    assert train_in_process(demo, tried.path, settings | {"train.trials": 4}) == tried


@pytest.mark.parametrize(("wider_mrr", "dim", "epochs"), [(0.51, 256, 80), (0.52, 512, 100)])
def test_a_wider_model_must_gain_three_percent_and_then_trains_longer(demo, wider_mrr, dim, epochs):
    def run_trial(trial):
        return {256: 0.5, 512: wider_mrr}[trial.settings.model.dim]

    plan = plan_training(Dataset.open(demo), {"regularizer.weight": 0.01, "train.trials": 5})
    tuned = tuning.tune(plan, [], run_trial)
    assert (tuned.settings.model.dim, tuned.settings.train.epochs) == (dim, epochs)
    assert tuned.fingerprint == plan.fingerprint
    settled = tuning.settled_settings(plan)
    assert settled.items() <= tuned.settings.flat().items()
    assert ("regularizer.weight" in settled, "model.dim" in settled) == (True, False)


@pytest.mark.parametrize(("gain_asked", "dim"), [(0, 512), (9, 256)])
def test_the_model_has_the_width_that_the_trials_chose(
    demo, tmp_path, monkeypatch, gain_asked, dim
):
    monkeypatch.setattr(tuning, "MIN_GAIN_TO_WIDEN", gain_asked)
    settings = QUICK | {"regularizer.weight": 0.01, "train.steps": 10, "train.trials": 5}
    model = train_in_process(demo, tmp_path / "model", settings).path
    manifest = json.loads((model / "model.json").read_text())
    assert (manifest["model"]["dim"], manifest["regularizer"]["weight"]) == (dim, 0.01)
    assert [tried.get("model.dim") for tried, _ in records(model)] == [None, 512]
