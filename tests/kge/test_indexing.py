import shutil
import sys
import warnings

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import kgeflow
from kgeflow import InputError
from kgeflow.inference.index import EntityIndex
from kgeflow.inference.search import Search

from processes import cli_json
from support import TINY, train_in_process, write_clustered_model

ENTITIES = [f"e{number}" for number in range(0, 3000, 37)]


@pytest.fixture(scope="module", params=["DistMult", "TransE_l2"])
def indexed(request, tmp_path_factory):
    folder = write_clustered_model(tmp_path_factory.mktemp("indexed") / "model", request.param)
    return kgeflow.index(folder)


@pytest.fixture
def model(indexed, tmp_path):
    return shutil.copytree(indexed.path.parent, tmp_path / "model")


@pytest.fixture
def scanned(monkeypatch):
    """How many queries each exact search has had."""
    counts = []
    answers = Search.answers

    def counting(search, anchors, *others):
        counts.append(len(anchors))
        return answers(search, anchors, *others)

    monkeypatch.setattr(Search, "answers", counting)
    return counts


def ask(model, relation="near", **options):
    opened = kgeflow.load_model(model)
    return [opened.predict(entity, relation, **options) for entity in ENTITIES]


def recall(found, right):
    return np.mean([len(set(a) & set(b)) / len(b) for a, b in zip(found, right, strict=True)])


@pytest.mark.parametrize("options", [{}, {"exclude_known": True}, {"top": 1}, {"top": 30}])
def test_it_finds_the_exact_answers_with_their_exact_scores(model, scanned, options):
    found = ask(model, **options)
    assert sum(scanned) < len(ENTITIES) / 10
    assert recall(found, ask(model, exact=True, **options)) >= 0.95  # a score is part of an answer
    assert sum(scanned) >= len(ENTITIES)
    assert {len(answers) for answers in found} == {options.get("top", 10)}


def test_a_relation_whose_queries_lie_between_the_lists_stays_exact(indexed, model, scanned):
    assert indexed.exact == {"tail": ["far"], "head": ["far"]}
    assert indexed.recall >= 0.95
    assert indexed.share == 0.5
    assert ask(model, "far") == ask(model, "far", exact=True)
    assert sum(scanned) == 2 * len(ENTITIES)


def test_recommend_gives_what_predict_does(model, tmp_path):
    kgeflow.recommend(model, tmp_path / "links.parquet", "near", entities=ENTITIES)
    rows = pq.read_table(tmp_path / "links.parquet").to_pylist()
    expected = [each for answers in ask(model, exclude_known=True) for each in answers]
    assert [(row["head"], row["tail"]) for row in rows] == [(e.head, e.tail) for e in expected]


def test_a_query_whose_best_answers_are_all_known_still_gets_the_right_ones(model):
    known = pq.read_table(model / "known.parquet")
    best = kgeflow.load_model(model).predict("e0", "near", top=900, exact=True)
    tails = np.array([int(each.tail[1:]) for each in best], np.int32)
    more = {"head": 0 * tails, "relation": 0 * tails, "tail": tails, "trained": tails >= 0}
    pq.write_table(pa.concat_tables([known, pa.table(more)]), model / "known.parquet")
    opened = kgeflow.load_model(model)
    found = opened.predict("e0", "near", exclude_known=True)
    assert found == opened.predict("e0", "near", exclude_known=True, exact=True)


def test_candidates_and_metrics_never_use_it(model, tmp_path, monkeypatch):
    monkeypatch.setattr(EntityIndex, "propose", None)
    assert len(kgeflow.load_model(model).predict("e0", "near", candidates=ENTITIES)) == 10
    (tmp_path / "source").mkdir()
    for split in ("train", "test"):
        (tmp_path / "source" / f"{split}.txt").write_text("e0\tnear\te1\ne2\tnear\te3\n")
    dataset = kgeflow.ingest(tmp_path / "source", tmp_path / "dataset").path
    assert kgeflow.evaluate(model, dataset).queries == 4


def test_without_faiss_the_answers_are_exact(model, monkeypatch):
    right = ask(model, exact=True)
    monkeypatch.setitem(sys.modules, "faiss", None)
    with warnings.catch_warnings(action="error"):
        assert ask(model) == right
    with pytest.raises(InputError, match="extra `index`"):
        kgeflow.index(model)


@pytest.mark.parametrize("damage", ["cut", "flipped", "other tables"])
def test_an_index_that_is_not_right_is_passed_over_and_built_again(model, damage):
    content = bytearray((model / "index.npz").read_bytes())
    if damage == "other tables":
        np.save(model / "entity.npy", np.load(model / "entity.npy")[::-1])
    else:
        content[len(content) * 3 // 4] ^= 255
        (model / "index.npz").write_bytes(content[: 1000 if damage == "cut" else None])
    with pytest.warns(UserWarning, match="index.npz cannot be used.*kgeflow index"):
        assert ask(model) == ask(model, exact=True)
    kgeflow.index(model)
    with warnings.catch_warnings(action="error"):
        ask(model)


def test_an_index_is_built_once(indexed):
    assert kgeflow.index(indexed.path.parent) == indexed


@pytest.mark.slow
def test_the_commands(model):
    (model / "index.npz").unlink()
    assert cli_json("index", model)["exact"]["tail"] == ["far"]
    line = ["predict", model, "--head", "e0", "--relation", "near", "--top", 1]
    assert cli_json(*line) == cli_json(*line, "--exact")


@pytest.mark.slow
def test_train_builds_one_if_asked_and_a_new_entity_is_not_missed(tmp_path):
    triples = [(f"e{i}", "with", f"e{i - i % 30 + j}") for i in range(3000) for j in range(3)]
    table = pa.table(list(zip(*triples, strict=True)), names=["head", "relation", "tail"])
    dataset = kgeflow.ingest(table, tmp_path / "dataset").path
    settings = TINY | {"train.epochs": 8, "train.workers": 1}
    model = kgeflow.train(dataset, tmp_path / "model", settings).path
    assert not (model / "index.npz").exists()
    kgeflow.train(dataset, model, settings | {"index.enabled": True})
    assert (model / "index.npz").exists()

    refined = kgeflow.load_model(kgeflow.refine(model, dataset, tmp_path / "refined").path)
    assert (refined.path / "index.npz").exists()
    found, right = (
        [
            [each.tail for each in refined.predict(f"e{i}", "with", top=3, exact=exact)]
            for i in range(50)
        ]
        for exact in (False, True)
    )
    assert recall(found, right) >= 0.9
    (tmp_path / "new.tsv").write_text("new\twith\te0\n")
    extended = kgeflow.extend(model, tmp_path / "new.tsv", tmp_path / "extended").path
    assert not (extended / "index.npz").exists()


@pytest.mark.parametrize(
    ("name", "cause"), [("RotatE", "RotatE scores by neither"), ("ComplEx", "fewer than 2,000")]
)
def test_a_model_that_cannot_have_one_is_told_why(demo, tmp_path, name, cause):
    settings = TINY | {"model.name": name, "train.steps": 1}
    with pytest.raises(InputError, match=cause):
        kgeflow.index(train_in_process(demo, tmp_path / "model", settings).path)
