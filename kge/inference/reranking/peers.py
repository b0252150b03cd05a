"""Evidence from entities that have an edge in common, such as two people who live in one town.

These are rules with a constant: "x lives_in Lyon, so x speaks French". There are too many to store,
so a query counts its own, on samples.
"""

from typing import NamedTuple

import numpy as np

from ...arrays import Floats, Ints
from ..search import Pairs
from .graph import Graph
from .votes import add_up, strongest

EDGES_PER_ANCHOR = 48
PEERS_PER_EDGE = 32
ANSWERS_PER_PEER = 8
KNOWN_ANSWERS = 24
EDGES_PER_ANSWER = 40
SHARED_EDGES = 40
CLOSEST_PEERS = 48
UNSEEN_PEERS = 2  # added to the peers, so that a share of few is lower
LOW_32_BITS = 2**32 - 1


class Votes(NamedTuple):
    """What speaks for candidates: a vote for each shared edge and candidate. Each array is [n]."""

    pairs: Pairs
    groups: Ints  # of the entities that share the edge
    counts: Ints  # those of them that are evidence
    confidences: Floats


def votes_of_peers(graph: Graph, anchors: Ints, asked: Ints) -> Votes:
    """The answers that the entities which share an edge with the anchor have for the relation."""
    queries, edges = graph.edges_of(anchors, EDGES_PER_ANCHOR)
    groups = graph.edge_inverse_groups[edges]
    shared, peers = graph.targets_of(groups, PEERS_PER_EDGE)
    answer_groups = graph.find_groups(peers, asked[queries[shared]])
    is_witness = (graph.fan_outs[answer_groups] > 0) & (peers != anchors[queries[shared]])
    shared = shared[is_witness]
    witnesses = np.bincount(shared, minlength=len(edges))
    owners, answers = graph.targets_of(answer_groups[is_witness], ANSWERS_PER_PEER)
    keys, counts = np.unique_counts(shared[owners] << 32 | answers)
    shared = keys >> 32
    confidences = counts / (witnesses[shared] + UNSEEN_PEERS)
    return Votes(Pairs(queries[shared], keys & LOW_32_BITS), groups[shared], counts, confidences)


def votes_of_closest(graph: Graph, anchors: Ints, asked: Ints) -> tuple[Pairs, Floats, Floats]:
    """The answers of the entities that share the most edges with the anchor, rare ones above all.

    Each comes with its entity's share of the query's votes, and with that entity's overlap.
    """
    queries, edges = graph.edges_of(anchors, 2 * EDGES_PER_ANCHOR)
    groups = graph.edge_inverse_groups[edges]
    shared, peers = graph.targets_of(groups, PEERS_PER_EDGE)
    rarities = np.log(2) / np.log1p(graph.fan_outs[groups])
    pairs, overlaps = add_up(Pairs(queries[shared], peers), rarities[shared])
    overlaps /= np.log(2) * np.sqrt(
        graph.degrees[pairs.ids] * graph.degrees[anchors[pairs.queries]]
    )
    others = np.flatnonzero(pairs.ids != anchors[pairs.queries])
    best = others[strongest(pairs.take(others), overlaps[others], CLOSEST_PEERS)]
    closest = pairs.take(best)
    overlaps = overlaps[best]

    answer_groups = graph.find_groups(closest.ids, asked[closest.queries])
    votes = overlaps**2 * (graph.fan_outs[answer_groups] > 0)
    votes /= np.bincount(closest.queries, votes, len(anchors))[closest.queries] + 1e-3
    voters, answers = graph.targets_of(answer_groups, 4 * ANSWERS_PER_PEER)
    return Pairs(closest.queries[voters], answers), votes[voters], overlaps[voters]


def votes_of_answers(graph: Graph, known: Ints) -> Votes:
    """The entities that share an edge with a query's known answers, whose groups are `known`."""
    queries, answers = graph.targets_of(known, KNOWN_ANSWERS)
    owners, edges = graph.edges_of(answers, EDGES_PER_ANSWER)
    keys, counts = np.unique_counts(queries[owners] << 32 | graph.edge_inverse_groups[edges])
    queries = keys >> 32
    groups = keys & LOW_32_BITS
    sizes = graph.fan_outs[groups]
    confidences = counts / (sizes + UNSEEN_PEERS)
    useful = np.flatnonzero((sizes > counts) & (groups != known[queries]))
    best = useful[strongest(Pairs(queries, groups).take(useful), confidences[useful], SHARED_EDGES)]
    owners, members = graph.targets_of(groups[best], 2 * PEERS_PER_EDGE)
    rows = best[owners]
    return Votes(Pairs(queries[rows], members), groups[rows], counts[rows], confidences[rows])
