"""`dglke_predict` and `dglke_emb_sim`, against brute force and DGL-KE's own results."""

import json
from itertools import groupby, product
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

from kgeflow.flows.compat.dglke import search

from oracles import paper_scores

HEADS = [5, 0, 11]
RELATIONS = [2, 0, 1]
TAILS = [3, 9, 4]
WIDTHS = {"RotatE": (8, 4), "TransR": (4, 4, 16), "TransE_l2": (4, 4), "RESCAL": (4, 16)}
MEASURES = {
    "cosine": lambda x, y: x @ y / np.sqrt((x @ x) * (y @ y)),
    "dot": lambda x, y: x @ y,
    "l1": lambda x, y: -abs(x - y).sum(),
    "l2": lambda x, y: -np.linalg.norm(x - y),
    "ext_jaccard": lambda x, y: x @ y / (x @ x + y @ y - x @ y),
}


@pytest.fixture(autouse=True)
def lists_and_small_blocks(workspace, monkeypatch):
    for name, ids in {"h": HEADS, "r": RELATIONS, "t": TAILS}.items():
        Path(name).write_text("\n".join(map(str, ids)))
    monkeypatch.setattr(search, "QUERIES_PER_PRODUCT", 5)
    monkeypatch.setattr(search, "ROWS_PER_BLOCK", 7)


def save_random_model(name):
    generator = np.random.default_rng(0)
    tables = {}
    for table, rows, width in zip(
        ("_entity", "_relation", "projection"), (12, 3, 3), WIDTHS[name], strict=False
    ):
        tables[table] = generator.normal(size=(rows, width)).astype(np.float32)
        np.save(f"g_{name}{table}.npy", tables[table])
    config = {"dataset": "g", "model": name, "emb_size": 4, "gamma": 3.0, "double_rel": False}
    Path("config.json").write_text(json.dumps(config | {"double_ent": name == "RotatE"}))
    return tables


def read_result(file):
    header, *rows = (line.split("\t") for line in Path(file).read_text().splitlines())
    return header, [row[:-1] for row in rows], [float(row[-1]) for row in rows]


def assert_best(combinations, score, slot=None, order=()):
    """Check that result.tsv has the two best combinations, in all or for each item of a slot."""
    groups = [combinations]
    if slot is not None:
        ordered = sorted(combinations, key=lambda ids: order.index(ids[slot]))
        groups = [list(own) for _, own in groupby(ordered, lambda ids: ids[slot])]
    expected = [ids for group in groups for ids in sorted(group, key=score, reverse=True)[:2]]
    _, found, scores = read_result("result.tsv")
    assert_allclose(scores, list(map(score, expected)), atol=1e-9)
    assert_allclose(scores, [score(tuple(map(int, ids))) for ids in found], atol=1e-9)


@pytest.mark.parametrize("name", WIDTHS)
@pytest.mark.parametrize("form", ["h_r_t", "h_r_*", "*_r_t", "h_*_t", "*_r_*"])
def test_predict_finds_what_brute_force_does(shell, name, form):
    tables = save_random_model(name)
    slots = form.split("_")
    everything = (range(12), range(3), range(12))
    listed = (HEADS, RELATIONS, TAILS)
    lists = [list(a if s == "*" else b) for s, a, b in zip(slots, everything, listed, strict=True)]
    line = f"dglke_predict --model_path . --topK 2 --format '{form}' --data_files "
    line += " ".join(slot for slot in slots if slot != "*")

    def score(ids):
        return paper_scores(name, tables, *ids, 3.0)

    shell(line)
    assert_best(list(product(*lists)), lambda ids: score(ids) - (name != "RESCAL") * 3)
    for slot, mode in enumerate(("head", "rel", "tail")):
        shell(f"{line} --exec_mode batch_{mode} --score_func logsigmoid")
        assert_best(
            list(product(*lists)), lambda ids: -np.logaddexp(0, -score(ids)), slot, lists[slot]
        )
    if form == "h_r_t":
        shell(f"{line} --exec_mode triplet_wise --score_func logsigmoid")
        assert_best(list(zip(*lists, strict=True)), lambda ids: -np.logaddexp(0, -score(ids)))


@pytest.mark.parametrize("measure", MEASURES)
def test_emb_sim_finds_what_brute_force_does(shell, measure):
    table = save_random_model("TransE_l2")["_entity"].astype(np.float64)
    line = f"dglke_emb_sim --emb_file g_TransE_l2_entity.npy --topK 2 --sim_func {measure}"

    def score(ids):
        return MEASURES[measure](*table[list(ids)])

    shell(f"{line} --format '*'")
    assert_best(list(product(range(12), repeat=2)), score)
    shell(f"{line} --format '*_r' --data_files t")
    assert_best(list(product(range(12), TAILS)), score)
    shell(f"{line} --format 'l_*' --data_files h --exec_mode batch_left")
    assert_best(list(product(HEADS, range(12))), score, 0, HEADS)
    shell(f"{line} --format l_r --data_files h t --exec_mode pairwise")
    assert_best(list(zip(HEADS, TAILS, strict=True)), score)


def test_a_mistaken_list_is_placed_and_the_last_result_stays(shell):
    save_random_model("RESCAL")
    Path("result.tsv").write_text("earlier")
    Path("h").write_text("1\n\n12\n")
    line = "dglke_predict --model_path . --format 'h_*_*' --data_files h"
    assert "h:3: '12' is no id below 12" in shell(line, 2).stderr
    assert "--entity_mfile" in shell(f"{line} --raw_data", 2).stderr
    assert "takes 1 list(s)" in shell(f"{line} t", 2).stderr
    assert Path("result.tsv").read_text() == "earlier"


@pytest.mark.parametrize("name", ["DistMult", "TransE_l2"])
def test_dglkes_own_results_are_reproduced(shell, checkpoints, name):
    run = f"checkpoints/dglke/{name}"
    lists = f"--raw_data --data_files {run}/queries/head.list"
    entities = f"{run}/entities.tsv"
    predict = f"dglke_predict --model_path {run} --format 'h_r_*' {lists} {run}/queries/rel.list"
    predict += f" --entity_mfile {entities} --rel_mfile {run}/relations.tsv"
    similar = f"dglke_emb_sim --emb_file {run}/umls_{name}_entity.npy --format 'l_*' {lists}"
    similar += f" --mfile {entities} --exec_mode batch_left --topK 5"
    by_head = f"{predict} --exec_mode batch_head --score_func logsigmoid --topK 5"
    lines = {
        "result": predict,
        "result_batch_head_logsigmoid": by_head,
        "emb_sim_cosine": similar,
        "emb_sim_l2": f"{similar} --sim l2",
    }
    for file, line in lines.items():
        shell(line)
        *found, scores = read_result("result.tsv")
        *theirs, expected = read_result(f"{run}/queries/{file}.tsv")
        assert found == theirs
        assert_allclose(scores, expected, atol=1e-5)
