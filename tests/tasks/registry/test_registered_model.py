"""The packaged model, loaded by MLflow in this process."""

import io

import mlflow.pyfunc
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import kgeflow
from kgeflow.tasks.registry.packaging import package

from oracles import Oracle

PERSON = "person/0042"
TOWN = "town/07"


@pytest.fixture(scope="module")
def served(trained, tmp_path_factory):
    out = tmp_path_factory.mktemp("packaged") / "model"
    package(trained, out, known_triples=True)
    return mlflow.pyfunc.load_model(str(out))


def test_an_unknown_label_is_reported_on_its_own_row(served, trained):
    rows = [(PERSON, "lives_in", "Atlantis"), (PERSON, "lives_in", TOWN), (PERSON, None, TOWN)]
    found = served.predict(pd.DataFrame(rows, [5, 3, 9], ["head", "relation", "tail"]))
    assert found.index.tolist() == [5, 3, 9]
    assert found["score"].isna().tolist() == [True, False, True]
    assert_allclose(found["score"][3], Oracle(trained).score(*rows[1]))
    assert "'Atlantis'" in found["error"][5]
    assert found["error"][3] is None
    assert "relation" in found["error"][9]


def test_input_that_is_not_a_frame_of_labels_is_never_answered_in_silence(served):
    with pytest.raises(ValueError, match="columns head, relation"):
        served.predict(pd.DataFrame({"HEAD": [PERSON]}))
    found = served.predict(
        pd.DataFrame({"head": [PERSON, 7], "relation": "lives_in", "tail": TOWN})
    )
    assert found["error"].tolist() == [None, "head holds 7. Give a DataFrame of text labels."]


def test_a_file_read_as_the_manual_says_can_be_completed(served):
    file = io.StringIO(f"head,relation,tail\n{PERSON},lives_in,\n")
    queries = pd.read_csv(file, dtype="string", keep_default_na=False)
    assert len(served.predict(queries, params={"task": "complete"})["labels"][0]) == 10


def test_the_other_tasks_answer_as_the_engine_does(served, trained):
    def ask(task, *rows):
        return served.predict(pd.DataFrame(rows), params={"task": task, "top_k": 3})

    model = kgeflow.load_model(trained)
    queries = [{"head": PERSON, "relation": "lives_in"}, {"relation": "lives_in", "tail": TOWN}]
    found = ask("complete", *queries)
    tails, heads = (model.predict(**query, top=3) for query in queries)
    assert found["labels"].tolist() == [[p.tail for p in tails], [p.head for p in heads]]
    assert found["scores"][0] == [p.score for p in tails]

    similar = ask("similar", {"entity": TOWN})["labels"][0]
    assert similar == [neighbour.entity for neighbour in model.similar(TOWN, 3)]
    embeddings = ask("embed", {"entity": TOWN}, {"relation": "lives_in"})["embedding"].tolist()
    assert embeddings == [model.embed(TOWN).tolist(), model.embed(relation="lives_in").tolist()]
    with pytest.raises(ValueError, match="no task 'rank'"):
        ask("rank", {"entity": TOWN})


@pytest.mark.parametrize(
    "options",
    [{"exclude_known": True}, {"allow_self": True}, {"candidates": ["town/01", "person/0042"]}],
)
def test_its_params_are_the_engines_options(served, trained, options):
    query = {"head": PERSON, "relation": "lives_in"}
    found = served.predict(pd.DataFrame([query]), {"task": "complete", "top_k": 2000} | options)
    model = kgeflow.load_model(trained)
    expected = [p.tail for p in model.predict(**query, top=2000, **options)]
    assert found["labels"][0] == expected != [p.tail for p in model.predict(**query, top=2000)]


def test_without_its_graph_it_still_withholds_self_links_and_warns(citations, tmp_path):
    manifest = (citations / "model.json").read_text()
    package(citations, tmp_path / "model", known_triples=False)
    assert (citations / "model.json").read_text() == manifest
    model = mlflow.pyfunc.load_model(str(tmp_path / "model"))
    queries = pd.DataFrame({"head": ["a", "a", "new"], "relation": ["cites", "likes", "cites"]})
    found = model.predict(queries, {"task": "complete"})
    assert ["a" in labels for labels in found["labels"]] == [False, True, True]
    assert [bool(warning) for warning in found["warning"]] == [False, False, True]
    assert list(model.predict(queries[:2], {"task": "complete"})) == ["labels", "scores", "error"]
    for params, problem in ({"exclude_known": True}, "not carry"), ({"top_k": None}, "1 or more"):
        assert problem in model.predict(queries, {"task": "complete"} | params)["error"][0]
