"""Starting and stopping worker processes, and never waiting for one without bound."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from multiprocessing.connection import Pipe, wait
from typing import Any, Self

import psutil

from kgeflow.io.folders import Json
from kgeflow.runtime.processes import python_module
from kgeflow.runtime.progress import announce_compiling, log
from kgeflow.settings.schema import TrainSettings
from kgeflow.training import rpc
from kgeflow.training.executor import WorkerError
from kgeflow.training.local.shared_memory import Handle
from kgeflow.training.status import WorkerStatus, WorkerStatusTable
from kgeflow.training.worker import WorkerSpec

COMMAND = python_module("kgeflow.training.local.worker_main", "-X", "faulthandler")
THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "NUMBA_NUM_THREADS",
)
POLL_SECONDS = 0.2
SECONDS_TO_EXIT = 5
SECONDS_TO_LOAD = 1800  # however busy a worker is with importing or compiling
# How long a halted worker may go without a heartbeat while it finishes its updates.
SECONDS_TO_FLUSH = 10
SECONDS_TO_FLUSH_IF_COMPILING = 60
SIGKILL_ADVICE = (
    "Unless someone sent that, the system ran out of memory: `kgeflow plan` shows what a run needs."
)


class Supervisor:
    """Worker processes that live as long as the `with` block. A failure raises `WorkerError`."""

    def __init__(
        self,
        specs: Sequence[WorkerSpec],
        arrays: Mapping[str, Handle],
        status: WorkerStatusTable,
        settings: TrainSettings,
    ) -> None:
        self._status = status
        self._stall_seconds = settings.stall_seconds
        self._workers: list[WorkerProcess] = []
        status.reset_for_new_workers()
        with ExitStack() as started:
            for spec in specs:
                worker = WorkerProcess(spec, arrays, status[spec.index], settings.threads)
                started.callback(worker.stop)
                self._workers.append(worker)
            self._started = started.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        """Let the updates that are under way end, so that the tables hold whole steps."""
        with self._started:
            self._status.halt()
            try:
                self._wait_for_pending_updates()
            except (KeyboardInterrupt, SystemExit):
                if isinstance(error, WorkerError):  # the same signal reached a worker first
                    self._wait_for_pending_updates()
                raise

    def call(self, requests: Mapping[int, Json], on_progress: Callable[[], None]) -> list[Any]:
        """Send each worker its request, and wait for all the results.

        Workers never wait for each other, only for the supervisor, so they cannot deadlock.
        """
        for index, request in requests.items():
            self._workers[index].send(request)
        results: dict[int, Any] = {}
        checked_at = time.monotonic()
        while len(results) < len(requests):
            results |= self._poll()
            on_progress()
            # A longer gap means that we were suspended, and perhaps the workers with us.
            elapsed = min(time.monotonic() - checked_at, 2 * POLL_SECONDS)
            checked_at = time.monotonic()
            for index in requests.keys() - results.keys():
                self._workers[index].check_progress(elapsed, self._stall_seconds)
        return [results[index] for index in requests]

    def _poll(self) -> dict[int, Any]:
        """The results that have come, by worker. Idle workers are polled too: they may die."""
        ready = wait([worker.connection for worker in self._workers], POLL_SECONDS)
        results = {}
        for worker in self._workers:
            if worker.connection in ready and (reply := worker.receive()):
                results[worker.index] = rpc.result_of(reply)
        return results

    def _wait_for_pending_updates(self) -> None:
        last_beats = None
        last_beat_at = time.monotonic()
        while pending := [each.status for each in self._workers if each.has_pending_update]:
            beats = sum(status.beats for status in pending)
            if beats != last_beats:
                last_beats = beats
                last_beat_at = time.monotonic()
            timeout = min(SECONDS_TO_FLUSH, self._stall_seconds)
            if any(status.is_loading for status in pending):
                timeout = SECONDS_TO_FLUSH_IF_COMPILING
            if time.monotonic() > last_beat_at + timeout:
                return
            time.sleep(0.002)


class WorkerProcess:
    """One worker's process: sending it requests, and explaining how it failed."""

    def __init__(
        self, spec: WorkerSpec, arrays: Mapping[str, Handle], status: WorkerStatus, threads: int
    ) -> None:
        self.index = spec.index
        self.status = status
        self.connection, theirs = Pipe()
        self._output = tempfile.TemporaryFile()  # noqa: SIM115 - closed in `stop`
        environment = os.environ | dict.fromkeys(THREAD_VARIABLES, str(threads))
        # The worker imports what this process does.
        environment["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, sys.path))
        with theirs:
            self._process = subprocess.Popen(
                [*COMMAND, str(theirs.fileno())],
                env=environment,
                pass_fds=[theirs.fileno(), *(handle.descriptor for handle in arrays.values())],
                stdin=subprocess.PIPE,  # the worker ends when it closes
                stdout=self._output,
                stderr=self._output,
                process_group=0,  # Ctrl-C is for the supervisor, which then stops the workers
            )
        self._beats = -1
        self._cpu_seconds = -1.0
        self.send({"spec": vars(spec), "arrays": arrays})

    @property
    def has_pending_update(self) -> bool:
        return self._process.poll() is None and self.status.has_pending_update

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
