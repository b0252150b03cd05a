"""Counting how often paths and edges link the same entities, for `refining.mining`.

The arrays of a graph come as a tuple: `Graph.edge_starts`, `edge_targets`, and for each edge its
relation and its fan-out. The limits are a tuple too: of all paths, of those of one length,
and of the edges at each step.
"""

import numpy as np

from kgeflow.arrays import Ints
from kgeflow.kernels import kernel

Arrays = tuple[Ints, Ints, Ints, Ints]
Limits = tuple[int, int, Ints]


@kernel
def walk(graph: Arrays, limits: Limits, relations: int, anchor: int) -> tuple[Ints, Ints]:
    """The twin of `reranking.paths.walk`, for one anchor. Give each path's body and its end."""
    starts, targets, edge_relations, fan_outs = graph
    left, most_per_length, most_edges = limits
    size = 1 + left
    bodies = np.zeros(size, np.int64)
    ends = np.full(size, anchor, np.int64)
    parents = np.full(size, -1, np.int64)
    weights = np.ones(size)
    first = 0
    count = 1
    for step in range(len(most_edges)):
        order = np.empty(count - first, np.int64)
        for path in range(first, count):
            cost = min(starts[ends[path] + 1] - starts[ends[path]], most_edges[step])
            level = min(np.log2(max(cost, 1) / weights[path]) * 4, 255.0)
            order[path - first] = np.int64(level) << 32 | path
        order.sort()
        first = count
        budget = min(left, most_per_length)
        for path in order & (2**32 - 1):
            start = starts[ends[path]]
            stop = min(starts[ends[path] + 1], start + most_edges[step])
            budget -= stop - start
            if budget < 0:
                break
            left -= stop - start
            for edge in range(start, stop):
                earlier = path
                while earlier >= 0 and ends[earlier] != targets[edge]:
                    earlier = parents[earlier]
                if earlier < 0:
                    bodies[count] = bodies[path] * (relations + 1) + edge_relations[edge] + 1
                    ends[count] = targets[edge]
                    parents[count] = path
                    weights[count] = weights[path] / fan_outs[edge]
                    count += 1
    return bodies[1:count], ends[1:count]


@kernel
def distinct_pairs(graph: Arrays, limits: Limits, relations: int, anchor: int) -> tuple[Ints, Ints]:
    """As `walk`, without repeats."""
    bodies, ends = walk(graph, limits, relations, anchor)
    slots = np.full(2**14, -1, np.int32)  # a hash table, with room for any anchor's paths
    count = 0
    for path in range(len(bodies)):
        slot = ((bodies[path] * 1_000_003 + ends[path]) * 6_364_136_223_846_793_005 >> 40) % len(
            slots
        )
        while slots[slot] >= 0 and (
            bodies[slots[slot]] != bodies[path] or ends[slots[slot]] != ends[path]
        ):
            slot = (slot + 1) % len(slots)
        if slots[slot] < 0:
            slots[slot] = count
            bodies[count] = bodies[path]
            ends[count] = ends[path]
            count += 1
    return bodies[:count], ends[:count]


@kernel
def list_supports(
    graph: Arrays, limits: Limits, relations: int, anchors: Ints, most_links: int
) -> Ints:
    """List `body × relations + relation` for each pair that both a path and an edge link.

    Of the edges that link one pair, only the first `most_links` count.
    """
    starts, targets, edge_relations, _ = graph
    found = []
    for anchor in anchors:
        own = slice(starts[anchor], starts[anchor + 1])
        links = np.sort(targets[own].astype(np.int64) << 32 | edge_relations[own])
        bodies, ends = distinct_pairs(graph, limits, relations, anchor)
        for path in range(len(bodies)):
            first = np.searchsorted(links, ends[path] << 32)
            for link in links[first : first + most_links]:
                if link >> 32 != ends[path]:
                    break
                relation = link & (2**32 - 1)
                if bodies[path] != relation + 1:  # which would be the edge itself
                    found.append(bodies[path] * relations + relation)
    return np.array(found, np.int64)


@kernel
def count_pairs(graph: Arrays, limits: Limits, relations: int, anchors: Ints, rules: Ints) -> Ints:
    """Count the pairs that each rule's body links, from the anchors that have its relation.

    The `rules` are sorted, and are `body × relations + relation`.
    """
    starts, _, edge_relations, _ = graph
    counts = np.zeros(len(rules), np.int64)
    for anchor in anchors:
        has_relation = np.zeros(relations, np.bool_)
        for edge in range(starts[anchor], starts[anchor + 1]):
            has_relation[edge_relations[edge]] = True
        bodies = np.sort(distinct_pairs(graph, limits, relations, anchor)[0])
        first = 0
        while first < len(bodies):
            stop = first + 1
            while stop < len(bodies) and bodies[stop] == bodies[first]:
                stop += 1
            lowest = bodies[first] * relations
            rule = np.searchsorted(rules, lowest)
            while rule < len(rules) and rules[rule] < lowest + relations:
                counts[rule] += (stop - first) * has_relation[rules[rule] - lowest]
                rule += 1
            first = stop
    return counts
