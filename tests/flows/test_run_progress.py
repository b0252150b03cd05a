from types import SimpleNamespace

import pytest

from kgeflow.flows.run_page.progress import PUBLISHING, READING, TRAINING, RunProgress, Stage
from kgeflow.runtime.progress import Progress, watch_progress

STAGES = [READING, TRAINING, Stage("refining", 25), PUBLISHING]


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    for module in ("runtime.progress", "flows.run_page.progress"):
        monkeypatch.setattr(f"kgeflow.{module}.time", clock)
    return clock


@pytest.mark.parametrize(
    ("usual", "in_training", "at_the_end"),
    [
        ({}, "20 %, about 90 s of training left", "90 %, publishing"),
        ({"refining": 140, "publishing": 10}, "20 %, about 4 minutes left", "94 %, about 6 s left"),
    ],
)
def test_the_estimate_covers_the_trials_and_the_later_stages(clock, usual, in_training, at_the_end):
    run = RunProgress(STAGES, usual)
    assert run.estimate().brief == "0 %, reading"
    run.start(TRAINING)
    with watch_progress(run.follow), Progress("trial 1", 100, "steps", span=(0, 0.5)) as trial:
        clock.now += 30
        trial.reach(50)
        assert run.estimate().brief == in_training
        assert "Stage 2 of 4 is training (trial 1: 50/100 steps" in run.estimate().line
        with Progress("trial 1", 100, "steps", max_seconds=90):  # as after a worker has failed
            assert run.estimate().percent == 20
    run.start(PUBLISHING)
    clock.now += 4
    assert (run.estimate().brief, run.seconds) == (at_the_end, {"reading": 0, "training": 30})
