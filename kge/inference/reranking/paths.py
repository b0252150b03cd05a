"""Walking the paths that start at a query's anchor, and the rules that make some of them evidence.

A path's relations are a rule's body. A body is one integer, whose digits are 1 + each relation.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...arrays import Floats, Ints, positions_in
from .graph import Graph
from .votes import run_starts

MAX_LENGTH = 6
MAX_PATHS = 4500  # from one anchor. On a dense graph they are all short
MAX_PATHS_PER_LENGTH = 2000
EDGES_PER_ENTITY = (500, 300, 100, 50, 30, 30)  # that each step may leave it by


@dataclass(frozen=True)
class Rules:
    """Rules of the form "x relation y, if a path with this body leads from x to y"."""

    keys: Ints  # sorted: relation × `body_count` + body
    supports: Ints  # the pairs (x, y) with such a path, for which the rule is right
    confidences: Floats  # their share of all such pairs whose x has the relation at all


class Paths(NamedTuple):
    """Paths of one length, sorted by query. Each array is [n]."""

    queries: Ints
    bodies: Ints
    weights: Floats  # the chance that a random walk with this body takes this path
    entities: list[Ints]  # from the anchor to the end


def max_length(relations: int) -> int:
    """The longest body, over so many directed relations, for which a rule's key fits in int64."""
    return max(n for n in range(1, MAX_LENGTH + 1) if (relations + 1) ** (n + 1) < 2**63)


def body_count(relations: int) -> int:
    return int((relations + 1) ** max_length(relations))


def body_relations(body: int, relations: int) -> list[int]:
    """A body's directed relations, in order."""
    rest, digit = divmod(body, relations + 1)
    return [*body_relations(rest, relations), digit - 1] if body else []


def walk(graph: Graph, anchors: Ints, relations: int) -> list[Paths]:
    """The paths of each length from each anchor. None visits an entity twice.

    Where there are too many, those with the highest weight for their cost are the ones extended.
    """
    paths = Paths(np.arange(len(anchors)), np.zeros_like(anchors), np.ones(len(anchors)), [anchors])
    found = []
    left = np.full(len(anchors), MAX_PATHS)
    for step in range(max_length(relations)):
        chosen = _choose(paths, graph, step, np.minimum(left, MAX_PATHS_PER_LENGTH))
        owners, edges = graph.edges_of(paths.entities[-1][chosen], EDGES_PER_ENTITY[step])
        before = chosen[owners]
        left -= np.bincount(paths.queries[before], minlength=len(anchors))
        targets = graph.edge_targets[edges].astype(np.int64)
        is_new = np.ones(len(edges), bool)
        for visited in paths.entities:
            is_new &= visited[before] != targets
        before = before[is_new]
        groups = graph.edge_groups[edges[is_new]]
        paths = Paths(
            queries=paths.queries[before],
            bodies=paths.bodies[before] * (relations + 1) + graph.group_relations[groups] + 1,
            weights=paths.weights[before] / graph.fan_outs[groups],
            entities=[*(visited[before] for visited in paths.entities), targets[is_new]],
        )
        found.append(paths)
    return found


def find_rules(rules: Rules, paths: Paths, asked: Ints, relations: int) -> Ints:
    """For each path, the position of the rule from it to its query's relation, or len(rules)."""
    keys = asked[paths.queries] * body_count(relations) + paths.bodies
    firsts = run_starts(keys)  # the paths through one group of edges have one body
    return positions_in(rules.keys, keys[firsts]).repeat(np.diff(firsts, append=len(keys)))


def _choose(paths: Paths, graph: Graph, step: int, budgets: Ints) -> Ints:
    """The positions of the paths to extend, sorted by query."""
    costs = np.minimum(graph.degrees[paths.entities[-1]], EDGES_PER_ENTITY[step])
    # Sorting one integer is quickest: the query, the rounded log of the priority, and the position.
    levels = np.minimum(np.log2(np.maximum(costs, 1) / paths.weights) * 4, 255).astype(np.int64)
    order = np.sort((paths.queries << 8 | levels) << 32 | np.arange(len(costs))) & (2**32 - 1)
    spent = np.cumsum(costs[order])
    totals = np.bincount(paths.queries, costs, len(budgets)).astype(np.int64)
    spent -= (np.cumsum(totals) - totals)[paths.queries]
    chosen: Ints = order[spent <= budgets[paths.queries]]
    return chosen
