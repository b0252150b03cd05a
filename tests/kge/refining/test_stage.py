"""A refined model, as its users see it."""

import shutil

import mlflow.pyfunc
import numpy as np
import pandas as pd
import pytest
from markupsafe import escape

import kgeflow
from kgeflow import InputError, load_model
from kgeflow.data.dataset import Dataset
from kgeflow.evaluation.compare import ModelPair
from kgeflow.evaluation.reranked import may_be_fitted
from kgeflow.models.folder import StoredModel
from kgeflow.reporting.page import VersionRecord, write_report
from kgeflow.reporting.samples import draw_samples
from kgeflow.tasks.registry.packaging import package

from in_process import cli, cli_json
from support import (
    TINY,
    random_splits,
    read_split,
    tables,
    train_in_process,
    write_source,
    write_triples,
)

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:The entity")]
QUERY = {"head": "person/0042", "relation": "citizen_of"}


def test_it_beats_the_embeddings_and_changes_none_of_their_answers(plain, refined, demo):
    before = kgeflow.evaluate(plain, demo)
    after = cli_json("evaluate", refined, demo)
    assert after["mrr"] > before.mrr + 0.1
    assert after["embeddings"]["mrr"] == before.mrr
    assert cli_json("evaluate", refined, demo, "--embeddings-only")["mrr"] == before.mrr
    assert "flatters" in kgeflow.evaluate(refined, demo, "valid", share=0.3).warning
    assert tables(refined) == tables(plain)

    old, new = load_model(plain), load_model(refined)
    assert new.predict(**QUERY, embeddings_only=True) == old.predict(**QUERY)
    assert new.similar("town/07") == old.similar("town/07")
    found = new.predict(**QUERY)
    assert old.score([(p.head, p.relation, p.tail) for p in found]).tolist() == [
        p.score for p in found
    ]


@pytest.mark.parametrize("filtered", [True, False])
def test_evaluate_ranks_in_the_order_of_predict(refined, demo, tmp_path, filtered):
    splits = {split: read_split(demo, split) for split in ("train", "valid", "test")}
    unlikely = [(head, "located_in", "person/0007") for head, _, _ in splits["test"][:3]]
    asked = splits["test"][::16] + splits["train"][:2] + unlikely
    rest = splits["valid"] + splits["test"]
    source = write_source(tmp_path / "source", splits["train"], rest, asked)
    # So that predict leaves out no entity that evaluation ranks.
    model = shutil.copytree(refined, tmp_path / "model")
    seen = pd.read_parquet(model / "entities.parquet").query("train_degree > 0")["label"].tolist()
    dataset = kgeflow.ingest(source, tmp_path / "dataset").path
    report = kgeflow.evaluate(model, dataset, filtered=filtered, candidates=seen, shards=3)

    loaded = load_model(model)
    known = {*splits["train"], *rest, *asked} if filtered else set()
    ranks = []
    for head, relation, tail in asked:
        for query, answer in (((head, relation, None), tail), ((None, relation, tail), head)):
            found = [
                (p.head, p.relation, p.tail) for p in loaded.predict(*query, 10**6, allow_self=True)
            ]
            assert len(found) == len(set(found)) == len(seen)
            if answer in seen:
                ahead = found[: found.index((head, relation, tail))]
                ranks.append(1 + sum(triple not in known for triple in ahead))
    assert max(ranks) > 90  # so some answers were not proposed
    assert (report.queries, report.mr) == (len(ranks), pytest.approx(np.mean(ranks)))


def test_filters_keep_the_order_and_probabilities_fall(refined):
    model = load_model(refined)
    everything = model.predict(**QUERY, top=10**6)
    chances = [p.probability for p in everything]
    assert chances == sorted(chances, reverse=True)
    assert 0 < chances[-1] < 0.01 < chances[0] <= 1
    assert (
        model.predict(**QUERY, top=5, candidates=[p.tail for p in everything[::40]])
        == everything[::40][:5]
    )
    assert model.predict(**QUERY, top=10**6, min_probability=chances[3]) == everything[:4]
    assert model.predict(**QUERY, top=3, exclude_known=True) == everything[1:4]


