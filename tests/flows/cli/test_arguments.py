"""The parsers: released flags still work, help is quick, and shells complete."""

import json
import os
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import released
from harness import command
from in_process import cli, cli_json
from support import read_split

RECORDER = Path(__file__).with_name("flag_recorder.py")


@pytest.mark.skipif(not released.is_in_history(), reason="git lacks the released commit")
def test_every_released_flag_and_abbreviation_parses_as_it_did(tmp_path):
    environment = os.environ | released.unpack(tmp_path)
    record = json.loads(subprocess.check_output([sys.executable, RECORDER], env=environment))
    assert len(record) == 8
    lines = [" ".join(words) for words, _ in record["kgeflow"]]
    assert "train dataset --out 7 --w 7" in lines

    recorder = runpy.run_path(str(RECORDER))
    for program, accepted in record.items():
        parser = recorder["parser_of"](program)
        for words, before in accepted:
            now = recorder["parse"](parser, words)
            if isinstance(now, dict):  # a new flag may add a key
                now = {key: value for key, value in now.items() if key in before}
            assert now == before, shlex.join([program, *words])


def test_a_list_is_given_with_commas(tmp_path):
    cli_json(
        "ingest",
        "demo",
        "--out",
        tmp_path / "d",
        "--target-relations",
        "lives_in,works_at",
        "--held-out",
        0.1,
    )
    assert {relation for _, relation, _ in read_split(tmp_path / "d", "test")} == {
        "lives_in",
        "works_at",
    }
    assert "<class" not in cli("ingest", "--help").stdout


def test_help_loads_nothing_heavy():
    line = [sys.executable, "-X", "importtime", *command("--help")[1:]]
    done = subprocess.run(line, capture_output=True, text=True, check=True)
    loaded = {row.split("|")[-1].strip() for row in done.stderr.splitlines()}
    assert "argparse" in loaded
    assert not loaded & {"torch", "prefect", "mlflow", "numpy", "numba", "shtab", "tabulate"}


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("pr", {"predict", "promote", "prune"}),
        ("train dataset --w", {"--warm-start"}),
        ("run demo --recipe fast-f", {"fast-fb15k", "fast-fb15k-237"}),
        ("ingest demo --quotes l", {"literal"}),
        ("ingest gra", {"graph.csv"}),
        ("run demo --config se", {"settings.toml"}),
    ],
)
def test_bash_completes_commands_flags_choices_and_files(tmp_path, typed, offered):
    (tmp_path / "graph.csv").touch()
    (tmp_path / "settings.toml").touch()
    press_tab = f"""
        COMP_WORDS=(kgeflow {typed})
        COMP_CWORD={len(typed.split())}
        $(complete -p kgeflow | sed 's/.*-F //')
        echo "${{COMPREPLY[@]}}"
    """
    script = cli("completion", "bash").stdout + press_tab
    printed = subprocess.check_output(["bash"], input=script, cwd=tmp_path, text=True)
    assert set(printed.split()) == offered


@pytest.mark.skipif(not shutil.which("zsh"), reason="zsh is not installed")
def test_zsh_registers_the_completion():
    # shtab registers it in a hook that runs before the next prompt.
    script = """
        autoload compinit; compinit -D -u
        eval "$(cat)"
        for hook in $precmd_functions; $hook
        echo $_comps[kgeflow]
    """
    completion = cli("completion", "zsh").stdout
    printed = subprocess.check_output(["zsh", "-fc", script], input=completion, text=True)
    assert printed == "_shtab_kgeflow\n"
