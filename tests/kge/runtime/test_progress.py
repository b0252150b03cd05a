import re
import sys
from types import SimpleNamespace

import pytest

from kgeflow.runtime.progress import Progress, format_bytes


def test_a_log_gets_a_last_line_with_the_count_the_rate_and_the_status(capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "ipykernel", sys)  # being imported does not make it a notebook
    with Progress("train", 2000, "steps", done=100) as progress:
        progress.advance(400, "loss 0.7")
        progress.reach(1000)
    line = r"train: 1,000/2,000 steps \(50%\), [\d,.]+ steps/s, [\d:]+ left, loss 0\.7"
    assert re.fullmatch(line, capsys.readouterr().err.splitlines()[-1])


def test_hidden_progress_prints_nothing_but_has_a_summary(capsys):
    with Progress("read", None, "triples", is_shown=False) as progress:
        progress.advance(7)
    assert re.fullmatch(r"read: 7 triples, [\d,.]+ triples/s", progress.summary)
    assert not capsys.readouterr().err


def test_sizes_are_decimal():
    assert format_bytes(1.25e9) == "1.25 GB"


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    monkeypatch.setattr("kgeflow.runtime.progress.time", clock)
    return clock


def test_work_that_ends_early_is_done_and_has_no_time_left(capsys):
    with Progress("train", 100, "steps") as progress:
        progress.reach(79)
        progress.end("stopped early")
    line = r"train: 79/79 steps \(100%\), [\d,.]+ steps/s, stopped early"
    assert re.fullmatch(line, capsys.readouterr().err.splitlines()[-1])


def test_the_time_left_heeds_a_limit_and_covers_the_rest_of_the_stage(clock):
    limited = Progress("train", 10**9, "steps", max_seconds=40)
    trial = Progress("trial", 100, "steps", span=(0.1, 0.2))
    clock.now = 10
    limited.reach(50)
    trial.reach(50)
    assert (limited.share, limited.seconds_left_of_stage) == (0.25, 30)
    assert (trial.share_of_stage, trial.seconds_left_of_stage) == pytest.approx((0.15, 170))