def test_the_command_line_the_registry_and_recommend_agree(refined, tmp_path):
    expected = load_model(refined).predict(**QUERY, top=3, exclude_known=True, explain=True)
    figures = [(p.tail, p.score, pytest.approx(p.probability)) for p in expected]
    flags = [f"--{name}={label}" for name, label in QUERY.items()]
    printed = cli_json("predict", refined, *flags, "--top=3", "--exclude-known", "--explain")
    assert [(row["tail"], row["score"], row["probability"]) for row in printed] == figures

    table = pd.read_parquet(
        kgeflow.recommend(refined, tmp_path / "t.parquet", "citizen_of", top=3).path
    )
    own = table[table["head"] == QUERY["head"]]
    assert list(zip(own["tail"], own["score"], own["probability"], strict=True)) == figures

    params = {"task": "complete", "top_k": 3, "exclude_known": True, "explain": True}
    package(refined, tmp_path / "whole", known_triples=True)
    found = mlflow.pyfunc.load_model(str(tmp_path / "whole")).predict(pd.DataFrame([QUERY]), params)
    assert list(zip(*found.loc[0, ["labels", "scores", "probabilities"]], strict=True)) == figures
    assert found["reasons"][0][0][0]["rule"] == expected[0].reasons[0].rule
    assert not list(tmp_path.rglob("*.pkl"))

    package(refined, tmp_path / "private", known_triples=False)
    private = mlflow.pyfunc.load_model(str(tmp_path / "private"))
    assert not list((tmp_path / "private").rglob("*.npz"))
    assert "probabilities" not in private.predict(pd.DataFrame([QUERY]), {"task": "complete"})


def test_the_test_split_has_no_part_in_it(plain, refined, demo, tmp_path):
    train, valid, test = (read_split(demo, split) for split in ("train", "valid", "test"))
    others = [(tail, relation, head) for head, relation, tail in test]
    dataset = kgeflow.ingest(
        write_source(tmp_path / "source", train, valid, others), tmp_path / "d"
    )
    again = kgeflow.refine(plain, dataset.path, tmp_path / "model").path
    assert (again / "second-stage.npz").read_bytes() == (refined / "second-stage.npz").read_bytes()
    assert load_model(again).predict(**QUERY, top=200) == load_model(refined).predict(
        **QUERY, top=200
    )


def test_every_reason_cites_training_triples_that_satisfy_it(refined, demo):
    model = load_model(refined)
    train = set(read_split(demo, "train"))
    kinds = set()
    for head, relation, tail in read_split(demo, "test")[::20]:
        for query in ((head, relation, None), (None, relation, tail)):
            for found in model.predict(*query, top=95, explain=True)[::6]:
                assert found.reasons
                for reason in found.reasons:
                    assert set(reason.triples) <= train
                    kinds.add(reason.rule.split()[0])
                    if reason.confidence is None:
                        assert "only the embeddings" in reason.rule
                    elif " y, if" in reason.rule or reason.rule.startswith("y "):
                        conditions = reason.rule.partition(", if ")[2].split(" and ")
                        ends = (found.head, found.tail)[:: 1 if query[0] else -1]
                        bound = dict(zip("xy", ends, strict=True))
                        for condition, triple in zip(conditions, reason.triples, strict=True):
                            first, name, second = condition.split()
                            assert (
                                bound.setdefault(first, triple[0]),
                                name,
                                bound.setdefault(second, triple[2]),
                            ) == triple
    assert kinds >= {"x", "y", "No", "The"}


def test_rules_are_listed_with_names_and_are_in_the_report(refined, demo, tmp_path):
    [best] = load_model(refined).rules("parent_of", top=1)
    assert (best.rule, best.confidence > 0.8) == ("x parent_of y, if y child_of x", True)
    (tmp_path / "names").write_text("child_of\t<is a child of>\n")
    printed = cli("rules", refined, "--relation", "parent_of", "--names", tmp_path / "names").stdout
    assert printed.startswith("parent_of\tx parent_of y, if y <is a child of> x\t0.")
    page = write_report(
        shutil.copytree(refined, tmp_path / "m"), demo, VersionRecord("t")
    ).read_text()
    assert best.rule in page
    assert 'id="reliability"' in page
    samples = draw_samples(StoredModel.open(refined), Dataset.open(demo), shows_triples=True)
    answers = [answer for sample in samples for answer in sample.answers]
    assert all(0 <= own.probability <= 1 and escape(own.reason) in page for own in answers)
    assert {triple for own in answers for triple in own.evidence} & set(read_split(demo, "train"))
    private = draw_samples(StoredModel.open(refined), Dataset.open(demo), shows_triples=False)
    assert not any(own.evidence for sample in private for own in sample.answers)


