"""What changed in a graph overnight, and which nights have lost too much."""

import random
import re
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kgeflow
from kgeflow.data.changes import compare_graphs
from kgeflow.data.dataset import SPLITS, Dataset
from kgeflow.data.removals import find_excess_removal
from kgeflow.models.folder import StoredModel
from kgeflow.settings.schema import GateSettings
from kgeflow.training.saving import save_known

from support import demo_triples, read_labels, read_split, write_model, write_source

DEFAULT = GateSettings().max_removed
ENTITY = st.sampled_from("abcde")
TRIPLES = st.lists(st.tuples(ENTITY, st.sampled_from("rs"), ENTITY), min_size=1, max_size=25)


def ingest(folder, triples, **options):
    """The first triple is in test too, as happens in sources that have their own splits."""
    source = write_source(folder / "source", triples, test=triples[:1])
    return Dataset.open(kgeflow.ingest(source, folder / "dataset", **options).path)


def champion_of(folder, triples):
    dataset = ingest(folder, triples)
    labels = [read_labels(dataset.path / f"{kind}.parquet") for kind in ("entities", "relations")]
    model = write_model(
        folder / "model", "DistMult", *(np.ones((len(n), 2)) for n in labels), *labels
    )
    save_known(model, dataset)
    return StoredModel.open(model)


def entities_of(triples):
    return {entity for head, _, tail in triples for entity in (head, tail)}


@settings(max_examples=8)
@given(old=TRIPLES, new=TRIPLES, keeps_ids=st.booleans())
def test_the_counts_are_those_of_sets(tmp_path_factory, old, new, keeps_ids):
    champion = champion_of(tmp_path_factory.mktemp("old"), old)
    previous = champion.path if keeps_ids else None
    changes = compare_graphs(
        champion, ingest(tmp_path_factory.mktemp("new"), new, previous=previous)
    )

    old, new = set(old), set(new)
    expected = {
        "added": new - old,
        "removed": old - new,
        "kept": old & new,
        "reversed": {(h, r, t) for h, r, t in old - new if (t, r, h) in new - old},
        "orphaned": {(h, r, t) for h, r, t in old if not {h, t} <= entities_of(new)},
    }
    for name, triples in expected.items():
        assert getattr(changes, name) == len(triples)
        by_relation = Counter({r: getattr(own, name) for r, own in changes.by_relation.items()})
        assert by_relation == Counter(r for _, r, _ in triples)
    gained = sorted(entities_of(new) - entities_of(old))
    lost = sorted(entities_of(old) - entities_of(new))
    assert (changes.entities.gained, changes.entities.lost) == (len(gained), len(lost))
    assert (changes.entities.gained_examples, changes.entities.lost_examples) == (
        gained[:3],
        lost[:3],
    )


def test_without_a_champion_everything_is_added(tmp_path):
    changes = compare_graphs(None, ingest(tmp_path, [("a", "r", "b"), ("b", "r", "a")]))
    assert (changes.added, changes.before, changes.entities.gained) == (2, 0, 2)
    assert find_excess_removal(changes, 0) is None


def part(triples, start, stop):
    return triples[int(start * len(triples)) : int(stop * len(triples))]


def in_relation(triples, change, rank=0):
    """Apply `change` to the triples of the relation with that rank by size."""
    relation, _ = Counter(r for _, r, _ in triples).most_common()[rank]
    return [t for t in triples if t[1] != relation] + change(
        [t for t in triples if t[1] == relation]
    )


def without_entities(triples, share):
    entities = sorted(entities_of(triples))
    gone = set(random.Random(0).sample(entities, int(share * len(entities))))
    return [(h, r, t) for h, r, t in triples if h not in gone and t not in gone]


def swap(triples):
    return [(t, r, h) for h, r, t in triples]


