"""The progress of a whole flow run, in its title and its log, which Prefect's UI keeps fresh."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import NamedTuple

from prefect import get_run_logger

from kgeflow.flows.run_page.title import set_title
from kgeflow.runtime.progress import Progress, Ticker, format_duration, watch_progress
from kgeflow.tasks.store.paths import read_note, write_note

NOTE = "stage-seconds"
MIN_SHARE_TO_EXTRAPOLATE = 0.1
SECONDS_BETWEEN_TITLES = 4
# Lines come less often as a run goes on, or those of a long run would bury the rest of its log.
MIN_SECONDS_BETWEEN_LINES = 4
MAX_SECONDS_BETWEEN_LINES = 45


class Stage(NamedTuple):
    """A part of a run, as a person sees it."""

    title: str
    weight: float  # its usual part of the run's time
    is_counted: bool = False  # whether a `Progress` in it tells how much of it is done
    steps: tuple[str, ...] = ()  # or else the titles of those that it has, of about equal length


READING = Stage("reading", 5)
SEARCHING = Stage("searching", 200, is_counted=True)
TRAINING = Stage("training", 55, is_counted=True)
REFINING = Stage("refining", 20, steps=("mine rules", "propose", "fit trees", "judge the trees"))
EVALUATING = Stage("evaluating", 10, is_counted=True)
PUBLISHING = Stage("publishing", 10)
VERSION_STAGES = (TRAINING, REFINING, EVALUATING, PUBLISHING)


class Position(NamedTuple):
    """Where a run stands."""

    percent: int
    time_left: str | None  # as in "about 3 minutes left"
    stage: str
    detail: str

    @property
    def brief(self) -> str:
        return f"{self.percent} %, {self.time_left or self.stage}"

    @property
    def line(self) -> str:
        left = f", with {self.time_left}" if self.time_left else ""
        return f"{self.percent} % of the run is done{left}. {self.detail}."


class RunProgress:
    """Follows a run through its stages, and estimates how much of it is done and left.

    The present stage's time comes from its own rate, and that of later ones from `usual_seconds`.
    """

    def __init__(self, stages: Sequence[Stage], usual_seconds: dict[str, float]) -> None:
        self.seconds: dict[str, float] = {}  # of the stages that have ended
        self._stages = stages
        self._usual_seconds = usual_seconds
        self._stage = stages[0]
        self._stage_started_at = time.monotonic()
        self._step: Progress | None = None  # the latest of this stage
        self._share = 0.0

    def start(self, stage: Stage) -> None:
        self.end_stage()
        self._step = None
        self._stage = stage
        self._stage_started_at = time.monotonic()

    def end_stage(self) -> None:
        self.seconds[self._stage.title] = time.monotonic() - self._stage_started_at

    def follow(self, step: Progress) -> None:
        self._step = step

    def estimate(self) -> Position:
        stage, step = self._stage, self._step
        index = self._stages.index(stage)
        share, seconds = self._estimate_stage(stage, step)
        weights = [each.weight for each in self._stages]
        done = (sum(weights[:index]) + share * stage.weight) / sum(weights)
        self._share = max(self._share, min(done, 0.99))

        left = None
        if seconds is not None:
            later = [self._usual_seconds.get(each.title) for each in self._stages[index + 1 :]]
            if None in later:
                left = f"about {format_duration(max(1, seconds))} of {stage.title} left"
            else:
                left = f"about {format_duration(max(1, seconds + sum(filter(None, later))))} left"
        place = f"Stage {index + 1} of {len(self._stages)} is {stage.title}"
        detail = f" ({step.summary})" if step and not step.is_closed else ""
        return Position(round(100 * self._share), left, stage.title, place + detail)

    def _estimate_stage(self, stage: Stage, step: Progress | None) -> tuple[float, float | None]:
        """The share of a stage that is done, and the seconds that are left if anything tells."""
        if stage.is_counted and step and (left := step.seconds_left_of_stage) is not None:
            return step.share_of_stage, left
        spent = time.monotonic() - self._stage_started_at
        if step and step.title in stage.steps:
            share = (stage.steps.index(step.title) + step.share) / len(stage.steps)
            if share >= MIN_SHARE_TO_EXTRAPOLATE:
                return share, spent * (1 - share) / share
        usual = self._usual_seconds.get(stage.title, 0)
        if spent >= usual:
            return 0, None
        return 0 if stage.is_counted else spent / usual, usual - spent


@contextmanager
def show_progress(model: str, stages: Sequence[Stage]) -> Iterator[RunProgress]:
    """Show the run's progress until the block ends. Its first stage starts now."""
    noted = read_note(model, NOTE)
    progress = RunProgress(stages, noted if isinstance(noted, dict) else {})
    logger = get_run_logger()  # kgeflow's own log would repeat the lines in a terminal
    started_at = next_line_at = time.monotonic()

    def show() -> None:
        nonlocal next_line_at
        position = progress.estimate()
        if (now := time.monotonic()) >= next_line_at:
            logger.info("%s", position.line)
            pause = max(MIN_SECONDS_BETWEEN_LINES, (now - started_at) / 10)
            next_line_at = now + min(pause, MAX_SECONDS_BETWEEN_LINES)
        set_title(model, f"{model}: {position.brief}")

    set_title(model, model)
    ticker = Ticker(show, SECONDS_BETWEEN_TITLES)
    try:
        with watch_progress(progress.follow):
            yield progress
    finally:
        ticker.stop(SECONDS_BETWEEN_TITLES)


def remember_durations(model: str, progress: RunProgress) -> None:
    """Keep the stages' times, for the estimates of the model's next run."""
    progress.end_stage()
    with suppress(OSError):
        write_note(model, NOTE, progress.seconds)
