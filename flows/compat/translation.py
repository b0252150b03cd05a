"""Translates a peer's command into kgeflow's terms, where both peers need the same.

That is the settings for training, the options for ranking, and the equivalent `kgeflow` command
lines, which are logged so that a user can move on to them.
"""

import secrets
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from kgeflow.data.dataset import Dataset
from kgeflow.errors import InputError
from kgeflow.evaluation.evaluator import Evaluation
from kgeflow.evaluation.metrics import Metrics
from kgeflow.models.folder import StoredModel
from kgeflow.runtime.progress import log
from kgeflow.settings.derived import check_consistent
from kgeflow.settings.overrides import Overrides, merge_overrides, parse_assignment, section
from kgeflow.settings.schema import EvaluationSettings

WORK_FOLDER = "kgeflow"  # for kgeflow's own files, inside a peer's output folder
SETTABLE_SECTIONS = ("train.", "partition.", "negatives.", "loss.", "regularizer.")  # by --set
PEER_METRICS = {
    "MRR": "mrr",
    "MR": "mr",
    "HITS@1": "hits_at_1",
    "HITS@3": "hits_at_3",
    "HITS@10": "hits_at_10",
}
# Both peers train without learning rate decay, and keep the last model and not the best.
PEER_OVERRIDES = {
    "train.lr_decay_share": 0,
    "train.validate_every": 0,
    "train.precision": "fp32",
    "regularizer.name": "lp",
}


def training_overrides(translated: Overrides, assignments: Sequence[str]) -> Overrides:
    """Merge what both peers do, the settings translated from flags, and --set, in that order."""
    # The peers draw a new seed for each run, and users count on that for their error bars.
    seed = {"train.seed": secrets.randbelow(2**31)}
    assigned = merge_overrides(*map(parse_assignment, assignments))
    for key in assigned:
        if not key.startswith(SETTABLE_SECTIONS):
            raise InputError(f"Setting {key} cannot be given here. Use the command's own flags.")
    overrides = merge_overrides(PEER_OVERRIDES, seed, translated, assigned)
    check_consistent(overrides)
    return overrides


class RankingOptions(NamedTuple):
    """How to rank a split: the options of `kgeflow evaluate`."""

    device: str
    candidates: int | None = None
    plus_by_degree: int = 0
    filtered: bool = True
    share: float = 1.0
    shards: int | None = None

    def evaluation(self, model: StoredModel, dataset: Dataset, split: str) -> Evaluation:
        """Set up the evaluation of a model on a split."""
        values = {k: v for k, v in self._asdict().items() if k in EvaluationSettings.model_fields}
        overrides = merge_overrides({"evaluation": values})
        settings = section(overrides, "evaluation", EvaluationSettings)
        return Evaluation(model, dataset.path, split, self.shards, settings, self.device)

    def evaluate_words(self, model: Path, dataset: Path, split: str = "test") -> list[object]:
        """Return the words after `kgeflow` that run the same evaluation."""
        words: list[object] = ["evaluate", model, dataset, "--split", split]
        if self.candidates:
            words += ["--candidates", self.candidates]
        if self.plus_by_degree:
            words += ["--plus-by-degree", self.plus_by_degree]
        if not self.filtered:
            words.append("--unfiltered")
        if self.share < 1:
            words += ["--share", self.share]
        return [*words, "--device", self.device]


def peer_metrics(metrics: Metrics) -> dict[str, float]:
    """Return the metrics under the names that both peers print."""
    return {name: getattr(metrics, key) for name, key in PEER_METRICS.items()}


def check_trained_on(model: StoredModel, dataset: Dataset) -> None:
    """Refuse a dataset that has an entity or a relation that the model lacks."""
    for kind in ("entities", "relations"):
        labels = getattr(dataset, kind)
        unknown = (getattr(model, kind).ids_of(labels) < 0) & labels.active
        if unknown.any():
            raise InputError(
                f"The model in {model.path} was not trained on this graph: it lacks "
                f"{unknown.sum():,} of its {len(labels):,} {kind}, such as "
                f"{labels[int(unknown.argmax())]!r}. Give the data that it was trained on."
            )


def train_words(dataset: Path, model: Path, overrides: Overrides) -> list[object]:
    """Return the words after `kgeflow` that train with exactly these settings."""
    words: list[object] = ["train", dataset, "--out", model]
    for key, value in sorted(overrides.items()):
        words += ["--set", f"{key}={str(value).lower() if isinstance(value, bool) else value}"]
    return words


def shell_line(words: Sequence[object]) -> str:
    return shlex.join(["kgeflow", *map(str, words)])


def log_equivalent_commands(*lines: Sequence[object], is_exact: bool = True) -> None:
    """Log the `kgeflow` commands that do what the peer's command does, or come nearest to it."""
    title = f"The {'same' if is_exact else 'nearest'} in kgeflow's own commands:"
    log.info("\n  ".join([title, *map(shell_line, lines)]))


def print_lines(*lines: str) -> None:
    print(*lines, sep="\n", flush=True)


def print_metrics(template: str, metrics: Metrics) -> None:
    """Print a line for each metric. The template has a {} for its name and one for its value."""
    print_lines(*(template.format(*pair) for pair in peer_metrics(metrics).items()))
