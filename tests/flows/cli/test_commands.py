"""The commands that make a model or judge one, and what they print."""

import fcntl
import json
import os
import pty
import re
import select
import struct
import subprocess
import termios

import numpy as np
import pytest

import kgeflow
from kgeflow.settings.overrides import flatten, read_config

import processes
from harness import command
from in_process import cli, cli_json
from processes import eventually
from support import TINY, write_model, write_source


def test_the_stages_work_alone_and_print_one_json_value(tmp_path):
    dataset = tmp_path / "a" / "dataset"
    model = tmp_path / "b" / "model"
    config = tmp_path / "settings.toml"
    config.write_text('[model]\nname = "DistMult"\n[train]\nepochs = 9\n')

    found = cli_json("ingest", "demo", "--out", dataset)
    assert (found["relations"], found["triples"]["test"]) == (9, 400)
    assert found["entities"] > 1000

    # In a process of its own, whose standard output the workers share.
    line = ["train", dataset, "--out", model, "--config", config]
    found = processes.cli_json(*line, settings=TINY | {"train.steps": 30})
    assert (found["steps"], found["resumed_from_step"]) == (30, 0)
    assert found["triples_per_second"] > 0 < found["seconds"]
    assert '"DistMult"' in (model / "model.json").read_text()

    found = cli_json("evaluate", model, dataset, "--split", "valid", "--shards", 2)
    assert found.keys() >= {"mrr", "mr", "hits_at_1", "hits_at_3", "hits_at_10", "seconds"}
    assert (found["queries"], found["split"]) == (800, "valid")
    table = cli("evaluate", model, dataset, "--split", "valid", "--by-relation").stdout
    assert re.search(rf"{found['by_relation']['lives_in']['mrr']:.4f}.*lives_in", table)

    found = cli_json("predict", model, "--relation", "lives_in", "--tail", "town/07", "--top", 3)
    assert [list(row) for row in found] == [["head", "relation", "tail", "score"]] * 3
    assert found[0]["score"] >= found[1]["score"] >= found[2]["score"]
    found = cli_json("similar", model, "town/07")
    assert [list(row) for row in found] == [["entity", "score"]] * 10


def test_a_table_shows_labels_as_they_are(tmp_path):
    labels = ["007", "1.10", "1e3", "nan", "a long label " * 20 + "ends"]
    triples = [("a", label, "b") for label in labels]
    source = write_source(tmp_path / "source", triples, test=[(t, r, h) for h, r, t in triples])
    dataset = kgeflow.ingest(source, tmp_path / "dataset").path
    tables = np.ones((2, 2)), np.ones((5, 2))
    model = write_model(tmp_path / "model", "DistMult", *tables, ["a", "b"], labels)
    lines = cli("evaluate", model, dataset, "--by-relation").stdout.splitlines()
    assert lines[1].split() == ["MRR", "MR", "Hits@1", "Hits@3", "Hits@10", "queries"]
    assert lines[2].split() == [
        "0.6667",
        "1.5",
        "0.0000",
        "1.0000",
        "1.0000",
        "10",
        "both",
        "sides",
    ]
    assert [line.split(maxsplit=6)[6] for line in lines[5:-1]] == sorted(labels)


def test_a_recipe_is_listed_printed_and_overridden(demo, tmp_path):
    name = "dglke-fb15k-rotate"
    config = tmp_path / "recipe.toml"
    model = tmp_path / "model"
    assert re.search(rf"{name} +fb15k +RotatE +0.725 +798 +0.726\n", cli("recipes").stdout)
    [listed] = [recipe for recipe in cli_json("recipes") if recipe["name"] == name]
    assert (listed["seconds"], listed["cost"]) == (798, 3.73)
    config.write_text(cli("recipes", name).stdout)
    assert read_config(config) == listed["settings"]

    config.write_text("model.dim = 8\ntrain.lr = 1")
    options = ["--set=train.lr=0.5", "--set=train.epochs=1", "--config", config, "--recipe", name]
    cli_json("train", demo, "--out", model, *options)
    used = dict(flatten(json.loads((model / "model.json").read_text())))
    overrides = {"model.dim": 8, "train.lr": 0.5, "train.epochs": 1, "train.steps": None}
    assert used.items() >= (listed["settings"] | overrides).items()


