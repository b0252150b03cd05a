"""Hearing when numba compiles one of kgeflow's kernels, and does not find it in its cache."""

from collections.abc import Callable

from numba.core import event


class _Listener(event.Listener):  # type: ignore[misc]
    """Passes over the functions of a user's own program."""

    def __init__(self, action: Callable[[], None]) -> None:
        self._action = action

    def on_start(self, compilation: event.Event) -> None:
        if compilation.data["dispatcher"].py_func.__module__.startswith("kgeflow."):
            self._action()

    def on_end(self, _: event.Event) -> None:
        pass


def on_compilation(action: Callable[[], None]) -> None:
    """Call `action` whenever this process starts to compile a kernel."""
    event.register("numba:compile", _Listener(action))
