"""An evaluation as plain data, so that a flow's tasks can rank its shards in any process.

An opened model cannot be sent to another process. So a task gets an `EvaluationJob`, from which
`rank_shard` and `merge_shards` find or reopen the `Evaluation`.
"""

import time
from collections.abc import Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self
from uuid import uuid4

from kgeflow.devices.discovery import DeviceSpec, normalize_device
from kgeflow.errors import InputError
from kgeflow.evaluation.evaluator import EVERYTHING, Evaluation, Scope
from kgeflow.evaluation.metrics import EvaluationReport, Tally
from kgeflow.io.folders import PathLike, absolute
from kgeflow.runtime.blas import limit_blas_threads
from kgeflow.runtime.shards import close, open_once
from kgeflow.settings.schema import EvaluationSettings


@dataclass(frozen=True)
class EvaluationJob:
    """An evaluation as paths and plain data, so that any process can rank a shard of it.

        job = EvaluationJob.create(model, dataset, "test", None, settings, "auto")
        with job.running():
            tallies = list(pool.map(partial(rank_shard, job), range(job.shards)))
        report = merge_shards(job, tallies)

    In the process that created the job, its shards share one opened model and dataset. Any other
    process opens them again, and refuses them if they have been replaced since.
    """

    id: str  # so that two jobs with the same request share nothing
    model: Path
    dataset: Path
    fingerprint: str  # of the model and the dataset
    split: str
    shards: int
    settings: EvaluationSettings
    device: str
    scope: Scope
    started_at: float  # by the wall clock, which every process can read

    @classmethod
    def create(
        cls,
        model: PathLike,
        dataset: PathLike,
        split: str,
        shards: int | None,
        settings: EvaluationSettings,
        device: DeviceSpec,
        scope: Scope = EVERYTHING,
    ) -> Self:
        """Check the request, the model and the dataset. `shards` defaults to one for each core."""
        started_at = time.time()
        evaluation = Evaluation(model, dataset, split, shards, settings, device, scope=scope)
        job = cls(
            id=uuid4().hex,
            model=absolute(model),
            dataset=absolute(dataset),
            fingerprint=evaluation.fingerprint,
            split=split,
            shards=evaluation.shards,
            settings=settings,
            device=normalize_device(device),
            scope=scope,
            started_at=started_at,
        )
        open_once(job, lambda: evaluation)
        return job

    def running(self) -> AbstractContextManager[None]:
        """Show the progress of the shards that this process ranks, and cancel them on leaving.

        Start the shards and wait for them inside the block. If Ctrl-C or an error ends it early,
        the shards that are running or queued in this process raise `CancelledError` within one
        block of scores. Shards in other processes are for their owner to stop.
        """
        return _open(self).running()


def rank_shard(job: EvaluationJob, shard: int) -> Tally:
    """Rank the triples of shard number `shard`, from 0, in any thread of any process."""
    evaluation = _open(job)
    with limit_blas_threads(job.shards):  # this process may be outside `job.running()`
        return evaluation.rank_shard(shard)


def merge_shards(job: EvaluationJob, tallies: Iterable[Tally]) -> EvaluationReport:
    """Add up the tallies of all the shards. `seconds` counts from the creation of the job."""
    report = _open(job).merge(tallies)
    close(job)
    return replace(report, seconds=time.time() - job.started_at)


def _open(job: EvaluationJob) -> Evaluation:
    return open_once(job, lambda: _reopen(job))


def _reopen(job: EvaluationJob) -> Evaluation:
    evaluation = Evaluation(
        job.model, job.dataset, job.split, job.shards, job.settings, job.device, scope=job.scope
    )
    if evaluation.fingerprint != job.fingerprint:
        raise InputError(
            f"{job.model} or {job.dataset} was replaced during its evaluation. Evaluate it again."
        )
    return evaluation
