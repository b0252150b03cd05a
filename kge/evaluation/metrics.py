"""From ranks to metrics, through sums of integers that merge exactly in any order."""

from collections.abc import Iterable
from dataclasses import astuple, dataclass, field

import numpy as np

from kgeflow.arrays import Floats, Ints
from kgeflow.models.labels import Labels
from kgeflow.models.scorer import Side

FIXED_POINT = 2**60  # reciprocal ranks are summed as multiples of its inverse


@dataclass(frozen=True)
class Metrics:
    """Ties take the mean rank."""

    mrr: float
    mr: float
    hits_at_1: float
    hits_at_3: float
    hits_at_10: float
    queries: int


@dataclass(frozen=True)
class EvaluationReport(Metrics):
    seconds: float
    split: str
    unseen_triples: int  # ranked, though an entity of theirs is absent from train
    skipped_triples: int  # not ranked, because the model lacks one of their labels
    by_side: dict[str, Metrics]
    by_relation: dict[str, Metrics] = field(repr=False)
    filtered: bool = True  # by the known answers in train, valid and test
    candidates: int | None = None  # how many were sampled; None is all entities
    share: float = 1.0  # of the split's triples
    auc_pr: float | None = None  # over a list of tails, if one was given
    contaminated: bool = False  # the model or an ancestor may have trained on the split
    plus_by_degree: int = 0  # how many further candidates were drawn by their degree

    @property
    def caveats(self) -> list[str]:
        """A word for each reason why these metrics cannot be compared with the usual ones."""
        applies = {
            "unfiltered": not self.filtered,
            "sampled": self.candidates is not None,
            "partial": self.share < 1,
            "contaminated": self.contaminated,
        }
        return [word for word in applies if applies[word]]


@dataclass(frozen=True)
class RankSums:
    queries: int = 0
    doubled_ranks: int = 0
    reciprocal_ranks: int = 0
    hits_at_1: int = 0
    hits_at_3: int = 0
    hits_at_10: int = 0

    @classmethod
    def of(cls, ranks: Floats) -> "RankSums":
        doubled = (2 * ranks).astype(np.int64).ravel()
        reciprocals = sum((2 * FIXED_POINT // doubled).tolist())  # too large for int64
        hits = (int(np.count_nonzero(ranks <= k)) for k in (1, 3, 10))
        return cls(ranks.size, int(doubled.sum()), reciprocals, *hits)

    def __add__(self, other: "RankSums") -> "RankSums":
        return RankSums(*map(sum, zip(astuple(self), astuple(other), strict=True)))

    def metrics(self) -> Metrics:
        return Metrics(
            mrr=self.reciprocal_ranks / (FIXED_POINT * self.queries),
            mr=self.doubled_ranks / (2 * self.queries),
            hits_at_1=self.hits_at_1 / self.queries,
            hits_at_3=self.hits_at_3 / self.queries,
            hits_at_10=self.hits_at_10 / self.queries,
            queries=self.queries,
        )


@dataclass
class Tally:
    """What a shard found. Its size follows the number of relations, not of queries."""

    by_side: dict[str, RankSums] = field(default_factory=dict)
    by_relation: dict[str, RankSums] = field(default_factory=dict)
    unseen_triples: int = 0
    skipped_triples: int = 0

    def add_ranks(self, ranks: Floats, relations: Ints, labels: Labels) -> None:
        for side in Side:
            _add(self.by_side, side.name.lower(), RankSums.of(ranks[:, side]))
        for relation in np.unique(relations).tolist():
            _add(self.by_relation, labels[relation], RankSums.of(ranks[relations == relation]))

    @classmethod
    def merged(cls, tallies: Iterable["Tally"]) -> "Tally":
        total = cls()
        for tally in tallies:
            for side, sums in tally.by_side.items():
                _add(total.by_side, side, sums)
            for relation, sums in tally.by_relation.items():
                _add(total.by_relation, relation, sums)
            total.unseen_triples += tally.unseen_triples
            total.skipped_triples += tally.skipped_triples
        return total

    def report(self, split: str, seconds: float) -> EvaluationReport:
        return EvaluationReport(
            **vars(sum(self.by_side.values(), RankSums()).metrics()),
            seconds=seconds,
            split=split,
            unseen_triples=self.unseen_triples,
            skipped_triples=self.skipped_triples,
            by_side=_metrics_of(self.by_side),
            by_relation=_metrics_of(self.by_relation),
        )


def _add(groups: dict[str, RankSums], name: str, sums: RankSums) -> None:
    groups[name] = groups[name] + sums if name in groups else sums


def _metrics_of(groups: dict[str, RankSums]) -> dict[str, Metrics]:
    return {name: groups[name].metrics() for name in sorted(groups)}
