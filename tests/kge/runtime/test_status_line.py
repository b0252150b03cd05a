import io
import sys

import pytest

from kgeflow.runtime.progress import Progress
from kgeflow.runtime.status_line import ERASE_LINE, status_line

from processes import eventually


class Terminal(io.StringIO):
    encoding = "utf-8"

    def isatty(self):
        return True


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr("kgeflow.runtime.status_line.QUIET_SECONDS", 0)
    monkeypatch.setattr("kgeflow.runtime.progress.SECONDS_BETWEEN_TICKS", 0.01)


def test_a_pause_shows_a_line_that_the_next_text_erases(monkeypatch):
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    with status_line():
        eventually(lambda: "working" in terminal.getvalue())
        sys.stderr.write("Publishing\n")
        eventually(lambda: "working" in terminal.getvalue().partition("Publishing")[2])
    assert f"{ERASE_LINE}Publishing\n" in terminal.getvalue()
    assert terminal.getvalue().endswith(ERASE_LINE)


def test_a_bar_that_stands_still_is_drawn_again_and_never_overwritten(monkeypatch):
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    with status_line(), Progress("train", 10, "steps"):
        eventually(lambda: terminal.getvalue().count("train:") > 2)
        assert "working" not in terminal.getvalue().partition("train:")[2]


def test_a_log_file_gets_no_status_line(capsys):
    before = sys.stderr
    with status_line():
        assert sys.stderr is before
