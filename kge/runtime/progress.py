"""kgeflow's logger, and progress on standard error: a bar in a terminal, or else plain lines."""

import logging
import re
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Self

from tqdm import tqdm

SECONDS_BETWEEN_LINES = 5.0
SECONDS_BEFORE_BAR = 0.3
SECONDS_BETWEEN_TICKS = 0.5

log = logging.getLogger("kgeflow")


def format_bytes(size: float) -> str:
    """Format a size for a person, as in "1.25 GB"."""
    return re.sub("(?=[A-Za-z]?$)", " ", tqdm.format_sizeof(size), count=1) + "B"


@cache
def announce_compiling() -> None:
    """Explain the wait, once in a process."""
    log.info("Compiling kernels for this processor. That is done once, and takes under a minute.")


class Ticker:
    """Calls a function twice a second, in a thread of its own, until it is stopped."""

    def __init__(self, action: Callable[[], object]) -> None:
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._run, args=[action], daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._stopped.set()
        self._thread.join()

    def _run(self, action: Callable[[], object]) -> None:
        with suppress(OSError):  # the terminal is gone
            while not self._stopped.wait(SECONDS_BETWEEN_TICKS):
                action()


class Progress:
    """Counts work done, from any thread, and shows its rate and, given a total, the time left."""

    def __init__(
        self, title: str, total: int | None, unit: str, done: int = 0, is_shown: bool = True
    ) -> None:
        self._title = title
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

    @property
    def share(self) -> float:
        """The fraction that is done, or 0 without a total."""
        return self._done / self._total if self._total else 0.0

    @property
    def summary(self) -> str:
        """One line, as in "train: 50/200 steps (25%), 10.0 steps/s, 00:15 left, loss 0.7"."""
        seconds = max(time.monotonic() - self._start_time, 1e-9)
        rate = (self._done - self._done_at_start) / seconds
        speed = f"{rate:,.1f} {self._unit}/s"
        if self._total:
            count = f"{self._done:,}/{self._total:,} {self._unit} ({self.share:.0%})"
            time_left = tqdm.format_interval((self._total - self._done) / rate) if rate else "?"
            parts = [count, speed, f"{time_left} left"]
        else:
            parts = [f"{self._done:,} {self._unit}", speed]
        if self._status:
            parts.append(self._status)
        return f"{self._title}: {', '.join(parts)}"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Finish the bar, or print a last line if the count has grown since the one before."""
        if self._bar is not None:
            self._ticker.stop()
            self._bar.close()
        elif self._done > self._done_at_last_line:
            self._print_line()

    def _print_line(self) -> None:
        self._last_line_time = time.monotonic()
        self._done_at_last_line = self._done
        if self._is_shown:
            print(self.summary, file=sys.stderr, flush=True)
