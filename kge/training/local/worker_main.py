"""A worker's process: `python -m kgeflow.training.local.worker_main DESCRIPTOR`.

It calls the methods of a `Worker` that its supervisor asks for, and talks to nobody else.
"""

import os
import signal
import sys
import threading
import traceback
from multiprocessing.connection import Connection

from kgeflow.errors import DivergedError, error_to_json
from kgeflow.runtime.linux import die_with_parent
from kgeflow.runtime.processes import on_parent_exit, tune_gc
from kgeflow.training import rpc
from kgeflow.training.local.shared_memory import Handle
from kgeflow.training.status import WorkerStatus

UNUSED_BY_KERNELS = ("scipy.linalg.cython_blas", "cffi")
MAX_CAUSE_LENGTH = 2000  # so that the message is one write, which no signal can cut in two


def main() -> None:
    supervisor = Connection(int(sys.argv[1]))
    on_parent_exit(lambda: os._exit(0))  # even in the middle of a step
    die_with_parent()  # for a stopped process, in which that thread cannot run
    try:
        _serve(supervisor)
    except DivergedError as error:
        rpc.send(supervisor, {"error": error_to_json(error)})
    except BaseException as error:
        trace = "".join(traceback.format_tb(error.__traceback__))
        rpc.send(supervisor, {"crash": _cause(error), "trace": trace[-MAX_CAUSE_LENGTH:]})
    sys.exit(1)


def _serve(supervisor: Connection) -> None:
    tune_gc()
    start = rpc.receive(supervisor)  # first, since the supervisor waits if it is long
    # numba imports these whenever they are installed, which is a third of a worker's start. It has
    # no option against that, so they are marked as missing, in this process of kgeflow's own.
    sys.modules.update(dict.fromkeys(UNUSED_BY_KERNELS))  # type: ignore[arg-type]
    from kgeflow.kernels.compilation import on_compilation
    from kgeflow.training.buckets.worker import worker_class  # imports numba
    from kgeflow.training.worker import WorkerSpec

    spec = WorkerSpec(**start["spec"])
    arrays = {name: Handle(*handle).map() for name, handle in start["arrays"].items()}
    status = WorkerStatus(arrays["status"][spec.index])
    _report_compilations(status)
    on_compilation(lambda: rpc.send(supervisor, {"compiling": True}))
    worker = worker_class(spec)(spec, arrays, on_progress=lambda: rpc.send(supervisor, {}))
    signal.signal(signal.SIGTERM, lambda *_: _terminate_after_update(status))
    while True:
        result = rpc.dispatch(worker, rpc.receive(supervisor))
        rpc.send(supervisor, {"result": result})


def _report_compilations(status: WorkerStatus) -> None:
    """Keep compiling from counting as a stall. Kernels compile at first use, in any phase."""
    from numba.core import event

    class Listener(event.Listener):  # type: ignore[misc]
        """Hears when numba takes and releases its compiler's lock."""

        def on_start(self, _: object) -> None:
            status.count_compilation(+1)

        def on_end(self, _: object) -> None:
            status.count_compilation(-1)

    event.register("numba:compiler_lock", Listener())


def _terminate_after_update(status: WorkerStatus) -> None:
    """systemd and Slurm signal every process, and the trainer will want whole tables to save."""
    if status.has_pending_update:
        status.halt()
        threading.Timer(0.001, os.kill, (os.getpid(), signal.SIGTERM)).start()
    else:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.raise_signal(signal.SIGTERM)


def _cause(error: BaseException) -> str:
    """Describe the error. One that is raised while a kernel returns comes in a SystemError."""
    while isinstance(error, SystemError) and error.__cause__:
        error = error.__cause__
    return repr(error)[:MAX_CAUSE_LENGTH]


if __name__ == "__main__":
    main()
