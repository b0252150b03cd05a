"""How a model fares beside the champion before it, on test triples that are new to both."""

from dataclasses import dataclass
from pathlib import Path

from kgeflow.data.dataset import Dataset
from kgeflow.evaluation.compare import Comparison, ModelPair
from kgeflow.evaluation.metrics import Metrics, RankSums
from kgeflow.models.folder import StoredModel, before_refit
from kgeflow.reporting.verdict import Z_SCORE

MAX_TRIPLES = 2000


@dataclass(frozen=True)
class BesideChampion:
    """Both models' metrics on the same queries, and whether they differ by more than chance."""

    own: Metrics
    champion: Metrics
    comparison: Comparison

    @property
    def outcome(self) -> str:
        if abs(self.comparison.loss) <= Z_SCORE * self.comparison.standard_error:
            return "cannot be told apart from"
        return "is worse than" if self.comparison.loss > 0 else "is better than"


def compare_with_champion(
    model: StoredModel, champion: Path, dataset: Dataset
) -> BesideChampion | None:
    """Return None if no test triple is known to be new to both."""
    # A refit champion may have learned them all. Its earlier tables then stand in for it.
    for folder in dict.fromkeys([champion, before_refit(champion)]):
        pair = ModelPair(model, StoredModel.open(folder), dataset)
        if ranks := pair.rank_on("test", MAX_TRIPLES):
            own = RankSums.of(ranks.challenger).metrics()
            theirs = RankSums.of(ranks.champion).metrics()
            return BesideChampion(own, theirs, Comparison.of(*ranks))
    return None
