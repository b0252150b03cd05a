"""A user's own negatives."""

import logging

import numpy as np
import pytest

import kgeflow
from kgeflow import InputError
from kgeflow.settings.fingerprint import request_fingerprint

from oracles import Oracle
from support import TINY, read_split, tables, train_in_process, write_triples

SETTINGS = TINY | {"train.epochs": 10, "train.validate_every": 0}


@pytest.fixture(scope="module")
def false(demo):
    """Validation triples, which a model would otherwise come to score highly."""
    return [triple for triple in read_split(demo, "valid") if triple[1] == "citizen_of"][:40]


@pytest.mark.parametrize("placement", [{}, {"train.buckets": 4, "train.buckets_in_memory": 3}])
def test_known_false_triples_end_up_with_lower_scores(demo, false, tmp_path, placement):
    file = write_triples(tmp_path / "false.csv", false)
    scores = []
    for name, given in {"without": {}, "with": {"negatives.known_false": str(file)}}.items():
        oracle = Oracle(train_in_process(demo, tmp_path / name, SETTINGS | placement | given).path)
        scores.append(np.array([oracle.score(*triple) for triple in false]))
    assert (scores[1] < scores[0]).mean() > 0.8


def test_another_content_is_another_model_and_another_request(demo, false, tmp_path):
    file = tmp_path / "false.tsv"
    settings = TINY | {"train.epochs": 1, "negatives.known_false": str(file)}
    seen = []
    for triples in (false[:20], false[:20], false):
        write_triples(file, triples)
        model = train_in_process(demo, tmp_path / "model", settings).path
        seen.append((tables(model), request_fingerprint("graph", settings)))
    assert seen[0] == seen[1]
    assert all(before != after for before, after in zip(*seen[1:], strict=True))


def test_what_cannot_be_used_is_counted_by_its_reason(demo, false, tmp_path, caplog):
    unmatched = ("country/1", "lives_in", "person/0001")
    triples = [*false[:2], ("nobody", *false[0][1:]), *read_split(demo, "train")[:3], unmatched]
    given = {"negatives.known_false": str(write_triples(tmp_path / "false.tsv", triples))}
    with caplog.at_level(logging.INFO, "kgeflow"):
        train_in_process(demo, tmp_path / "model", TINY | {"train.steps": 1} | given)
    assert (
        "can use 2 known-false triples. Left out: 1 that have a label that the graph lacks. "
        "Left out: 3 that are training triples. Left out: 1 that share"
    ) in caplog.text


def test_a_missing_or_useless_file_is_refused(demo, false, tmp_path):
    file = tmp_path / "false.tsv"
    settings = {"negatives.known_false": str(file)}
    with pytest.raises(InputError, match=f"Cannot read {file}, the file of negatives.known_false"):
        kgeflow.train(demo, tmp_path / "model", settings)
    file.write_text("a\tb\tc\nd\te\n")
    with pytest.raises(InputError, match="no option for reading applies"):
        kgeflow.train(demo, tmp_path / "model", settings)
    write_triples(file, [(f"{head}!", relation, tail) for head, relation, tail in false])
    with pytest.raises(InputError, match="can use 0 known-false triples"):
        kgeflow.train(demo, tmp_path / "model", settings)
