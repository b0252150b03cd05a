"""Ranking over torchrun's ranks. They split the candidates, so none reads the whole table."""

from typing import TYPE_CHECKING

import numpy as np

from kgeflow.arrays import Floats, Ints
from kgeflow.evaluation.queries import Queries
from kgeflow.evaluation.ranking import Ranker
from kgeflow.evaluation.sieves import Sieve
from kgeflow.models.scorer import Scorer

if TYPE_CHECKING:
    from kgeflow.cluster.team import Team


class SpreadRanker(Ranker):
    def __init__(
        self, scorer: Scorer, tables: dict[str, Floats], sieve: Sieve, team: "Team", entities: int
    ) -> None:
        super().__init__(scorer, tables, sieve, team.pulse.heed)
        self._team, self._own = team, team.stretch_of(entities)

    def ranks(self, queries: Queries, candidates: Ints) -> Floats:
        """The counts of those above and tied are whole or halves, so their sum is exact."""
        own = slice(*np.searchsorted(candidates, (self._own.start, self._own.stop)))
        ranks: Floats = 1 + self._team.stacked(super().ranks(queries, candidates[own]) - 1).sum(0)
        return ranks
