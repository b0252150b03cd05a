"""`kgeflow predict`, `similar` and `score`, with files."""

import numpy as np
import pytest

from in_process import cli, cli_json
from support import write_model


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = np.array([[1, 0], [2, 1], [3, 3], [4, 9]])
    labels = ["007", "NA", "Q3", "Q4"]
    write_model(tmp_path / "model", "DistMult", rows, np.ones((1, 2)), labels, ["P1"])
    (tmp_path / "candidates").write_text("NA\nQ3\n")
    (tmp_path / "names").write_text("Q3\tZürich\nP1\tnear\n")


def test_a_mistake_in_a_file_of_queries_fails_only_its_own_row(tmp_path):
    (tmp_path / "queries").write_text("q4\tP1\t?\n007\tP1\t?\n")
    options = ("--candidates", "candidates", "--names", "names", "--top", 1)
    wrong, right = cli_json("predict", "model", "--queries", "queries", *options)
    assert (wrong["query"], wrong["score"]) == (1, None)
    assert "Did you mean 'Q4'" in wrong["error"]
    assert right == {"query": 2, "head": "007", "relation": "P1", "tail": "Q3", "score": 3} | {
        "head_name": None,
        "relation_name": "near",
        "tail_name": "Zürich",
    }


def test_similar_takes_an_entity_after_its_flags_or_a_file_of_them():
    done = cli("similar", "model", "--top", 1, "--names", "names", "Q4")
    assert done.stdout == "Q3\t0.9333\tZürich\n"
    found = cli_json("similar", "model", "--queries", "candidates", "--top", 1)
    assert [(row["near"], row["entity"]) for row in found] == [("NA", "Q3"), ("Q3", "NA")]
    assert "either an ENTITY" in cli("similar", "model").stderr


@pytest.mark.parametrize(
    "content",
    [
        "Q3\tP1\tQ4\n007\tP1\tNA\nQ3\tP1\tQ4\n",
        "Tail;Head;Relation;score\r\n\r\nQ4;Q3;P1;-2,5\r\nNA;007;P1;0\r\nQ4;Q3;P1;1\r\n",
    ],
)
def test_a_files_triples_are_scored_in_its_order_with_their_repeats(tmp_path, content):
    (tmp_path / "triples").write_text(content)
    first = {"head": "Q3", "relation": "P1", "tail": "Q4", "score": 39}
    second = {"head": "007", "relation": "P1", "tail": "NA", "score": 2}
    assert cli_json("score", "model", "triples") == [first, second, first]


def test_an_unknown_label_costs_one_score_unless_none_is_left(tmp_path):
    (tmp_path / "triples").write_text("Q3,P1,Q5\nQ3,P1,Q4\n")
    done = cli("score", "model", "triples")
    assert done.stdout.splitlines()[1] == "Q3\tP1\tQ4\t39.0000"
    assert "1 of 2 triples have no score" in done.stderr
    assert cli("score", "model", "triples", "--columns", "2,1,3").returncode == 2


def test_control_characters_reach_neither_a_terminal_nor_the_projector(tmp_path):
    labels = ["a\nb", "a\\nb", "\x1b[2J\t", "é"]
    write_model(tmp_path / "odd", "DistMult", np.eye(4), np.ones((1, 4)), labels, ["r"])
    escaped = [r"a\nb", r"a\\nb", r"\u001b[2J\t", "é"]
    query = ("predict", "odd", "--head", "é", "--relation", "r")
    assert sorted(line.split("\t")[2] for line in cli(*query).stdout.splitlines()) == sorted(
        escaped
    )
    assert sorted(row["tail"] for row in cli_json(*query)) == sorted(labels)
    cli_json("export", "odd", "--format", "projector", "--out", "out")
    lines = (tmp_path / "out/metadata.tsv").read_text().splitlines()[1:]
    assert [line.split("\t")[0] for line in lines] == escaped
