"""Where a model is weak: its metrics by relation and by degree, beside popularity's."""

from collections.abc import Mapping
from typing import NamedTuple

from kgeflow.evaluation.metrics import EvaluationReport, Metrics
from kgeflow.models.labels import Labels

ENOUGH_QUERIES = 20


class Group(NamedTuple):
    """Some of the test queries, such as one relation's."""

    name: str
    metrics: Metrics
    baseline: Metrics | None

    @property
    def has_enough(self) -> bool:
        return self.metrics.queries >= ENOUGH_QUERIES

    @property
    def is_weak(self) -> bool:
        """Whether it has enough queries to say that popularity does as well."""
        return bool(self.has_enough and self.baseline and self.metrics.mrr <= self.baseline.mrr)


def by_relation(report: EvaluationReport, relations: Labels) -> list[Group]:
    """The lowest MRR comes first. Relations with too few queries to tell come last."""
    groups = _pair(report.by_relation, report.baseline.by_relation if report.baseline else {})
    named = [own._replace(name=relations.readable(relations.id_of(own.name))) for own in groups]
    return sorted(named, key=lambda group: (not group.has_enough, group.metrics.mrr))


def by_degree(report: EvaluationReport) -> list[Group]:
    """The rarest entities come first."""
    return _pair(report.by_degree, report.baseline.by_degree if report.baseline else {})


def _pair(own: Mapping[str, Metrics], baseline: Mapping[str, Metrics]) -> list[Group]:
    return [Group(name, metrics, baseline.get(name)) for name, metrics in own.items()]
