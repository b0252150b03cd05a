"""The graph's index, its paths and its rules, against brute force."""

from collections import Counter, defaultdict

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kgeflow.inference.reranking import paths
from kgeflow.inference.reranking.graph import Graph
from kgeflow.kernels import mining as kernels
from kgeflow.refining import mining

ENTITIES = 9
RELATIONS = 2


def random_graph(seed, triples):
    shape = (ENTITIES, RELATIONS, ENTITIES)
    cells = np.random.default_rng(seed).choice(np.prod(shape), triples, replace=False)
    ids = np.stack(np.unravel_index(cells, shape), axis=1)
    edges = {(h, r, t) for h, r, t in ids.tolist()}
    return Graph.of(ids, ENTITIES, RELATIONS), edges | {(t, r + RELATIONS, h) for h, r, t in edges}


def all_paths(edges, visited, body=()):
    for start, relation, end in edges:
        if start == visited[-1] and end not in visited and len(body) < paths.MAX_LENGTH:
            yield (*body, relation), end
            yield from all_paths(edges, (*visited, end), (*body, relation))


def walked(graph, anchor):
    return Counter(
        (body, end)
        for own in paths.walk(graph, np.array([0, anchor]), 2 * RELATIONS)
        for query, body, end in zip(own.queries, own.bodies, own.entities[-1], strict=True)
        if query == 1
    )


@given(st.integers(0, 10**6), st.integers(1, 60))
def test_a_group_holds_an_entitys_edges_of_one_relation(seed, triples):
    graph, edges = random_graph(seed, triples)
    entities, relations = np.divmod(np.arange(ENTITIES * 2 * RELATIONS), 2 * RELATIONS)
    owners, targets = graph.targets_of(graph.find_groups(entities, relations))
    assert sorted(zip(entities[owners], relations[owners], targets, strict=True)) == sorted(edges)
    back = graph.group_relations[graph.edge_inverse_groups]
    assert ((back - graph.group_relations[graph.edge_groups]) % (2 * RELATIONS) == RELATIONS).all()


@given(st.integers(0, 10**6), st.integers(1, 12), st.integers(0, ENTITIES - 1))
def test_a_small_graphs_walk_finds_every_path_without_a_cycle(seed, triples, anchor):
    graph, edges = random_graph(seed, triples)
    found = Counter()
    for (body, end), count in walked(graph, anchor).items():
        found[tuple(paths.body_relations(int(body), 2 * RELATIONS)), end] = count
    assert found == Counter(all_paths(edges, (anchor,)))


@pytest.mark.slow
@settings(max_examples=15)
@given(st.integers(0, 10**6), st.integers(30, 150), st.integers(0, ENTITIES - 1))
def test_the_kernel_cuts_a_dense_graphs_walk_as_numpy_does(seed, triples, anchor):
    graph, _ = random_graph(seed, triples)
    bodies, ends = kernels.walk(*mining.kernel_arguments(graph, 2 * RELATIONS), anchor)
    assert len(bodies) <= paths.MAX_PATHS
    assert Counter(zip(bodies, ends, strict=True)) == walked(graph, anchor)


@pytest.mark.slow
@settings(max_examples=15)
@given(st.integers(0, 10**6), st.integers(4, 12))
def test_supports_and_confidences_match_brute_force(seed, triples):
    graph, edges = random_graph(seed, triples)
    pairs = defaultdict(set)
    for start in range(ENTITIES):
        for body, end in all_paths(edges, (start,)):
            pairs[body].add((start, end))
    holders = {(start, relation) for start, relation, _ in edges}
    expected = {}
    for body, linked in pairs.items():
        for relation in range(2 * RELATIONS):
            support = sum((x, relation, y) in edges for x, y in linked)
            tried = sum((x, relation) in holders for x, _ in linked)
            if support >= mining.MIN_SUPPORT and body != (relation,):
                expected[relation, body] = support, pytest.approx(support / (tried + 5))

    rules = mining.mine_rules(graph, 2 * RELATIONS, mining.sample_anchors(graph, 0))
    relations, bodies = np.divmod(rules.keys, paths.body_count(2 * RELATIONS))
    names = [tuple(paths.body_relations(body, 2 * RELATIONS)) for body in bodies.tolist()]
    figures = zip(rules.supports, rules.confidences, strict=True)
    assert dict(zip(zip(relations, names, strict=True), figures, strict=True)) == expected
