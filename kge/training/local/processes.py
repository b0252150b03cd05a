"""Worker processes: starting them, explaining how one failed, and keeping them for the next fit."""

import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from multiprocessing.connection import Pipe
from typing import Self

import psutil

from kgeflow.io.folders import Json
from kgeflow.runtime.processes import python_module
from kgeflow.runtime.progress import announce_compiling, log
from kgeflow.training import rpc
from kgeflow.training.executor import WorkerError
from kgeflow.training.local.shared_memory import Handle, send_descriptors
from kgeflow.training.status import WorkerStatus
from kgeflow.training.worker import WorkerSpec

COMMAND = python_module("kgeflow.training.local.worker_main", "-X", "faulthandler")
THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "NUMBA_NUM_THREADS",
)
SECONDS_TO_EXIT = 5
SECONDS_TO_LOAD = 1800  # however busy a worker is with importing or compiling
SIGKILL_ADVICE = (
    "Unless someone sent that, the system ran out of memory: `kgeflow plan` shows what a run needs."
)


class WorkerProcess:
    """One worker's process: sending it requests, and explaining how it failed."""

    index: int  # these two are those of the fit that it is assigned to
    status: WorkerStatus

    def __init__(self, threads: int) -> None:
        self.threads = threads
        self.connection, theirs = Pipe()
        self._output = tempfile.TemporaryFile()  # noqa: SIM115 - closed in `stop`
        environment = os.environ | dict.fromkeys(THREAD_VARIABLES, str(threads))
        # The worker imports what this process does.
        environment["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, sys.path))
        with theirs:
            self._process = subprocess.Popen(
                [*COMMAND, str(theirs.fileno())],
                env=environment,
                pass_fds=[theirs.fileno()],
                stdin=subprocess.PIPE,  # the worker ends when it closes
                stdout=self._output,
                stderr=self._output,
                process_group=0,  # Ctrl-C is for the supervisor, which then stops the workers
            )

    def assign(self, spec: WorkerSpec, arrays: Mapping[str, Handle], status: WorkerStatus) -> None:
        """Make it a worker of a fit, until it is sent `RELEASE`."""
        self.index = spec.index
        self.status = status
        self._beats = -1
        self._cpu_seconds = -1.0
        self.send({"spec": vars(spec), "arrays": arrays})
        with suppress(ConnectionError):
            send_descriptors(self.connection, arrays)

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    @property
    def has_pending_update(self) -> bool:
        return self.is_alive and self.status.has_pending_update

    def send(self, message: Json) -> None:
        self._since_beat = self._since_progress = 0.0
        with suppress(ConnectionError):  # `receive` reports the death
            rpc.send(self.connection, message)

    def receive(self) -> Json:
        """The worker's next message: a reply, or an empty one that only signals progress."""
        try:
            message = rpc.receive(self.connection)
        except (EOFError, OSError):
            raise self._explain_death() from None
        if message.pop("compiling", False):
            announce_compiling()
        if "crash" in message:
            log.debug("Worker %d was in:\n%s", self.index, message["trace"])
            raise self._fail(f"raised {message['crash']}")
        return message

    def check_progress(self, elapsed: float, stall_seconds: float) -> None:
        """Raise if it has stalled. Progress is a heartbeat or, while it loads code, CPU time."""
        self._since_beat += elapsed
        self._since_progress += elapsed
        if (beats := self.status.beats) != self._beats:
            self._beats = beats
            self._since_beat = self._since_progress = 0
        elif self.status.is_loading and self._since_beat < SECONDS_TO_LOAD:
            with suppress(psutil.Error):  # `receive` reports the death
                used = sum(psutil.Process(self._process.pid).cpu_times()[:2])
                if used != self._cpu_seconds:
                    self._cpu_seconds = used
                    self._since_progress = 0
        if self._since_progress >= stall_seconds:
            cause = f"stalled: it made no progress for {stall_seconds:g} s"
            raise self._fail(cause, self._stall_advice())

    def stop(self) -> None:
        self._kill()
        self.connection.close()
        self._output.close()
        assert self._process.stdin
        self._process.stdin.close()

    def _kill(self) -> None:
        self._process.kill()  # all its state is in shared memory
        with suppress(subprocess.TimeoutExpired):  # stuck in a system call, and dies on its return
            self._process.wait(SECONDS_TO_EXIT)

    def _fail(self, cause: str, advice: str = "") -> WorkerError:
        """Kill the worker, and describe where it stood."""
        self._kill()
        who = f"Worker {self.index} (process {self._process.pid})"
        where = f"in phase {self.status.phase} after {self.status.steps:,} steps"
        return WorkerError(f"{who} {cause}, {where}. {advice}".strip())

    def _stall_advice(self) -> str:
        with suppress(psutil.Error):
            if psutil.Process(self._process.pid).status() == psutil.STATUS_STOPPED:
                return "A signal had stopped it."
        return "If the machine is only slow, raise train.stall_seconds."

    def _explain_death(self) -> WorkerError:
        try:
            code = self._process.wait(SECONDS_TO_EXIT)
        except subprocess.TimeoutExpired:
            return self._fail("closed its connection")
        if code == -signal.SIGKILL:
            return self._fail("was killed by SIGKILL", SIGKILL_ADVICE)
        signals = {-known.value: known.name for known in signal.Signals}
        cause = f"was killed by {signals[code]}" if code in signals else f"exited with {code}"
        self._output.seek(0)
        printed = self._output.read().decode(errors="replace").strip()[-4000:]
        return self._fail(cause, printed and f"It printed:\n{printed}")


class WorkerPool:
    """Keeps idle processes for the length of a `with` block, since one takes a second to start.

    Use it in one thread: Linux ends a worker with the thread that started it.
    """

    def __init__(self) -> None:
        self._idle: list[WorkerProcess] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with ExitStack() as stopping:
            for process in self._idle:
                stopping.callback(process.stop)

    def take(self, threads: int) -> WorkerProcess:
        """An idle process with so many threads, or else a new one."""
        while self._idle:
            process = self._idle.pop(0)
            if process.is_alive and process.threads == threads:
                return process
            process.stop()
        return WorkerProcess(threads)

    def put_back(self, process: WorkerProcess) -> None:
        self._idle.append(process)