def test_every_departure_from_the_usual_ranking_is_labelled(demo, tmp_path):
    model = kgeflow.train(demo, tmp_path / "model", TINY | {"train.steps": 30}).path
    (tmp_path / "towns").write_bytes(b"town/07\r\n\r\ntown/08\r\ntown/09")
    line = ["evaluate", model, demo, "--split=train", "--unfiltered", "--candidates=50"]
    line += ["--share=0.1", "--auc-pr", tmp_path / "towns"]
    found = cli_json(*line)
    assert (found["filtered"], found["candidates"]) == (False, 50)
    assert found["share"] == pytest.approx(0.1, 0.001)
    text = cli(*line).stdout
    assert "Unfiltered ranks on 10 % of train, against 50 sampled entities" in text
    assert f"AUC-PR over the listed tails: {found['auc_pr']:.4f}" in text


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run nowhere", "nowhere does not exist"),
        ("run demo --set train.epoch=1", "Did you mean 'train.epochs'"),
        ("run demo --set model.dim=3", "Use 4"),
        ("run demo --recipe fast-fb15", "Did you mean 'fast-fb15k'"),
        ("run demo --recipe fast-fb15k --set model.dim=5", "Use 6"),
        ("evaluate . . --share 10", "share cannot be 10"),
        ("evaluate . . --auc-pr absent.list", "absent.list"),
        ("run demo --name a/b", "cannot be called 'a/b'"),
        ("train . --out model", "is not a kgeflow dataset"),
        ("train . --out model --set epochs", "key=value"),
        ("train . --out model --config absent.toml", "absent.toml"),
        ("evaluate absent .", "absent is not a kgeflow model"),
        ("evaluate . . --shards 0", "--shards"),
    ],
)
def test_a_mistake_gets_a_message_and_no_traceback(tmp_path, monkeypatch, line, message):
    monkeypatch.chdir(tmp_path)
    done = cli(*line.split(), "--json")
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr
    assert "Traceback" not in done.stderr
    assert not list(tmp_path.iterdir())


def test_a_mistake_is_the_exit_status_of_the_process(tmp_path):
    done = processes.cli("run", "nowhere", "--json", cwd=tmp_path)
    assert (done.returncode, done.stdout) == (2, "")
    assert re.fullmatch("error: .*nowhere does not exist.*\n", done.stderr)


def training(demo, tmp_path, steps):
    settings = TINY | {"train.steps": steps}
    return command("train", demo, "--out", tmp_path / "model", settings=settings)


def test_without_a_terminal_progress_is_plain_lines(demo, tmp_path):
    printed = subprocess.run(training(demo, tmp_path, 2000), capture_output=True).stderr.decode()
    assert re.search(r"^train: 2,000/2,000 steps .* steps/s, ran its full length", printed, re.M)
    assert not {"\r", "\x1b"} & set(printed)


def test_on_a_terminal_progress_is_a_bar(demo, tmp_path):
    screen, terminal = pty.openpty()
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 24, 160, 0, 0))
    shown = bytearray()

    def shows_a_bar():
        while select.select([screen], [], [], 0)[0]:
            shown.extend(os.read(screen, 4096))
        return re.search(rb"\rtrain: +0%\|.*<[\d:]+, .* steps/s", shown)

    line = training(demo, tmp_path, 10**8)
    with subprocess.Popen(line, stdout=terminal, stderr=terminal) as process:
        try:
            eventually(shows_a_bar)
        finally:
            process.terminate()
    os.close(terminal)
    os.close(screen)
