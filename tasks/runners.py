"""Running a job's shards as tasks: on the flow's own task runner, or on a Dask cluster."""

import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from prefect import Task

from kgeflow.devices.discovery import CPU
from kgeflow.errors import InputError, KgeflowError
from kgeflow.runtime.machine import usable_cores
from kgeflow.runtime.progress import log
from kgeflow.settings.overrides import Overrides, section
from kgeflow.settings.schema import ClusterSettings

if TYPE_CHECKING:
    from prefect_dask import DaskTaskRunner

Result = TypeVar("Result")

SECONDS_TO_CONNECT = 10
SECONDS_WITHOUT_WORKERS = 300  # enough for a cluster that starts them on demand
POLL_SECONDS = 1
REQUIREMENTS = (
    "The scheduler and its workers need this version of kgeflow, and the workers need its store at "
    "the same path."
)


class Job(Protocol):
    """Work that is cut into shards, as plain data: an evaluation, recommendations or a search."""

    @property
    def shards(self) -> int: ...

    def running(self) -> AbstractContextManager[None]:
        """A block in which threads of this process run the shards."""


class ShardRunner:
    """Runs shards on the flow's task runner. In the pipeline, that is threads of its process."""

    @property
    def cores(self) -> int:
        """How many shards can run at once."""
        return usable_cores()

    def device_for(self, device: str) -> str:
        """Where shards should compute, if this process would on `device`."""
        return device

    def run(self, task: Task[..., Result], job: Job, **more: Any) -> list[Result]:
        """Call `task(job, shard, **more)` for each shard, and list the results."""
        with job.running():  # if this is interrupted or cancelled, the shards give up
            futures = [task.submit(job, shard, **more) for shard in range(job.shards)]
            return self._gather(futures)

    def _gather(self, futures: Sequence[Any]) -> list[Any]:
        """Wait for Prefect's futures. One shard's error does not wait for the other shards."""
        pending = list(futures)
        while pending:
            # Some libraries' signal handlers keep Ctrl-C from ending a long wait.
            pending[0].wait(POLL_SECONDS)
            for future in [future for future in pending if future.wrapped_future.done()]:
                future.result()
                pending.remove(future)
            self._check_workers()
        return [future.result() for future in futures]

    def _check_workers(self) -> None:
        """Raise an error if nothing is left to run the shards. This process always is."""


class DaskShardRunner(ShardRunner):
    """Runs shards on a Dask cluster, whose scheduler repeats those of a worker that is lost."""

    def __init__(self, runner: "DaskTaskRunner") -> None:
        self._runner = runner
        self._had_workers_at = time.monotonic()

    @property
    def cores(self) -> int:
        return self._threads() or usable_cores()

    def device_for(self, device: str) -> str:
        return CPU if device == CPU else "auto"  # the workers may have other GPUs, or none

    def run(self, task: Task[..., Result], job: Job, **more: Any) -> list[Result]:
        address = self._runner.address
        log.info("Sending %d shards to the Dask cluster at %s", job.shards, address)
        futures = [
            self._runner.submit(task, {"job": job, "shard": shard, **more})
            for shard in range(job.shards)
        ]
        try:
            return self._gather(futures)
        except Exception as error:
            raise KgeflowError(
                f"A shard failed on the Dask cluster at {address}: "
                f"{str(error).rstrip('.') or repr(error)}. {REQUIREMENTS}"
            ) from error

    def _check_workers(self) -> None:
        if self._threads():
            self._had_workers_at = time.monotonic()
        elif time.monotonic() - self._had_workers_at > SECONDS_WITHOUT_WORKERS:
            raise TimeoutError(f"it has had no worker for {SECONDS_WITHOUT_WORKERS} s")

    def _threads(self) -> int:
        return sum(self._runner.client.nthreads().values())


@contextmanager
def shard_runner(overrides: Overrides) -> Iterator[ShardRunner]:
    """The runner that `cluster.scheduler` chooses. Leaving the block cancels a cluster's shards."""
    address = section(overrides, "cluster", ClusterSettings).scheduler
    if not address:
        yield ShardRunner()
        return
    with ExitStack() as connected:
        try:
            from prefect_dask import DaskTaskRunner

            runner = DaskTaskRunner(address=address, client_kwargs={"timeout": SECONDS_TO_CONNECT})
            connected.enter_context(runner).client.nthreads()
        except ImportError as error:
            raise InputError(
                "Setting cluster.scheduler needs Dask. Install kgeflow's extra `cluster`, as in "
                "pip install '.[cluster]'."
            ) from error
        except (OSError, ValueError) as error:
            raise InputError(
                f"No Dask scheduler answers at {address}: {str(error).rstrip('.')}. Start one with "
                "`dask scheduler`, or correct cluster.scheduler."
            ) from error
        yield DaskShardRunner(runner)


def check_runner(overrides: Overrides) -> None:
    """Refuse a cluster that cannot be reached now, and not after the training."""
    with shard_runner(overrides):
        pass
