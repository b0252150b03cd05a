"""Adding new entities to a trained model."""

import json

import mlflow.pyfunc
import numpy as np
import pandas as pd
import pytest
import torch

import kgeflow
from kgeflow import InputError, load_model
from kgeflow.models.definitions import MODELS
from kgeflow.models.scorer import Scorer, Side
from kgeflow.tasks.registry.packaging import package

import shop
from in_process import cli, cli_json
from support import TINY, read_split, tables, train_in_process, write_source, write_triples

NEWCOMER = [("newcomer", "bought", f"garden/{n}") for n in range(3)]


@pytest.mark.parametrize("side", Side)
def test_the_gradients_are_those_of_autograd(model_name, side):
    scorer = Scorer.create(MODELS[model_name], 4, 6.0, False, 1)
    definition = MODELS[model_name]
    generator = np.random.default_rng(0)
    anchors, answers = generator.normal(size=(2, 3, scorer.vector_dim))
    rows = generator.normal(size=(3, definition.relation_dim(4)))
    relations = scorer.vectors(rows, definition.relations)
    leaves = [torch.tensor(each, requires_grad=True) for each in (anchors, answers)]
    queries = scorer.operator(side)(leaves[0], torch.tensor(relations))
    scorer.comparator.paired(queries, leaves[1]).sum().backward()

    of_queries, of_answers = scorer.comparator.slopes(queries.detach().numpy(), answers)
    np.testing.assert_allclose(of_answers, leaves[1].grad)
    np.testing.assert_allclose(scorer.anchor_slopes(of_queries, relations, side), leaves[0].grad)


@pytest.mark.slow
def test_every_model_ranks_a_copy_of_an_entity_nearly_as_well_as_the_entity(trained, demo):
    train, test = read_split(demo, "train"), read_split(demo, "test")
    chosen = {f"person/{n:04}" for n in range(0, 1000, 8)}

    def copied(triples):
        own = [(f"new {h}", r, t) for h, r, t in triples if h in chosen]
        return own + [(h, r, f"new {t}") for h, r, t in triples if t in chosen]

    old = load_model(trained)
    new = old.extend(copied(train))
    assert (new.embed("town/07") == old.embed("town/07")).all()

    def hits(model, prefix):
        asked = [(prefix + h, r, t) for h, r, t in test if h in chosen]
        frame = pd.DataFrame(asked, columns=["head", "relation", "right"])
        found = model.predict(frame, top=10, candidates=old.entities, allow_self=True)
        return (found["tail"] == frame["right"][found.index]).sum() / len(asked)

    assert hits(new, "new ") > 0.75 * hits(old, "") > 0.1


def test_the_folder_and_memory_agree_and_no_old_row_changes(model, tmp_path):
    linked = [("gadget", "in_department", "dept/music"), ("collector", "bought", "gadget")]
    others = [("music_fan/1", "bought", "garden/1"), ("browser", "bought", "garden/1")]
    triples = [*NEWCOMER, *linked, *others, ("hermit", "bought", "cave")]
    described = [("newcomer", "customer", "Nia", ""), ("rake", "product", "", "for the soil")]
    file = write_triples(tmp_path / "new.csv", triples)
    entities = shop.write_entities(tmp_path / "entities.csv", described)
    report = cli_json("extend", model, file, "--entities", entities, "--out", tmp_path / "m")
    assert (report["from_triples"], report["from_text"], report["fitted_triples"]) == (3, 1, 5)
    assert (report["untrained"], report["other_triples"]) == (["browser", "cave", "hermit"], 3)
    before, after = (np.load(each / "entity.npy") for each in (model, tmp_path / "m"))
    assert after[: len(before)].tobytes() == before.tobytes()
    assert tables(tmp_path / "m")[1] == tables(model)[1]

    loaded = load_model(model)
    with pytest.warns(UserWarning, match="no trained row for 'browser' and 2 more"):
        in_memory = loaded.extend(triples, pd.read_csv(entities))
    for own in (load_model(tmp_path / "m"), in_memory):
        assert (own.embed("Nia") == after[own.entities.index("newcomer")]).all()
        found = own.predict("Nia", "bought", top=5, exclude_known=True)
        assert {shop.hobby_of(each.tail) for each in found} <= {"garden", "rake"}
        assert not {each.tail for each in found} & {tail for _, _, tail in NEWCOMER}
        assert own.predict("rake", "in_department")[0].tail == "dept/garden"
    assert "newcomer" not in loaded.entities
    table = kgeflow.recommend(in_memory, tmp_path / "t.csv", "bought", entities=["Nia"]).path
    assert "newcomer" in table.read_text()
    with pytest.raises(InputError, match="extended in memory"):
        kgeflow.evaluate(in_memory, model.with_name("dataset"))

    fitted = loaded.extend(others, fit_untrained=True)
    assert shop.hobby_of(fitted.predict("browser", "bought")[0].tail) == "garden"


def test_a_name_in_a_triple_stands_for_its_entity_unless_it_is_described_as_an_id(model):
    loaded = load_model(model)
    by_name = loaded.extend([("newcomer", "bought", "item garden 1")])
    by_label = loaded.extend([("newcomer", "bought", "garden/1")])
    assert by_name.entities == [*loaded.entities, "newcomer"]
    assert (by_name.embed("newcomer") == by_label.embed("newcomer")).all()

    namesake = [("Sam", "bought", "garden/1")]
    with pytest.raises(InputError, match=r"'camping_fan/0'.*'camping_fan/1'"):
        loaded.extend(namesake)
    assert loaded.extend(namesake, [{"id": "Sam"}]).entities == [*loaded.entities, "Sam"]


