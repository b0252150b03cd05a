"""The training triples as adjacency lists, with every edge in both directions."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ...arrays import Ints, expand_spans, positions_in


@dataclass(frozen=True)
class Graph:
    """An entity's edges of one relation form a group, and the group's size is their fan-out.

    Its groups lie side by side, the smallest first. So its first few edges are those that say most
    about it, and a hub can be cut short there.
    """

    entity_starts: Ints  # [entities + 1], into the groups
    group_starts: Ints  # [groups + 1], into the edges
    group_relations: Ints  # [groups]
    edge_groups: Ints  # [edges]
    edge_targets: Ints  # [edges], rising within a group
    edge_inverse_groups: Ints  # [edges]: the target's group of the inverse relation

    @classmethod
    def of(cls, triples: Ints, entities: int, relations: int) -> "Graph":
        """Index distinct triples [n, 3] of so many entities and undirected relations."""
        heads, forward, tails = triples.T
        keys = np.concatenate([heads << 32 | forward, tails << 32 | forward + relations])
        distinct, groups, sizes = np.unique(keys, return_inverse=True, return_counts=True)
        group_order = np.argsort(distinct >> 32 << 32 | sizes, kind="stable")
        groups = np.argsort(group_order)[groups]
        targets = np.concatenate([tails, heads])
        order = np.argsort(groups << 32 | targets)
        return cls(
            entity_starts=np.searchsorted(distinct >> 32, np.arange(entities + 1)),
            group_starts=np.concatenate([[0], np.cumsum(sizes[group_order])]),
            group_relations=distinct[group_order].astype(np.int32),  # which drops the entity
            edge_groups=groups[order].astype(np.int32),
            edge_targets=targets[order].astype(np.int32),
            edge_inverse_groups=np.roll(groups, len(triples))[order].astype(np.int32),
        )

    @cached_property
    def edge_starts(self) -> Ints:
        """Where each entity's edges start, and the last one's end: [entities + 1]."""
        return self.group_starts[self.entity_starts]

    @cached_property
    def degrees(self) -> Ints:
        return np.diff(self.edge_starts)

    @cached_property
    def fan_outs(self) -> Ints:
        """Each group's size, and then a 0 for the group that `find_groups` gives for none."""
        return np.append(np.diff(self.group_starts), 0)

    def find_groups(self, entities: Ints, relations: Ints) -> Ints:
        """Each entity's group of its relation. If it has none, that is one past the last."""
        keys, groups = self._index
        return groups[positions_in(keys, entities.astype(np.int64) << 32 | relations)]

    def edges_of(self, entities: Ints, most: int | Ints) -> tuple[Ints, Ints]:
        """Each entity's first edges. For each, give the position of its entity, and itself."""
        starts = self.edge_starts[entities]
        stops = starts + np.minimum(self.degrees[entities], most)
        return expand_spans(np.stack([starts, stops], axis=1))

    def groups_of(self, entities: Ints, most: int) -> tuple[Ints, Ints]:
        """As `edges_of`, for groups."""
        starts = self.entity_starts[entities]
        stops = np.minimum(self.entity_starts[entities + 1], starts + most)
        return expand_spans(np.stack([starts, stops], axis=1))

    def targets_of(self, groups: Ints, most: int | None = None) -> tuple[Ints, Ints]:
        """Each group's targets, or an even sample. For each, give its group's position, and it."""
        sizes = self.fan_outs[groups]
        taken = sizes if most is None else np.minimum(sizes, most)
        owners, places = expand_spans(np.stack([np.zeros_like(taken), taken], axis=1))
        edges = self.group_starts[groups][owners] + places * sizes[owners] // taken[owners]
        return owners, self.edge_targets[edges].astype(np.int64)

    @cached_property
    def _index(self) -> tuple[Ints, Ints]:
        """The sorted keys `entity << 32 | relation`, and the group of each."""
        owners = np.repeat(np.arange(len(self.degrees)), np.diff(self.entity_starts))
        keys = owners << 32 | self.group_relations
        order = np.argsort(keys)
        return keys[order], np.append(order, len(order))
