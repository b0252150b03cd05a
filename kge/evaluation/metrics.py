"""Turning ranks into metrics, through sums of integers that merge exactly in any order."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np

from kgeflow.arrays import Bools, Floats, Ints
from kgeflow.display import ShownAsFacts
from kgeflow.evaluation.describing import evaluation_html
from kgeflow.models.labels import Labels
from kgeflow.models.scorer import Side

Key = TypeVar("Key")

FIXED_POINT = 2**60  # reciprocal ranks are summed as multiples of its inverse
MODEL = "model"
EMBEDDINGS = "embeddings"
POPULARITY = "popularity"
DEGREE_RANGES = {0: "0", 1: "1-2", 3: "3-9", 10: "10-29", 30: "30-99", 100: "100+"}  # by the least


@dataclass(frozen=True)
class Metrics(ShownAsFacts):
    """How near the top a model ranks the right answers to a set of queries.

    A query is a true triple with its head or its tail hidden, such as (Paris, capital_of, ?). The
    model scores the entities as answers, and the query's rank is the position of the hidden one,
    from 1 for the best. An answer that ties with others gets the mean of their positions.

    Attributes:
        mrr: The mean reciprocal rank: the mean of 1 / rank, from near 0 to a perfect 1. It is the
            usual single figure. A model that always ranks the answer second has 0.5.
        mr: The mean rank. Lower is better. A few very bad ranks can dominate it.
        hits_at_1: The share of the queries, from 0 to 1, whose answer came first.
        hits_at_3: The share whose answer was among the best 3.
        hits_at_10: The share whose answer was among the best 10.
        queries: How many queries were ranked. A triple gives two, one for each end.
    """

    mrr: float
    mr: float
    hits_at_1: float
    hits_at_3: float
    hits_at_10: float
    queries: int


@dataclass(frozen=True)
class Baseline(Metrics):
    """The metrics of a simpler way to rank, on the same queries as an `EvaluationReport`.

    Attributes:
        by_side: The metrics of the queries that hide the "head", and of those that hide the "tail".
        by_relation: The metrics of each relation's queries, by the relation's label.
        by_degree: The metrics by how rare a triple's entities are, as in `EvaluationReport`.
    """

    by_side: dict[str, Metrics]
    by_relation: dict[str, Metrics] = field(repr=False)
    by_degree: dict[str, Metrics] = field(default_factory=dict, repr=False)


@dataclass(frozen=True)
class EvaluationReport(Metrics):
    """What `evaluate` returns: the metrics, a breakdown of them, and how they were measured.

    It has every field of `Metrics`, such as `mrr`, over all the queries. Check `caveats` before
    you compare it with another report or a published figure.

    Attributes:
        seconds: How long the evaluation took.
        split: Which of the dataset's triples were ranked: "train", "valid" or "test".
        unseen_triples: How many of the ranked triples have an entity or a relation that is in no
            training triple. The model has learnt nothing about it, so they lower the metrics.
        skipped_triples: How many triples were not ranked, because the model lacks one of their
            labels. They have no part in the metrics.
        by_side: The metrics of the queries that hide the "head", and of those that hide the "tail".
        by_relation: The metrics of each relation's queries, by the relation's label.
        filtered: Whether a query's other true answers, from any split, were left out of its
            ranking, so that they could not count against the model.
        candidates: How many sampled entities each answer was ranked against, or None for all.
        share: The share of the split's triples that was chosen for ranking. 1 is all of them.
        auc_pr: The area under the precision-recall curve, from 0 to a perfect 1, or None if
            `evaluate` was given no `auc_pr_tails`.
        contaminated: Whether the model, or one that it was warm-started from, may have trained on
            some of these held-out triples, which would flatter it.
        plus_by_degree: How many more candidates were drawn in proportion to their degree.
        before_refit: Whether these are the metrics of a refit model's earlier tables, which have
            not learned the held-out triples. The tables that it serves have.
        relations: The labels of the relations whose triples were ranked, or None for all.
        listed_candidates: How many entities were in a given list of candidates, or None.
        skipped_queries: How many queries were not ranked, because that list lacks their answer.
        by_relation_and_side: For each relation's label, what `by_side` has for all.
        baseline: The metrics of ranking by popularity, if they were asked for. An entity is as
            popular as it is frequent in train, on the hidden side of the query's relation.
        warning: A reason to doubt the metrics, such as too few triples, or None.
        embeddings: For a refined model, the metrics of its embeddings alone. The others are then
            those of `predict`'s ordering, with the second stage.
        typed: Whether each answer was ranked only among entities whose type suits the relation.
        by_degree: The metrics by how many training triples the rarer of a triple's two entities is
            in: "0", "1-2", "3-9", "10-29", "30-99" or "100+". It is empty for an imported model.
    """

    seconds: float
    split: str
    unseen_triples: int
    skipped_triples: int
    by_side: dict[str, Metrics]
    by_relation: dict[str, Metrics] = field(repr=False)
    filtered: bool = True
    candidates: int | None = None
    share: float = 1.0
    auc_pr: float | None = None
    contaminated: bool = False
    plus_by_degree: int = 0
    before_refit: bool = False
    relations: list[str] | None = None
    listed_candidates: int | None = None
    skipped_queries: int = 0
    by_relation_and_side: dict[str, dict[str, Metrics]] = field(default_factory=dict, repr=False)
    baseline: Baseline | None = None
    warning: str | None = None
    embeddings: Baseline | None = None
    typed: bool = False
    by_degree: dict[str, Metrics] = field(default_factory=dict, repr=False)

    @property
    def caveats(self) -> list[str]:
        """A word for each reason why these metrics cannot be compared with the usual ones.

        The words are "unfiltered", "sampled", "listed" or "typed" (the candidates were), "partial"
        (only a share of the triples was ranked) and "contaminated". A standard evaluation has none.
        """
        applies = {
            "unfiltered": not self.filtered,
            "sampled": self.candidates is not None,
            "listed": self.listed_candidates is not None,
            "typed": self.typed,
            "partial": self.share < 1,
            "contaminated": self.contaminated,
        }
        return [word for word in applies if applies[word]]

    def _repr_html_(self) -> str:
        return evaluation_html(self)


@dataclass(frozen=True)
class RankSums:
    """The sums over some queries from which their metrics follow. Adding two of them is exact."""

    queries: int = 0
    doubled_ranks: int = 0  # a tie can give a rank of one half
    reciprocal_ranks: int = 0  # times FIXED_POINT
    hits_at_1: int = 0
    hits_at_3: int = 0
    hits_at_10: int = 0

    @classmethod
    def of(cls, ranks: Floats) -> "RankSums":
        doubled = (2 * ranks).astype(np.int64).ravel()
        reciprocals = sum((2 * FIXED_POINT // doubled).tolist())  # too large for int64
        hits = [int(np.count_nonzero(ranks <= k)) for k in (1, 3, 10)]
        return cls(ranks.size, int(doubled.sum()), reciprocals, *hits)

    def __add__(self, other: "RankSums") -> "RankSums":
        return RankSums(
            *(a + b for a, b in zip(vars(self).values(), vars(other).values(), strict=True))
        )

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
    """The result of one shard, as plain data. It grows with the relations, not with the queries."""

    # By what has ranked, such as MODEL, by the relation's label, and by the side's name.
    sums: dict[tuple[str, str, str], RankSums] = field(default_factory=dict)
    # By what has ranked, and by a key of DEGREE_RANGES.
    degree_sums: dict[tuple[str, int], RankSums] = field(default_factory=dict)
    unseen_triples: int = 0
    skipped_triples: int = 0
    skipped_queries: int = 0

    def add_ranks(self, ranker: str, ranks: Floats, relations: Ints, labels: Labels) -> None:
        """Count the ranks [n, side] of n triples, whose `relations` [n] are ids in `labels`.

        A query that was skipped has the rank NaN.
        """
        for relation in np.unique(relations).tolist():
            for side, own in zip(Side, ranks[relations == relation].T, strict=True):
                key = (ranker, labels[relation], side.name.lower())
                _add(self.sums, key, RankSums.of(own[~np.isnan(own)]))

    def add_ranks_by_degree(self, ranker: str, ranks: Floats, degrees: Ints) -> None:
        """Count the same ranks again, by the `degrees` [n] of the triples' rarer entities."""
        ranges = np.digitize(degrees, list(DEGREE_RANGES)) - 1
        for index, least in enumerate(DEGREE_RANGES):
            own = ranks[ranges == index]
            _add(self.degree_sums, (ranker, least), RankSums.of(own[~np.isnan(own)]))

    @classmethod
    def merge(cls, tallies: Iterable["Tally"]) -> "Tally":
        total = cls()
        for tally in tallies:
            for key, sums in tally.sums.items():
                _add(total.sums, key, sums)
            for degree_key, sums in tally.degree_sums.items():
                _add(total.degree_sums, degree_key, sums)
            total.unseen_triples += tally.unseen_triples
            total.skipped_triples += tally.skipped_triples
            total.skipped_queries += tally.skipped_queries
        return total

    def breakdown(self, ranker: str) -> Baseline:
        """One ranker's metrics: in all, by side, by relation and by degree."""
        total = RankSums()
        by_side: dict[str, RankSums] = defaultdict(RankSums)
        by_relation: dict[str, RankSums] = defaultdict(RankSums)
        for (name, relation, side), sums in self.sums.items():
            if name == ranker:
                total += sums
                by_side[side] += sums
                by_relation[relation] += sums
        by_degree = {
            DEGREE_RANGES[least]: sums.metrics()
            for (name, least), sums in sorted(self.degree_sums.items())
            if name == ranker
        }
        return Baseline(
            **vars(total.metrics()),
            by_side=_by_name(by_side),
            by_relation=_by_name(by_relation),
            by_degree=by_degree,
        )

    def by_relation_and_side(self, ranker: str) -> dict[str, dict[str, Metrics]]:
        metrics: dict[str, dict[str, Metrics]] = {}
        for (name, relation, side), sums in sorted(self.sums.items()):
            if name == ranker:
                metrics.setdefault(relation, {})[side] = sums.metrics()
        return metrics


def _add(groups: dict[Key, RankSums], key: Key, sums: RankSums) -> None:
    if sums.queries:
        groups[key] = groups[key] + sums if key in groups else sums


def _by_name(groups: Mapping[str, RankSums]) -> dict[str, Metrics]:
    return {name: groups[name].metrics() for name in sorted(groups)}


def average_precision(scores: Floats, is_true: Bools) -> float:
    """The area under the precision-recall curve, as a sum of steps. Tied scores make one step."""
    _, steps = np.unique(-scores, return_inverse=True)
    true_counts = np.bincount(steps, is_true)
    precisions = np.cumsum(true_counts) / np.cumsum(np.bincount(steps))
    return float(true_counts @ precisions / true_counts.sum())
