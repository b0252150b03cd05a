"""The pages in docs/reference say what the code says."""

import os
import re
import subprocess
import sys
import tomllib

import kgeflow
import kgeflow.plugins
import kgeflow.testing
from kgeflow.settings.schema import FIELDS

from in_process import cli_json
from support import REPOSITORY

FOLDER = REPOSITORY / "docs/reference"


def read(page):
    return (FOLDER / page).read_text(encoding="utf-8")


def test_the_pages_are_current_in_any_terminal(tmp_path):
    narrow = os.environ | {"COLUMNS": "40"}
    subprocess.run([sys.executable, FOLDER / "generate.py", tmp_path], env=narrow, check=True)
    for page in ("commands.md", "python.md", "settings.md", "tasks.md"):
        assert (tmp_path / page).read_text(encoding="utf-8") == read(page), "run `make reference`"


def test_every_program_public_name_and_setting_is_there():
    scripts = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]["scripts"]
    assert set(re.findall(r"(?m)^### (\w+)", read("commands.md"))) == set(scripts)
    assert set(re.findall(r"(?m)^### (\w+)$", read("python.md"))) == set(kgeflow.__all__)
    for name in (*kgeflow.plugins.__all__, *kgeflow.testing.__all__):
        assert re.search(rf"[.`]{name}\b", read("python.md"))
    flows = ["pipeline", "search"]
    assert re.findall(r"(?m)^### (\w+)", read("tasks.md")) == flows + kgeflow.tasks.__all__
    assert set(re.findall(r"(?m)^\| `([\w.]+)`", read("settings.md"))) == set(FIELDS)


def test_the_json_keys_are_those_that_a_command_prints(tmp_path):
    printed = {
        "ingest": cli_json("ingest", "demo", "--out", tmp_path / "dataset"),
        "recipes": cli_json("recipes", "default"),
    }
    for command, result in printed.items():
        section = read("commands.md").partition(f"### kgeflow {command}\n")[2].partition("###")[0]
        keys = re.findall(r"(?m)^\| `(\S+)`", section.partition("| key |")[2])
        assert keys == list(result)
