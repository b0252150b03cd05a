"""DataFrames of queries and of answers, and what a notebook shows."""

import numpy as np
import pandas as pd
import pytest

from kgeflow import InputError, load_model

from support import write_model


@pytest.fixture
def model(tmp_path):
    rows = np.array([[1, 0], [2, 1], [3, 4]])
    labels = ["1", "2", "<b>"]
    return load_model(write_model(tmp_path / "m", "DistMult", rows, np.ones((1, 2)), labels, ["r"]))


def records(frame):
    return list(frame.astype(object).where(frame.notna(), None).itertuples(name=None))


def test_each_answer_has_the_index_of_its_query_and_a_mistake_fails_only_its_row(model):
    queries = pd.DataFrame({" Head": [1, None, 9], "TAIL": [None, 2, None]}, ["x", "y", "z"])
    found = model.predict(queries, relation="r", top=2)
    assert list(found.columns) == ["head", "relation", "tail", "rank", "score", "error"]
    *answers, (index, *_, error) = records(found)
    assert answers == [
        ("x", "1", "r", "<b>", 1, 3, None),
        ("x", "1", "r", "2", 2, 2, None),
        ("y", "<b>", "r", "2", 1, 10, None),
        ("y", "2", "r", "2", 2, 5, None),
    ]
    assert (index, "no entity '9'" in error) == ("z", True)


def test_the_other_methods_answer_a_frame_as_they_do_its_rows(model):
    triples = pd.DataFrame({"head": ["1", "2"], "relation": "r", "tail": "2", "note": "kept out"})
    assert records(model.score(triples)) == [
        (0, "1", "r", "2", 2, None),
        (1, "2", "r", "2", 5, None),
    ]
    entities = pd.DataFrame({"entity": ["1"]})
    [nearest] = model.similar("1", top=1)
    assert records(model.similar(entities, 1)) == [(0, "1", "2", 1, nearest.score, None)]
    assert model.embed(entities)["embedding"][0].tolist() == [1, 0]


def test_a_frame_without_rows_keeps_the_columns(model):
    empty = pd.DataFrame(columns=["head", "relation", "tail"])
    assert list(model.score(empty).columns) == ["head", "relation", "tail", "score", "error"]
    assert model.predict(empty).shape == (0, 6)


def test_a_frame_without_the_columns_is_explained(model):
    with pytest.raises(InputError, match=r"has the columns \['user', 'relation'\]. It needs 2"):
        model.predict(pd.DataFrame({"user": ["1"], "relation": "r"}))


def test_a_notebook_shows_a_table_in_which_labels_stay_text(model):
    for answers in (model.predict("1", "r"), model.similar("1")):
        assert "<td>&lt;b&gt;</td>" in answers._repr_html_()