# From the champion's triples, and as many that are new: the night's, and the words of its reason.
BAD_NIGHTS = {
    "a tenth": (lambda old, _: part(old, 0, 0.1), "cut short"),
    "half, and a little growth": (lambda old, new: part(old, 0, 0.5) + new[:20], "cut short"),
    "sorted, and cut": (lambda old, _: part(sorted(old), 0, 0.6), "cut short"),
    "swapped": (lambda old, _: swap(old), "reversed"),
    "a fifth swapped": (lambda old, _: swap(part(old, 0, 0.2)) + part(old, 0.2, 1), "reversed"),
    "swapped, with growth": (lambda old, new: swap(old + part(new, 0, 0.1)), "reversed"),
    "all renamed": (
        lambda old, _: [tuple(f"x:{x}" for x in t) for t in old],
        "relabelled: of its e",
    ),
    "heads renamed": (lambda old, _: [(f"{h}.0", r, t) for h, r, t in old], "relabelled: of its e"),
    "relations renamed": (
        lambda old, _: [(h, f"{r} ", t) for h, r, t in old],
        "relabelled: of its r",
    ),
    "a relation missing": (lambda old, _: in_relation(old, lambda _: [], 1), "relation.*cut short"),
    "most of a relation": (
        lambda old, _: in_relation(old, lambda ts: part(ts, 0, 0.4), 2),
        "In the r",
    ),
    "a relation renamed": (
        lambda old, _: in_relation(old, lambda ts: [(h, "new", t) for h, _, t in ts], 1),
        "relabelled: of its relations.*such as 'new'",
    ),
    "a window": (lambda old, new: part(old, 0.6, 1) + part(new, 0, 0.6), r"more than 33 %\.$"),
}
ORDINARY_NIGHTS = {
    "no change": lambda old, _: old[::-1],
    "growth": lambda old, new: old + part(new, 0, 0.05),
    "doubling": lambda old, new: old + new,
    "churn": lambda old, new: part(old, 0.2, 1) + part(new, 0, 0.2),
    "a clean-up": lambda old, _: part(old, 0.25, 1),
    "entities leave": lambda old, _: without_entities(old, 0.03),
    "a new relation": lambda old, new: old + [(h, "new", t) for h, _, t in new],
    "a tiny relation leaves": lambda old, _: [t for t in old if t[1] != "tiny"],
}


@pytest.fixture(
    scope="module",
    params=["demo", *(pytest.param(name, marks=pytest.mark.slow) for name in ("umls", "codex-s"))],
)
def night(request, graph, tmp_path_factory):
    """Gives a night's changes, on a graph of which the champion knows half."""
    folder = tmp_path_factory.mktemp("graph")
    if request.param == "demo":
        triples = demo_triples()
    else:
        whole = kgeflow.ingest(graph(request.param), folder / "whole").path
        triples = [triple for split in SPLITS for triple in read_split(whole, split)]
    random.Random(0).shuffle(triples)
    old = part(triples, 0, 0.5) + [(h, "tiny", t) for h, _, t in triples[:10]]
    champion = champion_of(folder, old)

    def changes(make):
        tonight = ingest(tmp_path_factory.mktemp("night"), make(old, part(triples, 0.5, 1)))
        return compare_graphs(champion, tonight)

    return changes


@pytest.mark.parametrize("kind", BAD_NIGHTS)
def test_a_bad_night_is_held_with_its_cause_and_a_limit_that_accepts_it(night, kind):
    make, words = BAD_NIGHTS[kind]
    changes = night(make)
    removal = find_excess_removal(changes, DEFAULT)
    assert re.search(words, removal.reason), removal.reason
    is_accepted = find_excess_removal(changes, removal.passing_limit) is None
    assert is_accepted == (words != "reversed")


@pytest.mark.parametrize("kind", ORDINARY_NIGHTS)
def test_an_ordinary_night_passes(night, kind):
    assert find_excess_removal(night(ORDINARY_NIGHTS[kind]), DEFAULT) is None
