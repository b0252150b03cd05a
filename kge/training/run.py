"""One run of the workers, from fresh tables to the best that they reached."""

from pathlib import Path
from typing import NamedTuple

from kgeflow.data.dataset import Dataset
from kgeflow.models.scorer import Scorer
from kgeflow.progress import Progress
from kgeflow.training.loop import Loop
from kgeflow.training.plan import Plan
from kgeflow.training.pool import WorkerPool
from kgeflow.training.report import StopReason
from kgeflow.training.shared import SharedArrays
from kgeflow.training.workspace import prepare


class Outcome(NamedTuple):
    scorer: Scorer
    loop: Loop
    stopped_by: StopReason


def run(plan: Plan, dataset: Dataset, folder: Path, title: str) -> Outcome:
    """The tables are left in `folder`."""
    train = plan.settings.train
    with SharedArrays(spill_folder=folder) as shared:
        workspace = prepare(plan, dataset, shared)
        with WorkerPool(workspace.jobs, train.threads) as pool:
            pool.warm_up()
            with Progress(title, sum(workspace.steps), "steps") as progress:
                loop = Loop(workspace, pool, train, folder, progress)
                return Outcome(workspace.scorer, loop, loop.run())
