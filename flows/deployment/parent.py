"""Stopping deployed flow runs with the `kgeflow serve` or `kgeflow worker` that started them.

The parent holds a pipe open, and each run watches it. Prefect starts the runs and passes on no
descriptor, so they open the pipe by a path.
"""

import os
import signal
import time
from collections.abc import Callable
from functools import partial

from kgeflow.runtime.linux import pipe_with_path
from kgeflow.runtime.processes import on_parent_exit

PIPE_VARIABLE = "KGEFLOW_SERVE_PIPE"
SECONDS_TO_STOP = 30  # as Prefect gives a cancelled run


def tie_runs_to_this_process() -> Callable[[], None]:
    """Make the flow runs that this process starts stop when it ends, even if it is killed.

    Return a function that stops them sooner, and with them any that start afterwards.
    """
    os.environ[PIPE_VARIABLE], writer = pipe_with_path()
    return partial(os.close, writer)


def stop_with_parent() -> None:
    """If this flow run is tied to its parent, send it SIGTERM once the parent's pipe is closed."""
    pipe = os.environ.get(PIPE_VARIABLE)
    if not pipe:
        return
    try:
        # Without O_NONBLOCK, some systems wait here for a writer.
        reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    except OSError:  # the parent has ended already, and reading this says so at once
        reader = os.open(os.devnull, os.O_RDONLY)
    os.set_blocking(reader, True)
    on_parent_exit(_stop_this_process, reader)


def _stop_this_process() -> None:
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(SECONDS_TO_STOP)  # after that, Prefect is only calling a server that is gone
    os.kill(os.getpid(), signal.SIGKILL)
