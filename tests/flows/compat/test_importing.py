"""`kgeflow import`, and `kgeflow export --format dglke`."""

import csv
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import kgeflow
from kgeflow.flows.compat.text_files import read_mapping

from oracles import Oracle
from support import deactivate, write_model

ENTITIES = ["007", "NA", "New York", "é"]
RELATIONS = ["is", "in"]


def write_random_model(name, dim=4, **options):
    generator = np.random.default_rng(0)
    width = {"RotatE": dim // 2, "RESCAL": dim * dim, "PairRE": 2 * dim}.get(name, dim)
    further = {"TransR": {"projection": (2, dim * dim)}, "pRotatE": {"modulus": (1, 1)}}
    rows = 4 if options.get("reciprocal") else 2
    shapes = {"entity": (4, dim), "relation": (rows, width), **further.get(name, {})}
    tables = {table: generator.normal(size=shape) for table, shape in shapes.items()}
    labels = {"entities": ENTITIES, "relations": RELATIONS}
    return write_model(Path("native"), name, **tables | labels | options)


def test_the_peers_models_evaluate_to_their_true_metrics(shell, checkpoints):
    shell("kgeflow ingest umls --out dataset")
    with (checkpoints / "expected.tsv").open() as file:
        expected = list(csv.DictReader(file, delimiter="\t"))
    assert expected
    for row in expected:
        shell(f"kgeflow import checkpoints/{row['folder']} --out model")
        report = kgeflow.evaluate("model", "dataset")
        for key in ("mrr", "hits_at_1", "hits_at_3", "hits_at_10", "mr"):
            assert getattr(report, key) == pytest.approx(float(row[key]), abs=1e-3), row


def test_an_export_comes_back_with_the_same_scores_or_is_refused(shell, model_name):
    model = write_random_model(model_name)
    line = "kgeflow export native --format dglke --out theirs"
    if model_name in ("pRotatE", "QuatE", "PairRE"):
        assert f"DGL-KE has no {model_name}" in shell(line, 2).stderr
        return
    deactivate(model / "entities.parquet", {"NA"})
    shell(f"{line} --dataset earlier")
    shell(line)
    assert not list(Path("theirs").glob("earlier*"))
    shell("kgeflow import theirs --out back")
    back = Oracle(Path("back"))
    assert back.entities == ["007", "New York", "é"]
    assert_allclose(back.tails("é", "in"), np.delete(Oracle(model).tails("é", "in"), 1))


@pytest.mark.parametrize(
    ("options", "reason"),
    [({"reciprocal": True}, "model.reciprocal=false"), ({"relations": ["a\tb", "c"]}, r"'a\tb'")],
)
def test_what_dglke_cannot_express_is_refused(shell, options, reason):
    write_random_model("DistMult", **options)
    assert reason in shell("kgeflow export native --format dglke --out theirs", 2).stderr
    assert not Path("theirs").exists()


def test_transr_may_have_two_widths(shell):
    generator = np.random.default_rng(0)
    e, r, p = (generator.normal(size=shape) for shape in [(4, 4), (2, 2), (2, 8)])
    write_random_model("TransR")
    shell("kgeflow export native --format dglke --out theirs")
    for name, table in {"_entity": e, "_relation": r, "projection": p}.items():
        np.save(f"theirs/kgeflow_TransR{name}.npy", table)
    config = json.loads(Path("theirs/config.json").read_text())
    Path("theirs/config.json").write_text(
        json.dumps(config | {"hidden_dim": 2, "double_ent": True})
    )
    shell("kgeflow import theirs --out back")
    matrix = p[1].reshape(4, 2)
    expected = 6 - abs(e[0] @ matrix + r[1] - e @ matrix).sum(1)
    assert_allclose(Oracle(Path("back")).tails("007", "in"), expected, rtol=1e-5)


def test_missing_or_wrong_parts_are_named(shell):
    write_random_model("DistMult")
    shell("kgeflow export native --format dglke --out theirs")
    line = "kgeflow import theirs --out back"
    shell("kgeflow ingest data/demo --out demo")
    assert "not trained on this graph" in shell(f"{line} --trained-on demo", 2).stderr
    Path("elsewhere").mkdir()
    for name in ("entities.tsv", "relations.tsv"):
        shutil.move(f"theirs/{name}", "elsewhere")
    for name in ("entities", "relations"):  # not those that config.json names
        shutil.copy(f"elsewhere/{name}.tsv", f"data/{name}.dict")
    assert "--mappings" in shell(line, 2).stderr
    shell(f"{line} --mappings elsewhere")
    assert "shares no labels" in shell("kgeflow evaluate back demo", 2).stderr
    Path("elsewhere/relations.tsv").write_text("0\tis\n")
    assert "2 rows, but there are 1 names" in shell(f"{line} --mappings elsewhere", 2).stderr
    np.save("theirs/kgeflow_DistMult_entity.npy", np.full((4, 4), np.nan))
    assert "not finite" in shell(line, 2).stderr
    assert Oracle(Path("back")).entities == ENTITIES


def test_a_checkpoint_that_would_run_code_is_refused(shell, workspace):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(workspace / "made"),)

    Path("theirs").mkdir()
    Path("theirs/config.json").write_text(json.dumps({"double_entity_embedding": False}))
    torch.save({"model_state_dict": MakesAFolder()}, "theirs/checkpoint")
    assert "runs no code" in shell("kgeflow import theirs --out back", 2).stderr
    assert not Path("made").exists()


@given(
    names=st.lists(st.text("ab7 é", min_size=1).map(lambda t: f"x{t}x"), min_size=1, unique=True),
    delimiter=st.sampled_from(["\t", ",", "|", " ", "::"]),
    is_id_first=st.booleans(),
    data=st.data(),
)
def test_a_mapping_is_read_in_any_order(tmp_path_factory, names, delimiter, is_id_first, data):
    pairs = data.draw(st.permutations([(str(id), name) for id, name in enumerate(names)]))
    file = tmp_path_factory.mktemp("mapping") / "entities.dict"
    file.write_text(
        "\n".join(delimiter.join(p if is_id_first else p[::-1]) for p in pairs), "utf-8"
    )
    assert read_mapping(file, delimiter).to_pylist() == names


def test_of_several_flags_that_contradict_the_model_the_first_is_named(shell):
    write_random_model("TransE_l2")
    shell("kgeflow export native --format dglke --out theirs")
    wrong = ["--model_name=RESCAL", "--hidden_dim=5", "--double_ent", "--double_rel"]
    for start, first in enumerate(wrong):
        done = shell(f"dglke_eval --model_path theirs {' '.join(wrong[start:])}", 2)
        assert f"{first.partition('=')[0]} is" in done.stderr
