"""The partition stage: which worker trains on which triples."""

import heapq
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from kgeflow.arrays import Ints
from kgeflow.kernels.shuffling import key_for, permute

IMBALANCE = 0.02  # how far a part may exceed an even share so that a relation stays whole


class Piece(NamedTuple):
    group: int
    part: int
    size: int


@dataclass(frozen=True)
class Partition:
    """Triples fall into groups, and each group is dealt at random to its pieces.

    By relation, a group is a relation. Otherwise there is one group.
    """

    by_relation: bool
    parts: int
    pieces: list[Piece]  # ordered by group

    @property
    def sizes(self) -> list[int]:
        sizes = [0] * self.parts
        for piece in self.pieces:
            sizes[piece.part] += piece.size
        return sizes

    @property
    def spans(self) -> list[tuple[int, int]]:
        """Where `placer` puts each part."""
        return list(pairwise(accumulate(self.sizes, initial=0)))

    @property
    def whole_relations(self) -> list[list[int]]:
        """For each part, the relations that it is known to have to itself."""
        whole: list[list[int]] = [[] for _ in range(self.parts)]
        pieces = Counter(piece.group for piece in self.pieces)
        for group, part, _ in self.pieces:
            if self.by_relation and pieces[group] == 1:
                whole[part].append(group)
        return whole

    def placer(self, seed: int) -> Callable[[Ints], Ints]:
        """Given the relations of the training triples, a batch at a time, it tells where each
        triple goes in an array that holds one part after another."""
        groups, parts, sizes = np.array(self.pieces).T
        by_part = np.argsort(parts, kind="stable")
        destinations = np.empty_like(sizes)
        destinations[by_part] = np.cumsum(sizes[by_part]) - sizes[by_part]
        # On one line that runs through the pieces in order, each group has a stretch to itself.
        piece_starts = np.cumsum(sizes) - sizes
        group_sizes = np.bincount(groups, sizes).astype(np.int64)
        group_starts = np.cumsum(group_sizes) - group_sizes

        seen = np.zeros_like(group_sizes)

        def place(relations: Ints) -> Ints:
            places = np.empty(len(relations), np.int64)
            for group, members in self._grouped(relations):
                if group >= len(seen) or seen[group] + len(members) > group_sizes[group]:
                    raise ValueError("its triples disagree with the relations' train_degree")
                arrivals = seen[group] + np.arange(len(members))
                seen[group] += len(members)
                shuffled = permute(arrivals, group_sizes[group], key_for(seed, "deal", group))
                on_line = group_starts[group] + shuffled
                piece = np.searchsorted(piece_starts, on_line, side="right") - 1
                places[members] = destinations[piece] + on_line - piece_starts[piece]
            return places

        return place

    def _grouped(self, relations: Ints) -> Iterable[tuple[int, Ints]]:
        """Each group, and where its members are in `relations`."""
        if not self.by_relation:
            return [(0, np.arange(len(relations)))]
        order = np.argsort(relations, kind="stable")
        groups, starts = np.unique(relations[order], return_index=True)
        return zip(groups.tolist(), np.split(order, starts[1:]), strict=True)


def partition(relation_sizes: Sequence[int], parts: int, strategy: str) -> Partition:
    """Balanced parts of the training triples, given how many each relation has.

    Taking relations from the largest down, each goes whole to the lightest part. One that would
    overfill it is too big, and is spread over the parts that have room left at the end.
    """
    total = sum(relation_sizes)
    by_relation = strategy == "relation"
    group_sizes = relation_sizes if by_relation else [total]
    capacity = total / parts * (1 + IMBALANCE)

    pieces, too_big = [], []
    lightest = [(0, part) for part in range(parts)]
    for group, size in sorted(enumerate(group_sizes), key=lambda item: -item[1]):
        load, part = lightest[0]
        if size > 1 and load + size > capacity:
            too_big.append((group, size))
        elif size:
            pieces.append(Piece(group, part, size))
            heapq.heapreplace(lightest, (load + size, part))

    loads = [load for load, _ in sorted(lightest, key=lambda item: item[1])]
    room = _room_to_level(loads, sum(size for _, size in too_big))
    for group, size in too_big:
        for part, share in enumerate(apportion(size, room)):
            if share:
                pieces.append(Piece(group, part, share))
                room[part] -= share
    return Partition(by_relation, parts, sorted(pieces))


def apportion(total: int, weights: Sequence[int]) -> list[int]:
    """Whole shares that add up to `total`, each within 1 of its exact proportion."""
    whole = max(1, sum(weights))
    cuts = [total * weight // whole for weight in accumulate(weights, initial=0)]
    return [stop - start for start, stop in pairwise(cuts)]


def _room_to_level(loads: list[int], extra: int) -> list[int]:
    """How to add `extra` to the lightest of `loads` so that they end up level."""
    filled = sorted(range(len(loads)), key=loads.__getitem__)
    while loads[filled[-1]] * len(filled) > extra + sum(loads[part] for part in filled):
        filled.pop()
    levels = apportion(extra + sum(loads[part] for part in filled), [1] * len(filled))
    room = [0] * len(loads)
    for part, level in zip(filled, levels, strict=True):
        room[part] = level - loads[part]
    return room
