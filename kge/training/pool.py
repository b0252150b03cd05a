"""The parent's side of the workers: starting them, commanding them, and noticing a death."""

import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from multiprocessing.connection import Pipe, wait
from typing import Any, Self

from kgeflow.errors import TrainingError
from kgeflow.progress import log
from kgeflow.storage import Json
from kgeflow.training.messages import Job, Work, receive, send

THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "NUMBA_NUM_THREADS",
)
SECONDS_TO_EXIT = 5


class WorkerProcess:
    def __init__(self, job: Job, threads: int) -> None:
        self.index = job.index
        self.connection, theirs = Pipe()
        self._output = tempfile.TemporaryFile()  # noqa: SIM115 - closed in `stop`
        # A fresh interpreter: a fork would inherit threads and locks, and multiprocessing's spawn
        # would run the user's script again. -P and PYTHONPATH make it import what the parent does.
        command = [
            "-P",
            "-X",
            "faulthandler",
            "-m",
            "kgeflow.training.worker",
            str(theirs.fileno()),
        ]
        environment = os.environ | dict.fromkeys(THREAD_VARIABLES, str(threads))
        environment["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, sys.path))
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, *command],
                env=environment,
                pass_fds=[theirs.fileno(), *(handle.descriptor for handle in job.arrays.values())],
                stdin=subprocess.DEVNULL,
                stdout=self._output,
                stderr=self._output,
                process_group=0,  # Ctrl-C is for the parent, which then stops the workers
            )
        self.send(vars(job))

    def send(self, message: Json) -> None:
        with suppress(ConnectionError):  # `receive` reports the death
            send(self.connection, message)

    def receive(self) -> Json:
        try:
            message = receive(self.connection)
        except (EOFError, OSError):
            raise self._failure(self._cause_of_death()) from None
        if "error" in message:
            log.debug("Output of worker %d:\n%s", self.index, self._printed())
            raise self._failure(f"failed: {message['error']}")
        return message

    def stop(self) -> None:
        self._process.kill()  # it holds nothing that the parent lacks
        self._process.wait()
        self.connection.close()
        self._output.close()

    def _failure(self, cause: str) -> TrainingError:
        return TrainingError(f"Worker {self.index} (process {self._process.pid}) {cause}")

    def _cause_of_death(self) -> str:
        try:
            status = self._process.wait(SECONDS_TO_EXIT)
        except subprocess.TimeoutExpired:
            return "closed its connection."
        if status == -signal.SIGKILL:
            return (
                "was killed by SIGKILL. Unless someone sent that, the system ran out of memory: "
                "lower model.dim or train.workers, or set train.optimizer=row_adagrad."
            )
        names = {-number: name for name, number in signal.Signals.__members__.items()}
        cause = f"was killed by {names[status]}." if status in names else f"exited with {status}."
        return f"{cause} It printed:\n{printed}" if (printed := self._printed()) else cause

    def _printed(self) -> str:
        self._output.seek(0)
        return self._output.read().decode(errors="replace").strip()[-4000:]


class WorkerPool:
    """Workers that live as long as the `with` block."""

    def __init__(self, jobs: Sequence[Job], threads: int) -> None:
        self._workers: list[WorkerProcess] = []
        with ExitStack() as started:
            for job in jobs:
                self._workers.append(WorkerProcess(job, threads))
                started.callback(self._workers[-1].stop)
            self._started = started.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._started.close()

    def __len__(self) -> int:
        return len(self._workers)

    def warm_up(self) -> None:
        """The first worker compiles the kernels, and the others find them in the cache."""
        self.call("warm_up", {0: ()})
        self.call("warm_up", dict.fromkeys(range(1, len(self)), ()))

    def call(
        self,
        method: str,
        arguments: Mapping[int, Sequence[object]],
        on_work: Callable[[Work], None] = lambda _: None,
    ) -> list[Any]:
        """Call a method of `Worker` in the workers that `arguments` names, and wait for them all.

        Workers never wait for each other, only for the parent, so they cannot deadlock.
        """
        for index, values in arguments.items():
            self._workers[index].send({"method": method, "arguments": values})
        results: dict[int, Any] = {}
        while len(results) < len(arguments):
            ready = wait([worker.connection for worker in self._workers])  # the idle may die too
            for worker in self._workers:
                if worker.connection in ready:
                    message = worker.receive()
                    if "work" in message:
                        on_work(Work(**message["work"]))
                    else:
                        results[worker.index] = message["result"]
        return [results[index] for index in arguments]
