"""Letting SIGTERM unwind the stack as Ctrl-C does, so that work is saved and workers stop."""

import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import NoReturn


@contextmanager
def unwinding_on_sigterm() -> Iterator[None]:
    """A program's own handler stays. Only the main thread hears of signals."""
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGTERM) is not signal.SIG_DFL:
        yield
        return
    signal.signal(signal.SIGTERM, lambda number, _: stop_as_if_by(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


@contextmanager
def putting_off_stops() -> Iterator[list[int]]:
    """Ctrl-C and SIGTERM are only added to the list, for the block to heed when it can."""
    heard: list[int] = []
    with ExitStack() as restore:
        for number in (signal.SIGINT, signal.SIGTERM):
            is_main = threading.current_thread() is threading.main_thread()
            if is_main and signal.getsignal(number) is not signal.SIG_IGN:
                before = signal.signal(number, lambda number, _: heard.append(number))
                restore.callback(signal.signal, number, before)
        yield heard


def stop_as_if_by(number: int) -> NoReturn:
    raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)
