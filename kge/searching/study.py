"""A search's record of its trials, from which Optuna chooses the next and judges a running one.

It is a journal in the search's folder, which threads and machines can share.
"""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import optuna
from filelock import FileLock
from optuna.storages import JournalStorage
from optuna.storages.journal import JournalFileBackend
from optuna.trial import FrozenTrial, TrialState

from kgeflow.io.folders import Json, fingerprint_of
from kgeflow.searching.options import Strategy
from kgeflow.searching.space import Space, tidy
from kgeflow.searching.trial import Trial
from kgeflow.settings.overrides import Overrides

JOURNAL = "journal.log"
LOCK_TIMEOUT_SECONDS = 600
RANDOM_TRIALS = 5  # before TPE has enough to go by
TRIALS_BEFORE_PRUNING = 2  # complete ones


@dataclass(frozen=True)
class StartedTrial:
    """A trial that a shard has taken on."""

    number: int
    settings: Overrides
    handle: optuna.Trial

    def is_hopeless(self, mrrs: list[float]) -> bool:
        """Whether its validations so far are below most complete trials' at the same share."""
        self.handle.report(mrrs[-1], len(mrrs))
        return self.handle.should_prune()


class Study:
    """Hands out trials, and keeps how they ended. Each thread or process opens its own."""

    def __init__(self, folder: Path, space: Space, strategy: Strategy) -> None:
        optuna.logging.disable_default_handler()  # or it would print each trial too
        self._space = space
        self._strategy = strategy
        # Optuna's own lock is a file that outlives a killed process.
        journal_lock: Any = FileLock(folder / "journal.lock", timeout=LOCK_TIMEOUT_SECONDS)
        self._turn = FileLock(folder / "turn.lock", timeout=LOCK_TIMEOUT_SECONDS)
        median = optuna.pruners.MedianPruner(TRIALS_BEFORE_PRUNING)
        self._study = optuna.create_study(
            storage=JournalStorage(JournalFileBackend(str(folder / JOURNAL), journal_lock)),
            study_name="search",
            direction="maximize",
            pruner=median if strategy == "tpe" else optuna.pruners.NopPruner(),
            load_if_exists=True,
        )

    @property
    def seconds(self) -> float:
        """The search's time up to the end of its latest trial."""
        return float(self._study.user_attrs.get("seconds", 0))

    def trials(self) -> list[Trial]:
        """Those that have ended."""
        ended = [Trial(**each.user_attrs["trial"]) for each in self._ended()]
        return sorted(ended, key=lambda trial: trial.number)

    def curves_of(self, number: int) -> Json:
        return next(
            dict(each.user_attrs["curves"])
            for each in self._ended()
            if each.user_attrs["number"] == number
        )

    def enqueue(self, points: list[Overrides]) -> None:
        """Have trials with these values come next, unless there have been such."""
        for point in points:
            self._study.enqueue_trial(point, skip_if_exists=True)

    def requeue_unfinished(self, shard: int | None = None) -> None:
        """Have the trials that a stopped search or a lost shard left running start again."""
        with self._turn:
            for each in self._in_states(TrialState.RUNNING):
                if shard in (None, each.user_attrs.get("shard")):
                    number = {"number": each.user_attrs.get("number")}
                    self._study.enqueue_trial(each.params, number)
                    self._study.tell(each.number, state=TrialState.FAIL)

    def start_trial(self, shard: int, limit: float, seed: int) -> StartedTrial | None:
        """Take on the next trial, unless so many have started."""
        with self._turn:
            if len(self._ended()) + len(self._in_states(TrialState.RUNNING)) >= limit:
                return None
            last = max(
                (each.user_attrs.get("number") or 0 for each in self._in_states()), default=0
            )
            self._study.sampler = self._sampler(int(fingerprint_of([seed, last])[:8], 16))
            handle = self._study.ask(self._space)
            number = handle.user_attrs.get("number") or last + 1
            handle.set_user_attr("number", number)
            handle.set_user_attr("shard", shard)
        return StartedTrial(number, tidy(handle.params, self._space), handle)

    def end_trial(self, started: StartedTrial, trial: Trial, curves: Json, seconds: float) -> None:
        """Record a trial, which ended so many `seconds` into the search."""
        started.handle.set_user_attr("trial", asdict(trial))
        started.handle.set_user_attr("curves", curves)
        if trial.state == "complete":
            self._study.tell(started.handle, trial.validation_mrr)
        else:  # TPE would learn nothing from one that is marked as failed, and try its like again
            self._study.tell(started.handle, state=TrialState.PRUNED)
        self._study.set_user_attr("seconds", seconds)

    def importances(self) -> dict[str, float]:
        """Each setting's share in what sets the best trials apart, or nothing if they are too few.

        It is PED-ANOVA (Watanabe, Bansal and Hutter 2023), over the pruned and failed trials too.
        """
        varied = [key for key, values in self._space.items() if not values.single()]
        trials = self.trials()
        if len(trials) < RANDOM_TRIALS or not varied:
            return {}
        study = optuna.create_study(direction="maximize")
        for trial in trials:
            mrr = trial.validation_mrr or 0
            study.add_trial(
                optuna.create_trial(params=trial.settings, distributions=self._space, value=mrr)
            )
        best_third = optuna.importance.PedAnovaImportanceEvaluator(target_quantile=1 / 3)
        return optuna.importance.get_param_importances(study, evaluator=best_third, params=varied)

    def _sampler(self, seed: int) -> optuna.samplers.BaseSampler:
        """A new one for each trial, since a resumed one would repeat its first draws."""
        if self._strategy == "random":
            return optuna.samplers.RandomSampler(seed)
        return optuna.samplers.TPESampler(n_startup_trials=RANDOM_TRIALS, seed=seed)

    def _ended(self) -> list[FrozenTrial]:
        return self._in_states(TrialState.COMPLETE, TrialState.PRUNED)

    def _in_states(self, *states: TrialState) -> list[FrozenTrial]:
        return self._study.get_trials(deepcopy=False, states=states or None)