def test_false_triples_give_a_plausibility(plain, demo, tmp_path):
    known = {triple for split in ("train", "valid", "test") for triple in read_split(demo, split)}

    def corrupt(triples):
        shifted = zip(triples, triples[7:], strict=False)
        return sorted({(h, r, other[2]) for (h, r, _), other in shifted if other[1] == r} - known)

    false = write_triples(tmp_path / "false.tsv", corrupt(read_split(demo, "valid")))
    model = cli_json("refine", plain, demo, "--out", tmp_path / "m", "--false", false)["path"]
    true = read_split(demo, "test")
    file = write_triples(tmp_path / "asked.tsv", true + corrupt(true))
    chances = np.array([row["plausibility"] for row in cli_json("score", model, file)])
    assert ((chances > 0.5) == (np.arange(len(chances)) < len(true))).mean() > 0.85
    assert load_model(model).plausibility(read_split(demo, "train")[:1]).tolist() == [1]


@pytest.mark.parametrize("relations", [1, 3])
def test_where_there_is_nothing_to_learn_it_answers_as_before(tmp_path, relations):
    source = write_source(tmp_path / "source", **random_splits(0, 150, relations, 1500))
    dataset = kgeflow.ingest(source, tmp_path / "dataset").path
    model = train_in_process(dataset, tmp_path / "model", TINY | {"train.steps": 40}).path
    before = load_model(model).predict("e1", "r0", top=150)
    mrr = kgeflow.evaluate(model, dataset).mrr
    report = kgeflow.refine(model, dataset, model)
    assert (report.kept, "not kept" in report.reason) == (False, True)
    after = load_model(model).predict("e1", "r0", top=150)
    assert [p.tail for p in after] == [p.tail for p in before]
    assert all(0 < p.probability <= 1 for p in after)
    assert kgeflow.evaluate(model, dataset).mrr == mrr


def test_every_model_can_be_refined(trained, demo, tmp_path):
    train, valid = (read_split(demo, split) for split in ("train", "valid"))
    few = kgeflow.ingest(
        write_source(tmp_path / "source", train, valid[::5], valid[1::20]), tmp_path / "d"
    )
    report = kgeflow.refine(trained, few.path, tmp_path / "model")
    found = kgeflow.evaluate(report.path, few.path)
    assert report.mrr_gain is not None
    assert found.mrr >= found.embeddings.mrr - 0.02


def test_a_graph_of_a_few_triples_is_refined_and_a_repeat_is_skipped(citations, tmp_path):
    dataset = citations.with_name("dataset")
    report = kgeflow.refine(citations, dataset, tmp_path / "model")
    assert (report.kept, report.mrr_gain) == (False, None)
    assert kgeflow.refine(report.path, dataset, report.path) == report
    assert load_model(report.path).predict("a", "cites", explain=True)[0].reasons


def test_the_gate_never_ranks_what_trees_may_have_been_fitted_on(plain, refined, demo):
    dataset = Dataset.open(demo)
    fitted = may_be_fitted(np.concatenate(list(dataset.stream("valid"))), dataset.entities)
    for models in ((refined, plain), (plain, refined)):
        found = ModelPair(*map(StoredModel.open, models), dataset).compare_on("valid")
        assert found.triples == (~fitted).sum() == kgeflow.RefineReport.of(refined).judged_triples
        assert (found.loss < 0) == (models[0] is refined)


def test_mistakes_are_explained(plain, refined, demo, tmp_path):
    flags = [f"--{name}={label}" for name, label in QUERY.items()]
    assert "`kgeflow refine` adds one" in cli("predict", plain, *flags, "--explain").stderr
    assert "from 0 to 1" in cli("predict", refined, *flags, "--min-probability=50").stderr
    assert cli("predict", refined, *flags, "--explain", "--embeddings-only").returncode == 2
    no_valid = kgeflow.ingest(
        write_source(tmp_path / "s", read_split(demo, "train")), tmp_path / "d"
    )
    with pytest.raises(InputError, match="no validation triple"):
        kgeflow.refine(plain, no_valid.path, tmp_path / "out")
    damaged = shutil.copytree(refined, tmp_path / "damaged")
    (damaged / "second-stage.npz").write_bytes((refined / "second-stage.npz").read_bytes()[:999])
    with pytest.raises(InputError, match=r"second-stage\.npz is missing or damaged"):
        load_model(damaged).predict(**QUERY)
