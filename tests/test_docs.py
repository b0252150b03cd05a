import os
import re
import subprocess
import sys
from pathlib import Path

import nbclient
import nbformat
import pytest

from support import REPOSITORY

PAGES = [REPOSITORY / "README.md", *sorted(REPOSITORY.glob("docs/*.md"))]


def example(page, heading):
    """The first block of code under a heading."""
    section = (REPOSITORY / "docs" / page).read_text().partition(f"## {heading}\n")[2]
    return re.search(r"```\w+\n(.*?)```", section, re.S)[1]


def test_the_settings_page_is_current():
    page = subprocess.check_output(
        [sys.executable, REPOSITORY / "docs/settings_page.py"], text=True
    )
    assert page == (REPOSITORY / "docs/settings.md").read_text(), "run `make settings-page`"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_manuals_examples_run(tmp_path):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    options = {"cwd": tmp_path, "env": os.environ | {"PATH": path}, "text": True}
    shell = subprocess.check_output(
        ["sh", "-ec", example("usage.md", "The stages alone")], **options
    )
    assert "person/0042\tlives_in\ttown/" in shell
    script = example("usage.md", "From Python")
    assert "tail='town/" in subprocess.check_output([sys.executable, "-c", script], **options)


def test_the_python_example_runs_in_a_notebook(tmp_path):
    cell = nbformat.v4.new_code_cell(example("usage.md", "From Python"))
    notebook = nbformat.v4.new_notebook(cells=[cell])
    [cell] = nbclient.NotebookClient(notebook).execute(cwd=str(tmp_path)).cells
    assert "tail='town/" in "".join(output.get("text", "") for output in cell.outputs)
