from types import SimpleNamespace

import pytest

import kgeflow
from kgeflow.flows.run_page.progress import (
    PUBLISHING,
    READING,
    REFINING,
    TRAINING,
    VERSION_STAGES,
    RunProgress,
)
from kgeflow.runtime.progress import Progress, watch_progress

from support import TINY, train_in_process

STAGES = [READING, *VERSION_STAGES]


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    for module in ("runtime.progress", "flows.run_page.progress"):
        monkeypatch.setattr(f"kgeflow.{module}.time", clock)
    return clock


@pytest.mark.parametrize(
    ("usual", "in_training", "at_the_end"),
    [
        ({}, "19 %, about 90 s of training left", "90 %, publishing"),
        (
            {"refining": 130, "evaluating": 10, "publishing": 10},
            "19 %, about 4 minutes left",
            "94 %, about 6 s left",
        ),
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
        assert "Stage 2 of 5 is training (trial 1: 50/100 steps" in run.estimate().line
        with Progress("trial 1", 100, "steps", max_seconds=90):  # as after a worker has failed
            assert run.estimate().percent == 19
    run.start(PUBLISHING)
    clock.now += 4
    assert (run.estimate().brief, run.seconds) == (at_the_end, {"reading": 0, "training": 30})


def test_refining_is_followed_through_its_steps(clock, demo, tmp_path):
    model = train_in_process(demo, tmp_path / "model", TINY | {"train.steps": 50}).path
    run = RunProgress([REFINING], {})
    seen = []

    def look(step):
        run.follow(step)
        seen.append(run.estimate().brief)
        clock.now += 10

    with watch_progress(look):
        kgeflow.refine(model, demo, tmp_path / "refined")
    later = [
        f"{percent} %, about {left} s left" for percent, left in ((25, 30), (50, 20), (75, 10))
    ]
    assert seen == ["0 %, refining", *later]
