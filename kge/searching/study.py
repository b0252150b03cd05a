"""A search's record of its trials, from which Optuna chooses the next and judges a running one.

It is a journal in the search's folder, which threads and machines can share.
"""

import math
import random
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
from kgeflow.searching.space import Space, choices_of, count_points, tidy
from kgeflow.searching.trial import Trial
from kgeflow.settings.overrides import Overrides

JOURNAL = "journal.log"
LOCK_TIMEOUT_SECONDS = 600
TRIALS_BEFORE_TPE = 3  # until then, the sampler draws at random
MIN_TRIALS_FOR_IMPORTANCES = 5
TRIALS_BEFORE_PRUNING = 2  # complete ones
# Optuna ignores a trial that is marked as failed, so that marks one which was put back or skipped.
STARTED = (TrialState.RUNNING, TrialState.COMPLETE, TrialState.PRUNED)


@dataclass(frozen=True)
class StartedTrial:
    """A trial that a shard has taken on."""

    number: int
    settings: Overrides
    handle: optuna.Trial

    def is_hopeless(self, quarter: int, mrr: float) -> bool:
        """Note a validation, and tell whether most complete trials did better at that quarter."""
        self.handle.report(mrr, quarter)
        return self.handle.should_prune()


class Study:
    """Hands out trials, and keeps how they ended. Each thread or process opens its own."""

    def __init__(self, folder: Path, space: Space, strategy: Strategy) -> None:
        optuna.logging.disable_default_handler()  # or it would print each trial too
        self._folder = folder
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

    def restarted(self) -> "Study":
        """The same study without any trial."""
        (self._folder / JOURNAL).unlink()
        return Study(self._folder, self._space, self._strategy)

    def trials(self) -> list[Trial]:
        """Those that have ended, or were paused by the time limit."""
        ended = [Trial(**each.user_attrs["trial"]) for each in self._recorded()]
        return sorted(ended, key=lambda trial: trial.number)

    def curves_of(self, number: int) -> Json:
        return next(
            dict(each.user_attrs["curves"])
            for each in self._recorded()
            if each.user_attrs["number"] == number
        )

    def enqueue(self, points: list[Overrides]) -> None:
        """Have trials with these values come next, unless there have been such."""
        for point in points:
            self._study.enqueue_trial(point, skip_if_exists=True)

    def requeue_unfinished(self, shard: int | None = None) -> None:
        """Have the trials that a stop, a time limit or a lost shard left unfinished start again."""
        with self._turn:
            for each in self._in_states(TrialState.RUNNING):
                if shard in (None, each.user_attrs.get("shard")):
                    number = {"number": each.user_attrs.get("number")}
                    self._study.enqueue_trial(each.params, number)
                    self._study.tell(each.number, state=TrialState.FAIL)

    def start_trial(self, shard: int, limit: float, seed: int) -> StartedTrial | None:
        """Take on the next trial, unless so many have started."""
        with self._turn:
            if len(self._in_states(*STARTED)) >= limit:
                return None
            last = max([0, *(each.user_attrs.get("number") or 0 for each in self._in_states())])
            own_seed = int(fingerprint_of([seed, last])[:8], 16)
            self._study.sampler = self._sampler(own_seed)
            handle = self._ask_for_new_point(own_seed)
            number = handle.user_attrs.get("number") or last + 1
            handle.set_user_attr("number", number)
            handle.set_user_attr("shard", shard)
        return StartedTrial(number, tidy(handle.params, self._space), handle)

    def record(self, started: StartedTrial, trial: Trial, curves: Json, seconds: float) -> None:
        """Keep how a trial stands, so many `seconds` into the search."""
        started.handle.set_user_attr("curves", curves)
        started.handle.set_user_attr("trial", asdict(trial))
        self._study.set_user_attr("seconds", seconds)

    def end_trial(self, started: StartedTrial, trial: Trial) -> None:
        """A failed trial counts as pruned, so that the sampler learns to avoid its like."""
        if trial.state == "complete":
            self._study.tell(started.handle, trial.validation_mrr)
        else:
            self._study.tell(started.handle, state=TrialState.PRUNED)

    def importances(self) -> dict[str, float]:
        """Each setting's share in what sets the best trials apart, or nothing if they are too few.

        It is PED-ANOVA (Watanabe, Bansal and Hutter 2023), over the pruned and failed trials too.
        """
        varied = [key for key, values in self._space.items() if not values.single()]
        trials = self.trials()
        if len(trials) < MIN_TRIALS_FOR_IMPORTANCES or not varied:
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
        return optuna.samplers.TPESampler(n_startup_trials=TRIALS_BEFORE_TPE, seed=seed)

    def _ask_for_new_point(self, seed: int) -> optuna.Trial:
        """Among few choices, a sampler repeats itself. Any that is untried then comes first."""
        tried = {fingerprint_of(each.params) for each in self._in_states(*STARTED)}
        handle = self._study.ask(self._space)
        is_repeat = fingerprint_of(handle.params) in tried and "number" not in handle.user_attrs
        if not (is_repeat and len(tried) < count_points(self._space) < math.inf):
            return handle
        self._study.tell(handle, state=TrialState.FAIL)
        generator = random.Random(seed)
        point = handle.params
        while fingerprint_of(point) in tried:
            point = {key: generator.choice(choices_of(self._space, key)) for key in self._space}
        self._study.enqueue_trial(point)
        return self._ask_for_new_point(seed)

    def _recorded(self) -> list[FrozenTrial]:
        return [each for each in self._in_states(*STARTED) if "trial" in each.user_attrs]

    def _in_states(self, *states: TrialState) -> list[FrozenTrial]:
        return self._study.get_trials(deepcopy=False, states=states or None)
