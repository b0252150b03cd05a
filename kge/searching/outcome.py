"""What a search leaves: its winner's settings as a file, and a report on its trials."""

from pathlib import Path
from typing import NamedTuple

from kgeflow.errors import TrainingError
from kgeflow.io.atomic import atomic_file
from kgeflow.reporting.templates import write_page
from kgeflow.searching.job import Search
from kgeflow.searching.space import choices_of
from kgeflow.searching.study import Study
from kgeflow.searching.trial import Trial, best_first
from kgeflow.settings.overrides import Overrides, format_config, merge_overrides

CONFIG = "best.toml"
REPORT = "report.html"


class Outcome(NamedTuple):
    """A search's trials and its winner, with the files that were written."""

    trials: list[Trial]
    best: Trial
    settings: Overrides  # which train the winner
    config: Path
    report: Path
    seconds: float


def write_outcome(search: Search, folder: Path, name: str) -> Outcome:
    study = Study(folder, search.space, search.options.strategy)
    trials = study.trials()
    best = best_of(trials)
    # Without the last, a run would tune the winner's settings further.
    settings = merge_overrides(search.overrides, best.settings, {"train.trials": 0})
    heading = (
        f"Trial {best.number} of a search for {name}: validation MRR {best.validation_mrr:.4f}"
    )
    with atomic_file(folder / CONFIG) as draft:
        draft.write_text(format_config(settings, heading) + "\n", encoding="utf-8")
    _write_report(search, study, best, folder, name)
    return Outcome(trials, best, settings, folder / CONFIG, folder / REPORT, study.seconds)


def best_of(trials: list[Trial]) -> Trial:
    """The complete trial with the highest MRR. If time let none end, it is the best pruned one."""
    measured = [trial for trial in trials if trial.validation_mrr is not None]
    if not measured:
        raise TrainingError(
            f"All {len(trials)} trials failed, so change the space or the settings. "
            f"The first one's error was: {trials[0].note}"
        )
    return max(measured, key=lambda trial: (trial.state == "complete", trial.validation_mrr))


def _write_report(search: Search, study: Study, best: Trial, folder: Path, name: str) -> None:
    from kgeflow.reporting.charts import draw_trials  # matplotlib is slow to import

    trials = study.trials()
    measured = [trial for trial in trials if trial.validation_mrr is not None]
    mrrs = [trial.validation_mrr or 0.0 for trial in measured]
    is_complete = [trial.state == "complete" for trial in measured]

    def draw(key: str, values: list[float] | list[str], is_log: bool = False) -> str:
        return draw_trials(
            key.replace(".", "-"), f"MRR by {key}", values, mrrs, is_complete, is_log
        )

    importances = study.importances()
    charts = {}
    for key in importances or search.space:
        values = [trial.settings[key] for trial in measured]
        if choices_of(search.space, key):
            charts[key] = draw(key, list(map(str, values)))
        else:
            charts[key] = draw(key, values, vars(search.space[key])["log"])
    train = search.default.settings.train
    write_page(
        "search.html",
        folder / REPORT,
        title=f"Search for {name}",
        trials=best_first(trials),
        best=best,
        keys=list(search.space),
        given=search.overrides,
        config=folder / CONFIG,
        seconds=study.seconds,
        validation_triples=min(train.validation_triples, search.default.graph.valid_triples),
        progress=draw("trial", [float(trial.number) for trial in measured]),
        importances=importances,
        charts=charts,
    )
