"""kgeflow's logger, and progress on standard error: a bar in a terminal, or else plain lines."""

import contextvars
import logging
import math
import re
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Self

from tqdm import tqdm

SECONDS_BETWEEN_LINES = 5.0
SECONDS_BEFORE_BAR = 0.3
SECONDS_BETWEEN_TICKS = 0.5

log = logging.getLogger("kgeflow")

_WATCHER = contextvars.ContextVar[Callable[["Progress"], None] | None]("watcher", default=None)


def format_bytes(size: float) -> str:
    """Format a size for a person, as in "1.25 GB"."""
    return re.sub("(?=[A-Za-z]?$)", " ", tqdm.format_sizeof(size), count=1) + "B"


def format_duration(seconds: float) -> str:
    """Format a time for a person, as in "45 s" or "3 minutes"."""
    for unit, length in {"days": 86_400, "hours": 3600, "minutes": 60}.items():
        if seconds >= 2 * length:
            return f"{seconds / length:,.0f} {unit}"
    return f"{seconds:.0f} s"


@contextmanager
def watch_progress(watcher: Callable[["Progress"], None]) -> Iterator[None]:
    """Hand `watcher` each `Progress` that this thread starts to show in the block."""
    token = _WATCHER.set(watcher)
    try:
        yield
    finally:
        _WATCHER.reset(token)


@cache
def announce_compiling() -> None:
    """Explain the wait, once in a process."""
    log.info("Compiling kernels for this processor. That is done once, and takes under a minute.")


class Ticker:
    """Updates a display again and again, in a thread of its own, until it is stopped.

    An update may fail, as when the terminal or a server is gone. That is no reason to stop.
    """

    def __init__(
        self, update: Callable[[], object], seconds: float = SECONDS_BETWEEN_TICKS
    ) -> None:
        self._stopped = threading.Event()
        context = contextvars.copy_context()  # which tells Prefect's functions the flow run
        arguments = [self._run, update, seconds]
        self._thread = threading.Thread(target=context.run, args=arguments, daemon=True)
        self._thread.start()

    def stop(self, timeout: float | None = None) -> None:
        """Wait for an update that is under way, for at most `timeout` seconds."""
        self._stopped.set()
        self._thread.join(timeout)

    def _run(self, update: Callable[[], object], seconds: float) -> None:
        while not self._stopped.wait(seconds):
            with suppress(Exception):
                update()


class Progress:
    """Counts work done, from any thread, and shows its rate and, given a total, the time left.

    The work ends after `max_seconds`, if not before. If it is only a part of a stage, `span` has
    the shares of that stage at which it starts and ends.
    """

    def __init__(
        self,
        title: str,
        total: int | None,
        unit: str,
        done: int = 0,
        is_shown: bool = True,
        max_seconds: float = math.inf,
        span: tuple[float, float] = (0.0, 1.0),
    ) -> None:
        self.is_closed = False
        self._max_seconds = max_seconds
        self._span = span
        self._has_ended = False
        self.title = title
        self._total = total
        self._unit = unit
        self._is_shown = is_shown
        self._status = ""
        self._done = done
        self._done_at_start = done
        self._done_at_last_line = done
        self._start_time = time.monotonic()
        self._last_line_time = self._start_time
        self._lock = threading.Lock()
        self._bar = None
        is_in_notebook = type(sys.stderr).__module__.startswith("ipykernel")
        if is_shown and (sys.stderr.isatty() or is_in_notebook):
            self._bar = tqdm(
                desc=title,
                total=total,
                initial=done,
                unit=f" {unit}",
                unit_scale=True,
                dynamic_ncols=True,
                smoothing=0.05,
                delay=SECONDS_BEFORE_BAR,
                miniters=0,
            )
            self._ticker = Ticker(lambda: self.advance(0))  # so that its clock runs in a pause
        if is_shown and (watcher := _WATCHER.get()):
            watcher(self)

    def advance(self, amount: int, status: str = "") -> None:
        """Add to the count. A `status`, such as the loss, is shown until another replaces it."""
        with self._lock:
            self._done += amount
            self._status = status or self._status
            if self._bar is not None:
                self._bar.set_postfix_str(self._status, refresh=False)
                self._bar.update(amount)
            elif time.monotonic() - self._last_line_time >= SECONDS_BETWEEN_LINES:
                self._print_line()

    def reach(self, done: int, status: str = "") -> None:
        """Set the count to `done`."""
        self.advance(done - self._done, status)

    def end(self, status: str) -> None:
        """Say that no work is left, even if the count is short of the total, and how it ended."""
        self._total = self._done
        self._has_ended = True
        self._done_at_last_line = -1
        self._status = status
        if self._bar is not None:
            self._bar.total = self._done
            self.advance(0)

    @property
    def share(self) -> float:
        """The fraction that is done, of the total or of the time allowed. Without either, 0."""
        if self._has_ended:
            return 1.0
        of_time = self._seconds / self._max_seconds if self._max_seconds > 0 else 1.0
        return max(self._done / self._total if self._total else 0.0, min(of_time, 1.0))

    @property
    def seconds_left(self) -> float | None:
        """At the rate so far, if there is one."""
        left = max(0.0, self._max_seconds - self._seconds)
        if self._total and self._rate:
            left = min(left, (self._total - self._done) / self._rate)
        return None if math.isinf(left) else left

    @property
    def share_of_stage(self) -> float:
        start, end = self._span
        return start + (end - start) * self.share

    @property
    def seconds_left_of_stage(self) -> float | None:
        """Were the rest of the stage as quick as this part."""
        start, end = self._span
        if (left := self.seconds_left) is None:
            return None
        whole = self._total / self._rate if self._total and self._rate else left
        return left + whole * (1 - end) / (end - start)

    @property
    def summary(self) -> str:
        """One line, as in "train: 50/200 steps (25%), 10.0 steps/s, 00:15 left, loss 0.7"."""
        speed = f"{self._rate:,.1f} {self._unit}/s"
        if self._total:
            count = f"{self._done:,}/{self._total:,} {self._unit} ({self._done / self._total:.0%})"
            parts = [count, speed]
        else:
            parts = [f"{self._done:,} {self._unit}", speed]
        if self.share < 1 and (left := self.seconds_left) is not None:
            parts.append(f"{tqdm.format_interval(left)} left")
        if self._status:
            parts.append(self._status)
        return f"{self.title}: {', '.join(parts)}"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Finish the bar, or print a last line if the count has grown since the one before."""
        self.is_closed = True
        if self._bar is not None:
            self._ticker.stop()
            self._bar.close()
        elif self._done > self._done_at_last_line:
            self._print_line()

    @property
    def _seconds(self) -> float:
        return max(time.monotonic() - self._start_time, 1e-9)

    @property
    def _rate(self) -> float:
        return (self._done - self._done_at_start) / self._seconds

    def _print_line(self) -> None:
        self._last_line_time = time.monotonic()
        self._done_at_last_line = self._done
        if self._is_shown:
            print(self.summary, file=sys.stderr, flush=True)
