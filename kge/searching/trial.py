"""The record of one of a search's trials. It is apart from Optuna, which is slow to import."""

from dataclasses import dataclass
from typing import Any, Literal

from kgeflow.settings.overrides import format_overrides

Ending = Literal["complete", "pruned", "failed"]


@dataclass(frozen=True)
class Trial:
    """One training of a search, and how it did.

    Attributes:
        number: Its place among the search's trials, from 1.
        settings: Its values of the settings that are searched, by dotted key.
        validation_mrr: Its best MRR on the sampled validation triples, or null if it failed.
        state: `complete`; `pruned` if it was stopped early; or `failed`.
        seconds: How long it took.
        note: Why it was pruned or failed, or which earlier trial it repeats.
    """

    number: int
    settings: dict[str, Any]
    validation_mrr: float | None
    state: Ending
    seconds: float
    note: str | None = None

    @property
    def summary(self) -> str:
        """The trial in a line."""
        result = "failed" if self.validation_mrr is None else f"has MRR {self.validation_mrr:.4f}"
        line = f"Trial {self.number} {result}, with {format_overrides(self.settings)}."
        return f"{line} {self.note}" if self.note else line


def best_first(trials: list[Trial]) -> list[Trial]:
    """Sort trials by their MRRs, with the failed ones last."""
    return sorted(trials, key=lambda trial: -(trial.validation_mrr or -1))
