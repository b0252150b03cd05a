import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from kgeflow import InputError, load_model

from oracles import Oracle
from support import deactivate, write_model

PERSON = "person/0042"
TOWN = "town/07"


def assert_best(labels, scores, all_labels, all_scores):
    order = np.argsort(-all_scores)[: len(labels)]
    assert labels == [all_labels[index] for index in order]
    assert_allclose(scores, all_scores[order], rtol=1e-5)


@pytest.fixture
def small(tmp_path):
    entity = np.array([[1, 0], [2, 0], [0, 0], [3, 1]])
    labels = ["007", "7", "NA", "gone"]
    folder = write_model(tmp_path / "m", "DistMult", entity, np.ones((1, 2)), labels, ["r"])
    deactivate(folder / "entities.parquet", {"gone"})
    return load_model(folder)


def test_scores_follow_the_paper(trained):
    triples = [(PERSON, "lives_in", TOWN), (TOWN, "located_in", "country/7")]
    expected = [Oracle(trained).score(*triple) for triple in triples]
    assert_allclose(load_model(trained).score(triples), expected)


def test_each_part_of_a_triple_can_be_predicted(trained):
    model = load_model(trained)
    oracle = Oracle(trained)
    is_untrained = pd.read_parquet(trained / "entities.parquet")["train_degree"] == 0

    found = model.predict(head=PERSON, relation="lives_in", top=5, allow_self=True)
    scores = np.where(is_untrained, -np.inf, oracle.tails(PERSON, "lives_in"))
    assert_best([p.tail for p in found], [p.score for p in found], oracle.entities, scores)

    found = model.predict(relation="lives_in", tail=TOWN, top=5, allow_self=True)
    scores = np.where(is_untrained, -np.inf, oracle.heads("lives_in", TOWN))
    assert_best([p.head for p in found], [p.score for p in found], oracle.entities, scores)

    found = model.predict(head=PERSON, tail=TOWN, top=99)
    scores = np.array([oracle.score(PERSON, relation, TOWN) for relation in oracle.relations])
    assert len(found) == len(oracle.relations)
    assert_best([p.relation for p in found], [p.score for p in found], oracle.relations, scores)


def test_labels_stay_text_and_inactive_entities_are_not_offered(small):
    found = small.predict(head="007", relation="r")
    assert [(p.tail, p.score) for p in found] == [("7", 2), ("007", 1), ("NA", 0)]
    assert [(n.entity, n.score) for n in small.similar("007")] == [("7", 1), ("NA", 0)]
    assert_array_equal(small.embed("7"), [2, 0])
    assert_array_equal(small.embed(relation="r"), [1, 1])
    assert (small.entities, small.relations) == (["007", "7", "NA", "gone"], ["r"])


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ({"head": "07", "relation": "r"}, "no entity '07'"),
        ({"tail": "7", "relation": "s"}, "no relation 's'"),
        ({"head": "7"}, "exactly two"),
        ({"head": "7", "relation": "r", "tail": "7"}, "exactly two"),
        ({"head": "7", "relation": "r", "top": 0}, "1 or more"),
        ({"head": "7", "relation": "r", "top": None}, "top None. Ask for 1 or more"),
        ({"head": "7", "relation": "r", "top": 2.5}, "whole number"),
        ({"head": ["7"], "relation": "r"}, "A list is no entity. To ask many"),
        ({"head": "7", "relation": "r", "candidates": 5}, "list of labels"),
    ],
)
def test_a_mistaken_query_is_explained(small, query, message):
    with pytest.raises(InputError, match=message):
        small.predict(**query)


def test_one_triple_is_not_taken_for_a_list_of_them(small):
    with pytest.raises(InputError, match="'007' is no triple"):
        small.score(("007", "r", "7"))


@pytest.mark.parametrize(
    ("given", "meant"),
    [("kg20c", "kg20c@champion"), ("kg20c/3", "kg20c/3"), ("model:/kg20c@best", "kg20c@best")],
)
def test_a_name_in_the_place_of_a_folder_suggests_its_uri(given, meant):
    with pytest.raises(InputError, match=f"write models:/{meant}$"):
        load_model(given)
