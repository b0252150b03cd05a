"""Showing in a terminal that a command is still working, when it has had nothing to say."""

import io
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr
from typing import Any, TextIO, cast

from kgeflow.runtime.progress import Ticker

QUIET_SECONDS = 1.0
ERASE_LINE = "\r\x1b[K"


class _StatusLine(io.TextIOBase):
    """Passes text on to a terminal. In a pause it shows a line, which the next text erases."""

    def __init__(self, terminal: TextIO) -> None:
        self._terminal = terminal
        self._lock = threading.RLock()  # a signal's handler may write too
        self._written_at = time.monotonic()
        self._is_line_free = True  # a progress bar keeps its line, and redraws itself
        self._is_shown = False

    def write(self, text: str) -> int:
        with self._lock:
            self.erase()
            if text:
                self._written_at = time.monotonic()
                self._is_line_free = text.endswith("\n")
            return self._terminal.write(text)

    def show_if_quiet(self) -> None:
        with self._lock:
            quiet = time.monotonic() - self._written_at
            if self._is_line_free and quiet >= QUIET_SECONDS:
                print(
                    f"{ERASE_LINE}working, {quiet:.0f} s", end="", file=self._terminal, flush=True
                )
                self._is_shown = True

    def erase(self) -> None:
        if self._is_shown:
            self._is_shown = False
            print(ERASE_LINE, end="", file=self._terminal, flush=True)

    def flush(self) -> None:
        self._terminal.flush()

    def isatty(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._terminal.fileno()

    @property
    def encoding(self) -> Any:  # type: ignore[override]
        return self._terminal.encoding


@contextmanager
def status_line() -> Iterator[None]:
    """If standard error is a terminal, keep it from being silent until the end of the block."""
    if not sys.stderr.isatty():
        yield
        return
    line = _StatusLine(sys.stderr)
    with ExitStack() as stack:
        stack.enter_context(redirect_stderr(cast(TextIO, line)))
        stack.callback(line.erase)
        stack.callback(Ticker(line.show_if_quiet).stop)
        yield
