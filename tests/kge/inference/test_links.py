"""What is never offered: an entity to itself, and a row that was not trained."""

import shutil

import pandas as pd
import pytest

from kgeflow import load_model

from in_process import cli
from support import CITATIONS


def tails(model, *query, **options):
    return {found.tail for found in model.predict(*query, top=99, **options)}


def test_an_entity_is_its_own_answer_only_where_train_has_such_a_link(citations):
    model = load_model(citations)
    assert ("a", "cites", "a") in CITATIONS["test"]
    assert tails(model, "a", "cites") == {"b", "c", "d"}
    assert tails(model, "a", "cites", allow_self=True) == {"a", "b", "c", "d"}
    assert tails(model, "a", "likes") == {"a", "b", "c", "d"}
    assert {found.head for found in model.predict(None, "cites", "a")} == {"b", "c", "d"}
    query = ("predict", citations, "--head", "a", "--relation", "cites")
    assert [len(cli(*query, *flags).stdout.splitlines()) for flags in ([], ["--allow-self"])] == [
        3,
        4,
    ]


def test_a_model_that_does_not_know_its_graph_hides_no_answer(citations, tmp_path):
    copy = shutil.copytree(citations, tmp_path / "model")
    (copy / "known.parquet").unlink()
    assert "a" in tails(load_model(copy), "a", "cites")


@pytest.mark.filterwarnings("error")
def test_an_untrained_label_is_not_offered(citations):
    model = load_model(citations)
    assert tails(model, "a", "likes", candidates=["new", "b"]) == {"b"}
    assert {found.relation for found in model.predict("a", None, "b")} == {"cites", "likes"}
    assert {found.entity for found in model.similar("a")} == {"b", "c", "d"}


@pytest.mark.parametrize(
    ("ask", "label"),
    [
        (lambda model: model.predict("new", "cites"), "entity 'new'"),
        (lambda model: model.predict("a", "reviews"), "relation 'reviews'"),
        (lambda model: model.similar("new"), "entity 'new'"),
        (lambda model: model.embed(relation="reviews"), "relation 'reviews'"),
        (lambda model: model.score([("a", "cites", "new")]), "entity 'new'"),
        (lambda model: model.embed(pd.DataFrame({"entity": ["a", "new"]})), "entity 'new'"),
    ],
)
def test_a_question_about_an_untrained_label_is_answered_with_a_warning(citations, ask, label):
    with pytest.warns(UserWarning, match=f"{label} is in no training triple") as caught:
        assert len(ask(load_model(citations)))
    assert [warning.filename for warning in caught] == [__file__]


def test_the_command_line_warns_too(citations):
    assert "'new' is in no training triple" in cli("similar", citations, "new").stderr
    done = cli("predict", citations, "--head", "new", "--relation", "reviews")
    assert (done.returncode, "The same holds for 1 more" in done.stderr) == (0, True)
    assert not cli("similar", citations, "a").stderr
