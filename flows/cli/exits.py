"""Runs a command: sets up its log and its signals, and turns how it ended into an exit status."""

import logging
import os
import signal
import sys
from collections.abc import Callable
from contextlib import suppress

from kgeflow.errors import InputError, KgeflowError
from kgeflow.runtime.processes import raise_on_sigterm, tune_gc

EXIT_FAILURE = 1
EXIT_BAD_INPUT = 2  # as argparse gives for a bad flag
EXIT_HELD = 3
# The level of Prefect's console log. At any lower one, it prints a traceback for every mistake in
# the input. Its server gets the whole log either way.
QUIET = "CRITICAL"


class OutcomeError(KgeflowError):
    """A command has a result to print, and still fails, as when the gate holds its version."""

    def __init__(self, message: str, outcome: tuple[object, str], status: int) -> None:
        super().__init__(message)
        self.outcome = outcome
        self.status = status


class _StderrHandler(logging.Handler):
    """Writes to what standard error is at the time, which may be a status line's."""

    def emit(self, record: logging.LogRecord) -> None:
        with suppress(OSError):  # nobody is reading
            sys.stderr.write(f"{self.format(record)}\n")
            sys.stderr.flush()


def run_command(
    command: Callable[[], int | None], verbose: bool, prefect_level: str = QUIET
) -> int:
    """Return the command's exit status. An expected failure is printed without a traceback."""
    tune_gc()
    _log_to_stderr(logging.DEBUG if verbose else logging.INFO, prefect_level)
    try:
        with raise_on_sigterm():
            return command() or 0
    except (KgeflowError, OSError) as error:
        logging.getLogger("kgeflow").debug("The failure in full:", exc_info=True)
        print(f"error: {error}", file=sys.stderr)
        if isinstance(error, OutcomeError):
            return error.status
        return EXIT_BAD_INPUT if isinstance(error, InputError) else EXIT_FAILURE
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 128 + signal.SIGINT


def _log_to_stderr(level: int, prefect_level: str) -> None:
    """Send kgeflow's log to standard error, and quieten the libraries unless it is verbose."""
    log = logging.getLogger("kgeflow")
    log.handlers = [_StderrHandler()]
    log.propagate = False
    log.setLevel(level)
    if level > logging.DEBUG:
        os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", prefect_level)
        os.environ.setdefault("TORCH_CPP_LOG_LEVEL", "ERROR")  # or a lost rank prints C++ frames
        os.environ.setdefault("MLFLOW_LOGGING_LEVEL", "CRITICAL")  # it logs what it raises
        logging.raiseExceptions = False  # or Prefect reports each log line that it cannot store
