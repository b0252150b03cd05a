import numpy as np
import pytest
from numpy.testing import assert_allclose

from kgeflow import InputError, load_model
from kgeflow.inference.predictor import BatchPredictor, Options
from kgeflow.models.folder import StoredModel

from oracles import Oracle
from support import demo_triples, write_model

PERSON = "person/0042"
TOWN = "town/07"


def test_a_batch_answers_as_its_queries_do_alone(trained):
    queries = [(f"person/{i:04}", "lives_in", None) for i in range(300)]
    queries[5:5] = [(None, "lives_in", TOWN), ("nobody", "lives_in", None), (PERSON, None, TOWN)]
    found = BatchPredictor(StoredModel.open(trained)).completions(
        queries, Options(3, allow_self=True)
    )
    oracle = Oracle(trained)
    model = load_model(trained)
    assert [i for i, answer in enumerate(found) if isinstance(answer, InputError)] == [6]
    for index in (0, 8, 302):
        assert_allclose(
            [each.score for each in found[index]],
            np.sort(oracle.tails(*queries[index][:2]))[:-4:-1],
        )
    assert [each[:2] for each in found[5]] == [
        (p.head, p.score) for p in model.predict(*queries[5], 3, allow_self=True)
    ]
    assert [each[:2] for each in found[7]] == [
        (p.relation, p.score) for p in model.predict(*queries[7], top=3)
    ]


def test_candidates_and_known_triples_narrow_the_answers(trained):
    model = load_model(trained)
    known = set(demo_triples())
    [home] = [tail for *start, tail in known if start == [PERSON, "lives_in"]]
    queries = {
        "head": (None, "lives_in", home),
        "relation": (PERSON, None, home),
        "tail": (PERSON, "lives_in", None),
    }
    for part, query in queries.items():
        everything = model.predict(*query, top=10**6)
        new = [p for p in everything if (p.head, p.relation, p.tail) not in known]
        assert model.predict(*query, top=5, exclude_known=True) == new[:5]
        assert len(new) < len(everything)
        some = [getattr(p, part) for p in everything[::3]]
        assert model.predict(*query, top=2, candidates=reversed(some)) == everything[::3][:2]


def test_neighbours_are_nearest_by_cosine(trained):
    model = load_model(trained)
    oracle = Oracle(trained)
    units = oracle.entity / np.linalg.norm(oracle.entity, axis=1, keepdims=True)
    best = np.sort(units @ units[oracle.entities.index(TOWN)])[-2:-7:-1]
    assert_allclose([found.score for found in model.similar(TOWN, 5)], best, atol=1e-6)
    assert [found.entity for found in model.similar(TOWN, candidates=[TOWN, PERSON])] == [PERSON]


def test_a_part_of_a_label_suggests_the_whole_and_a_few_relations_are_listed(tmp_path):
    entities = [f"q{n}" for n in range(2000)] + ["http://example.org/resource/Paris"]
    relations = ["author_write_paper", "paper_cite_paper", "paper_in_venue"]
    rows = np.ones((2001, 2)), np.ones((3, 2))
    model = load_model(write_model(tmp_path / "m", "DistMult", *rows, entities, relations))
    listed = "The relations are 'author_write_paper', 'paper_cite_paper', 'paper_in_venue'."
    with pytest.raises(InputError, match=f"Did you mean 'paper_cite_paper'\\? {listed}"):
        model.predict("q1", "cites")
    with pytest.raises(InputError, match=f"Did you mean '{entities[-1]}'"):
        model.similar("paris")


def test_a_typo_gets_the_nearest_of_many_labels(tmp_path):
    labels = [f"product/{i * 7919 % 10**6:06}" for i in range(5000)] + ["Zürich"]
    folder = write_model(
        tmp_path / "m", "DistMult", np.ones((5001, 2)), np.ones((1, 2)), labels, ["r"]
    )
    model = load_model(folder)
    for typo, meant in {f"prodcut/{labels[4321][8:]}": labels[4321], "zurich": "Zürich"}.items():
        with pytest.raises(InputError, match=f"no entity '{typo}'. Did you mean '{meant}'"):
            model.similar(typo)
    with pytest.raises(InputError, match=r"A candidate is unknown.*Did you mean 'Zürich'"):
        model.similar(labels[0], candidates=["ZÜRICH"])
    with pytest.raises(InputError, match="does not carry them"):
        model.predict("Zürich", "r", exclude_known=True)
