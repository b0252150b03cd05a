"""Mining rules from a graph: which paths go with each relation, and how reliably."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

from kgeflow.arrays import Ints, blocks
from kgeflow.inference.reranking import paths
from kgeflow.inference.reranking.graph import Graph
from kgeflow.inference.reranking.paths import Rules
from kgeflow.kernels import mining
from kgeflow.kernels.shuffling import key_for, permute
from kgeflow.runtime.machine import usable_cores
from kgeflow.runtime.progress import Progress

MAX_ANCHORS = 50_000
ANCHORS_PER_TASK = 250
MAX_LINKS_PER_PAIR = 8
MAX_SUPPORTS = 2**25  # once so many are listed, no further anchor is taken
MIN_SUPPORT = 2
MAX_RULES = 2**20
UNSEEN_PAIRS = 5  # added to a rule's pairs, so that a rule from few has a lower confidence


def sample_anchors(graph: Graph, seed: int) -> Ints:
    """The entities to mine from, in random order."""
    linked = np.flatnonzero(graph.degrees)
    count = min(len(linked), MAX_ANCHORS)
    return linked[permute(np.arange(count), len(linked), key_for("mining", seed))]


def kernel_arguments(graph: Graph, relations: int) -> tuple[mining.Arrays, mining.Limits, int]:
    """What each of the mining kernels takes first."""
    groups = graph.edge_groups
    arrays = (
        graph.edge_starts,
        graph.edge_targets,
        graph.group_relations[groups],
        graph.fan_outs[groups],
    )
    most_edges = np.array(paths.EDGES_PER_ENTITY[: paths.max_length(relations)])
    return arrays, (paths.MAX_PATHS, paths.MAX_PATHS_PER_LENGTH, most_edges), relations


def mine_rules(graph: Graph, relations: int, anchors: Ints) -> Rules:
    """Find the rules for so many directed relations, from the paths that start at `anchors`.

    The confidence is that of AMIE's partial completeness assumption (Galárraga et al. 2013): a pair
    counts against a rule only if its first entity has the relation at all.
    """
    arguments = kernel_arguments(graph, relations)
    tasks = [anchors[block] for block in blocks(len(anchors), ANCHORS_PER_TASK)]

    def list_supports(own: Ints) -> Ints:
        return mining.list_supports(*arguments, own, MAX_LINKS_PER_PAIR)

    def count_pairs(own: Ints) -> Ints:
        counts = mining.count_pairs(*arguments, own, keys)
        progress.advance(len(own))
        return counts

    with (
        ThreadPoolExecutor(usable_cores()) as pool,
        Progress("mine rules", 2 * len(anchors), "entities") as progress,
    ):
        listed: list[Ints] = []
        for own, found in zip(tasks, pool.map(list_supports, tasks), strict=True):
            listed.append(found)
            progress.advance(len(own))
            if sum(map(len, listed)) > MAX_SUPPORTS:
                break
        keys, supports = np.unique_counts(np.concatenate(listed))
        kept = np.sort(
            np.argsort(-supports, kind="stable")[: min(MAX_RULES, (supports >= MIN_SUPPORT).sum())]
        )
        keys = keys[kept]
        pairs = sum(pool.map(count_pairs, tasks[: len(listed)]))

    bodies, heads = np.divmod(keys, relations)
    keys = heads * paths.body_count(relations) + bodies
    order = np.argsort(keys)
    confidences = supports[kept] / (pairs + UNSEEN_PAIRS)
    return Rules(
        keys[order], supports[kept][order].astype(np.int32), confidences[order].astype(np.float32)
    )
