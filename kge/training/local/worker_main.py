"""A worker's process: `python -m kgeflow.training.local.worker_main DESCRIPTOR`.

For one fit after another, it calls the methods of a `Worker` that its supervisor asks for. It talks
to nobody else.
"""

import gc
import os
import signal
import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing.connection import Connection

from kgeflow.errors import DivergedError, error_to_json
from kgeflow.io.folders import Json
from kgeflow.runtime.linux import die_with_parent, release_free_memory
from kgeflow.runtime.processes import on_parent_exit, tune_gc
from kgeflow.training import rpc
from kgeflow.training.local.shared_memory import Handle, receive_arrays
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
    fit = rpc.receive(supervisor)  # first, since the supervisor waits if it is long
    # numba imports these whenever they are installed, which is a third of a worker's start. It has
    # no option against that, so they are marked as missing, in this process of kgeflow's own.
    sys.modules.update(dict.fromkeys(UNUSED_BY_KERNELS))  # type: ignore[arg-type]
    from kgeflow.kernels.compilation import on_compilation

    on_compilation(lambda: rpc.send(supervisor, {"compiling": True}))
    while True:
        _work_until_released(supervisor, fit)
        _free_memory()
        rpc.send(supervisor, {"result": None})
        fit = rpc.receive(supervisor)


def _work_until_released(supervisor: Connection, fit: Json) -> None:
    from kgeflow.training.buckets.worker import worker_class  # imports numba
    from kgeflow.training.worker import WorkerSpec

    spec = WorkerSpec(**fit["spec"])
    handles = {name: Handle(*handle) for name, handle in fit["arrays"].items()}
    arrays = receive_arrays(supervisor, handles)
    status = WorkerStatus(arrays["status"][spec.index])
    with _reporting_compilations(status):
        worker = worker_class(spec)(spec, arrays, on_progress=lambda: rpc.send(supervisor, {}))
        signal.signal(signal.SIGTERM, lambda *_: _terminate_after_update(status))
        while (request := rpc.receive(supervisor)) != rpc.RELEASE:
            rpc.send(supervisor, {"result": rpc.dispatch(worker, request)})
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


def _free_memory() -> None:
    """Give back what a fit held, so that the next one finds the memory that it was planned for."""
    gc.collect()  # a back end refers to itself
    release_free_memory()
    if torch := sys.modules.get("torch"):
        torch.cuda.empty_cache()


@contextmanager
def _reporting_compilations(status: WorkerStatus) -> Iterator[None]:
    """Keep compiling from counting as a stall. Kernels compile at first use, in any phase."""
    from numba.core import event

    class Listener(event.Listener):  # type: ignore[misc]
        """Hears when numba takes and releases its compiler's lock."""

        def on_start(self, _: object) -> None:
            status.count_compilation(+1)

        def on_end(self, _: object) -> None:
            status.count_compilation(-1)

    with event.install_listener("numba:compiler_lock", Listener()):
        yield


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
