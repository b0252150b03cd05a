"""A second stage that reads the entities' descriptions, with a real encoder."""

import logging
import subprocess
import sys

import numpy as np
import pytest

import kgeflow
from kgeflow import InputError, load_model
from kgeflow.encoding import encode
from kgeflow.tasks.registry.packaging import package

import shop
from in_process import cli_json
from support import read_split, tables

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:The entity")]
ASK_WITHOUT_AN_ENCODER = """
import sys
sys.modules.update(dict.fromkeys(["torch", "sentence_transformers", "kgeflow", "numba"]))
import mlflow, pandas as pd
model = mlflow.pyfunc.load_model(sys.argv[1])
rows = pd.DataFrame({"head": ["unsold", "drum"], "relation": "in_department"})
rows["description"] = ["", "an instrument for a band"]
print(*model.predict(rows, {"task": "complete", "top_k": 1})["labels"])
"""


@pytest.fixture(scope="module")
def refined(model, dataset, encoder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("text")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KGEFLOW_HOME", str(folder))
        setting = f"--set=text.encoder={encoder}"
        cli_json("refine", model, dataset, "--out", folder / "model", setting)
    return folder / "model"


def test_an_entity_with_only_a_text_can_be_asked_about_and_be_an_answer(model, refined):
    assert tables(refined) == tables(model)
    loaded = load_model(refined)
    with pytest.warns(UserWarning, match="from its text alone"):
        [best] = loaded.predict("unsold", "in_department", top=1)
    assert best.tail == "dept/baking"
    assert best.score == loaded.score([("unsold", "in_department", "dept/baking")])[0]

    def place(customer, **options):
        found = loaded.predict(customer, "bought", top=99, exclude_known=True, **options)
        return next((n for n, each in enumerate(found) if each.tail == "unsold"), None)

    assert place("baking_fan/3") < 6 < place("music_fan/3")
    assert place("baking_fan/3", embeddings_only=True) is None


def test_evaluate_ranks_in_the_order_of_predict(refined, dataset):
    loaded = load_model(refined)
    known = {
        triple for split in ("train", "valid", "test") for triple in read_split(dataset, split)
    }
    ranks = []
    for head, relation, tail in read_split(dataset, "test"):
        found = [
            p.tail for p in loaded.predict(head, relation, top=999, any_type=True, allow_self=True)
        ]
        ranks.append(1 + sum((head, relation, t) not in known for t in found[: found.index(tail)]))
    assert kgeflow.evaluate(refined, dataset).by_side["tail"].mr == pytest.approx(np.mean(ranks))


def test_the_registered_model_needs_no_encoder(refined, tmp_path):
    package(refined, tmp_path / "m", known_triples=True)
    command = [sys.executable, "-c", ASK_WITHOUT_AN_ENCODER, tmp_path / "m"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.stdout == "['dept/baking'] ['dept/music']\n", done.stderr


def test_a_new_entity_is_placed_by_its_meaning(refined, tmp_path):
    entities = shop.write_entities(tmp_path / "new.csv", [("guitar", "Product", "", "a guitar")])
    report = kgeflow.extend(refined, None, tmp_path / "m", entities=entities)
    assert (report.from_text, report.untrained) == (1, [])
    loaded = load_model(report.path)
    assert loaded.predict("guitar", "in_department")[0].tail == "dept/music"
    assert shop.hobby_of(loaded.similar("guitar")[0].entity) == "music"
    assert loaded.describe("guitar")["type"] == ["product"]
    with pytest.raises(InputError, match="another encoder"):
        kgeflow.extend(refined, None, tmp_path, entities=entities, settings={"text.encoder": "x"})


def test_only_new_texts_are_encoded_and_an_encoder_can_be_a_folder(encoder, tmp_path, caplog):
    from sentence_transformers import SentenceTransformer

    reference = SentenceTransformer(encoder, device="cpu")
    reference.save(str(tmp_path / "encoder"))
    caplog.set_level(logging.INFO, "kgeflow")
    first = encode(str(tmp_path / "encoder"), ["a cat", None, "a dog", "a cat"])
    second = encode(str(tmp_path / "encoder"), ["a dog", "a horse"])
    encode(str(tmp_path / "encoder"), ["a horse"])
    counts = [line for line in caplog.messages if line.startswith("Texts")]
    assert counts == [f"Texts to encode: {new}, of {all_}" for new, all_ in ("22", "12", "01")]
    assert caplog.text.count("Loading the text encoder") == 2
    assert (first[1].any(), (first[2] == second[0]).all()) == (False, True)
    np.testing.assert_allclose(first[0], reference.encode("a cat"), atol=1e-3)

    (tmp_path / "empty").mkdir()
    with pytest.raises(InputError, match=r"cannot be loaded.*Set text\.encoder"):
        encode(str(tmp_path / "empty"), ["a cat"])