def test_empty_cells_are_no_attributes_and_a_path_is_no_list(model):
    loaded = load_model(model)
    record = {"id": "rake", "type": np.nan, "name": pd.NA, "description": "for the soil"}
    described = loaded.extend(None, [record]).describe("rake")
    assert (described["type"], described["name"]) == (None, None)
    for mistaken in ({"triples": model / "new.csv"}, {"triples": "new.csv"}, {"entities": record}):
        with pytest.raises(InputError, match="Give a list or a DataFrame"):
            loaded.extend(**mistaken)
    with pytest.raises(InputError, match="is no triple"):
        loaded.extend([("\ud800", "bought", "garden/1")])


def test_a_new_relation_is_refused_with_the_way_to_retrain(model, tmp_path):
    file = write_triples(tmp_path / "new.csv", [*NEWCOMER, ("newcomer", "returned", "garden/1")])
    done = cli("extend", model, file, "--out", tmp_path / "m")
    assert "relation 'returned'" in done.stderr
    assert "--warm-start" in done.stderr
    assert not (tmp_path / "m").exists()


def test_an_empty_file_is_refused(model, tmp_path):
    done = cli("extend", model, write_triples(tmp_path / "new.csv", []), "--out", tmp_path / "m")
    assert (done.returncode, "are empty" in done.stderr) == (2, True)


@pytest.mark.slow
def test_a_second_stage_knows_the_new_triples(model, dataset, tmp_path):
    refined = kgeflow.refine(model, dataset, tmp_path / "m").path
    for own in (NEWCOMER[:2], [("second", "bought", "music/1")]):  # in place, twice
        kgeflow.extend(refined, write_triples(tmp_path / "new.csv", own), refined)
    [known, _, new] = load_model(refined).predict("newcomer", "bought", top=3, explain=True)
    assert (known.probability, 0 < new.probability < 1) == (1, True)
    assert any("newcomer" in triple for reason in new.reasons for triple in reason.triples)

    kgeflow.refine(refined, dataset, refined)  # the dataset lacks the new triples
    [known] = load_model(refined).predict("second", "bought", top=1, candidates=["music/1"])
    assert known.probability == 1


def test_the_next_retraining_starts_from_the_new_rows(model, dataset, tmp_path):
    extended = kgeflow.extend(model, write_triples(tmp_path / "n.csv", NEWCOMER), tmp_path / "m")
    train, valid, test = (read_split(dataset, split) for split in ("train", "valid", "test"))
    source = write_source(tmp_path / "source", train + NEWCOMER, valid, test)
    later = kgeflow.ingest(source, tmp_path / "d", previous=extended.path).path
    settings = TINY | {"train.steps": 0}
    report = train_in_process(later, tmp_path / "next", settings, warm_start=extended.path)
    retrained = load_model(report.path)
    assert (retrained.embed("newcomer") == load_model(extended.path).embed("newcomer")).all()
    assert (report.contaminated, retrained.describe("Whisk")["label"]) == (False, "unsold")


@pytest.mark.parametrize("known_triples", [True, False])
def test_the_registered_model_answers_for_a_new_entity_and_forgets_it(
    model, tmp_path, known_triples
):
    package(model, tmp_path / "m", known_triples)
    registered = mlflow.pyfunc.load_model(str(tmp_path / "m"))
    given = [json.dumps(NEWCOMER), "newcomer,bought,x", '[["a", "sold", "b"]]', '[["a", "b"]]', ""]
    frame = pd.DataFrame({"head": ["newcomer"] * 4 + ["music_fan/1"], "triples": given})
    found = registered.predict(frame.assign(relation="bought"), {"task": "complete", "top_k": 5})
    hobbies = [set(map(shop.hobby_of, labels)) for labels in found["labels"][[0, 4]]]
    assert hobbies == [{"garden"}, {"music"}]
    for row, problem in enumerate(["as JSON", "relation 'sold'", "is no triple"], 1):
        assert problem in found["error"][row]

    asked = pd.DataFrame({"entity": ["newcomer"], "triples": given[0]})
    [embedding] = registered.predict(asked, {"task": "embed"})["embedding"]
    if known_triples:
        assert embedding == load_model(model).extend(NEWCOMER).embed("newcomer").tolist()
    named = pd.DataFrame({"entity": ["Whisk", "unsold", "Sam"], "description": "an instrument"})
    found = registered.predict(named, {"task": "embed"})
    assert found["embedding"][0] == found["embedding"][1]
    assert "Give the id" in found["error"][2]
    assert "no entity" in registered.predict(asked[["entity"]], {"task": "embed"})["error"][0]


@pytest.mark.parametrize("typed", ["Caf\xe9", " caf\xe9 ", "cafe\u0301"])
def test_a_respelt_old_entity_is_pointed_out(model, typed):
    old = load_model(model).extend([("caf\xe9", "bought", "garden/1")])
    with pytest.warns(UserWarning, match=r"differs from 'caf\\xe9' only in letter case"):
        new = old.extend([(typed, "bought", "garden/2")])
    assert len(new.entities) == len(old.entities) + 1
