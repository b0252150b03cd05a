"""Whether an entity is of the kind that answers a relation, judged by its other relations."""

from dataclasses import dataclass

import numpy as np

from ...arrays import Floats, Ints, positions_in
from .graph import Graph

RELATIONS_PER_ENTITY = 24


@dataclass(frozen=True)
class Roles:
    """For two relations, the share of the entities with the second that have the first too."""

    keys: Ints  # sorted: first << 32 | second
    shares: Floats

    @classmethod
    def count(cls, graph: Graph, entities: Ints) -> "Roles":
        owners, groups = graph.groups_of(entities, RELATIONS_PER_ENTITY)
        firsts = graph.group_relations[groups].astype(np.int64)
        pairs, others = graph.groups_of(entities[owners], RELATIONS_PER_ENTITY)
        keys, counts = np.unique_counts(firsts[pairs] << 32 | graph.group_relations[others])
        shares = counts / (np.bincount(firsts)[keys & (2**32 - 1)] + 1)
        return cls(keys, shares.astype(np.float32))

    def fit(self, graph: Graph, entities: Ints, relations: Ints) -> tuple[Floats, Floats]:
        """The best and the mean share that each entity's other relations give its relation."""
        owners, groups = graph.groups_of(entities, RELATIONS_PER_ENTITY)
        others = graph.group_relations[groups]
        is_other = others != relations[owners]
        owners = owners[is_other]
        found = positions_in(self.keys, relations[owners] << 32 | others[is_other])
        shares = np.where(found < len(self.keys), self.shares.take(found, mode="clip"), 0)
        best = np.zeros(len(entities), np.float32)
        np.maximum.at(best, owners, shares)
        counts = np.bincount(owners, minlength=len(entities))
        return best, np.bincount(owners, shares, len(entities)) / np.maximum(counts, 1)
