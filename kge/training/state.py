"""A run's whole state, and its way into and out of a checkpoint."""

import math
import shutil
import time
from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np

from kgeflow.arrays import Floats
from kgeflow.training.checkpoint import Checkpoint, Record
from kgeflow.training.plan import Plan
from kgeflow.training.priming import prime
from kgeflow.training.saving import check_finite, save_tables
from kgeflow.training.shelf import Shelf
from kgeflow.training.standing import Standing
from kgeflow.training.tables import empty_state, initialise
from kgeflow.training.workspace import Workspace


def last_checkpoint(shelf: Shelf, heading: Record) -> Checkpoint | None:
    """Of the trial, or the main run, that `heading` describes."""
    latest = shelf.latest
    return latest if latest and latest.record.trial == heading.trial else None


class State:
    """The best tables so far are files in `folder`. A trial has no use for them."""

    def __init__(
        self, workspace: Workspace, plan: Plan, heading: Record, shelf: Shelf, folder: Path
    ) -> None:
        self.workspace, self.settings, self.standing = workspace, plan.settings, Standing()
        self._plan, self._heading, self._shelf, self._folder = plan, heading, shelf, folder
        self._is_loaded = False

    @property
    def step(self) -> int:
        return sum(self.workspace.ledger.steps)

    @property
    def is_whole(self) -> bool:
        return self._is_loaded and not self.workspace.ledger.is_torn

    @property
    def is_worth_saving(self) -> bool:
        saved = last_checkpoint(self._shelf, self._heading)
        is_new = self.step > sum(saved.record.steps) if saved else self.step or self._heading.trials
        return self.is_whole and bool(is_new)

    def rewind(self) -> None:
        """To the last checkpoint, or else to the start."""
        self._is_loaded = False
        if saved := last_checkpoint(self._shelf, self._heading):
            self._restore(saved)
        else:
            self.workspace.ledger.restore([])
            self.standing = Standing()
            self._start()
        self._is_loaded = True

    def prime_if_warm(self, measure: Callable[[], None]) -> None:
        """`measure` takes steps that move no row. They don't count, and cannot be resumed from."""
        if self._plan.parent and not self.step and sum(self.workspace.steps):
            self._is_loaded, ledger = False, self.workspace.ledger
            measure()
            prime(self.workspace.tables, self._plan.parent, self.settings, ledger.total.triples)
            ledger.forget_work()
            self._is_loaded = True

    def keep_if_best(self) -> None:
        if self._heading.trial is None and self.standing.best_step in (None, self.step):
            save_tables(self._folder, self.workspace.tables)

    def seconds_to_checkpoint(self) -> float:
        interval = self.settings.train.checkpoint_seconds or math.inf
        return self._shelf.saved_at + interval - time.monotonic()

    def checkpoint(self, is_finished: bool = False) -> None:
        """No worker may be training."""
        check_finite(self.workspace.tables, self.step)
        arrays: dict[str, Floats | Path] = dict(self._arrays())
        arrays |= {f"best.{name}": self._folder / f"{name}.npy" for name in self._earlier_best()}
        accounts, standing = self.workspace.ledger.accounts, asdict(self.standing)
        record = replace(
            self._heading, accounts=accounts, standing=standing, is_finished=is_finished
        )
        self._shelf.add(record, arrays)

    def _start(self) -> None:
        tables, dataset = self.workspace.tables, self._plan.dataset
        initialise(tables, self.workspace.scorer, self.settings)
        # No step will reach these rows. As zeros, they are known to mean nothing.
        tables["entity"].rows[~dataset.entities.active] = 0
        tables["relation"].rows[np.flatnonzero(~dataset.relations.active)] = 0
        if self._plan.parent:
            self._plan.parent.hand_down(tables)
        empty_state(tables)

    def _restore(self, saved: Checkpoint) -> None:
        self.workspace.ledger.restore(saved.record.accounts)
        self.standing = Standing(**saved.record.standing)
        if saved.record.is_finished and saved.record.fingerprint != self._heading.fingerprint:
            self.standing = replace(self.standing, since_best=0)  # or it would stop again at once
        for name, array in self._arrays().items():
            saved.read_into(name, array)
        for name in self._earlier_best():
            shutil.copyfile(saved.file(f"best.{name}"), self._folder / f"{name}.npy")
        if self.standing.judged_step == self.step:
            self.keep_if_best()

    def _arrays(self) -> dict[str, Floats]:
        arrays: dict[str, Floats] = {}
        for name, table in self.workspace.tables.items():
            arrays |= {name: table.rows, f"{name}.state": table.state}
        return arrays

    def _earlier_best(self) -> list[str]:
        """The tables' names, if the best are not the present ones."""
        is_earlier = self._heading.trial is None and self.standing.best_step not in (
            None,
            self.step,
        )
        return list(self.workspace.tables) if is_earlier else []
