import re
import shutil
import subprocess
import sys

import nbclient
import nbformat
import pytest

from support import REPOSITORY, examples, random_splits, with_scripts, write_source

PAGES = [REPOSITORY / "README.md", *sorted(REPOSITORY.glob("docs/*.md"))]


def example(page, heading, language=r"\w+"):
    return examples(page, heading, language)[0]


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
    options = {"cwd": tmp_path, "env": with_scripts(), "text": True}
    shell = subprocess.check_output(
        ["sh", "-ec", example("usage.md", "The stages alone")], **options
    )
    assert "person/0042\tlives_in\ttown/" in shell
    script = example("usage.md", "From Python")
    assert "tail='town/" in subprocess.check_output([sys.executable, "-c", script], **options)


def test_the_peers_commands_in_the_manual_run(tmp_path):
    write_source(tmp_path / "data/mine", **random_splits(0, 30, 3, 400))
    script = example("moving.md", "Your commands")
    subprocess.run(["sh", "-ec", script], cwd=tmp_path, env=with_scripts(), check=True)
    assert (tmp_path / "work/for-dglke/mine_RotatE_entity.npy").exists()


def test_the_python_example_runs_in_a_notebook(tmp_path):
    cell = nbformat.v4.new_code_cell(example("usage.md", "From Python"))
    notebook = nbformat.v4.new_notebook(cells=[cell])
    [cell] = nbclient.NotebookClient(notebook).execute(cwd=str(tmp_path)).cells
    assert "tail='town/" in "".join(output.get("text", "") for output in cell.outputs)


def test_a_model_added_as_the_manual_says_works_and_is_enrolled(tmp_path):
    page, package = "adding-a-model.md", tmp_path / "source" / "kgeflow"
    for folder, name in {"kge": "", "tasks": "tasks", "flows": "flows"}.items():
        shutil.copytree(REPOSITORY / folder, package / name)
    for folder in ("tests", "benchmarks"):
        shutil.copytree(REPOSITORY / folder, tmp_path / folder, ignore=shutil.ignore_patterns(".*"))
    shutil.copy(REPOSITORY / "pyproject.toml", tmp_path)
    steps = {"1. The operators": package / "models/algebra.py"}
    steps["3. The paper's formula"] = tmp_path / "tests/support.py"
    for heading, file in steps.items():
        file.write_text(file.read_text() + example(page, heading))
    definitions, start = package / "models/definitions.py", "for definition in ("
    entry = example(page, "2. The definition")
    definitions.write_text(definitions.read_text().replace(start, f"{start}{entry},"))

    environment = with_scripts() | {"PYTHONPATH": str(package.parent)}
    options = {"cwd": tmp_path, "env": environment, "text": True}
    script = example(page, "2. The definition", "sh")
    assert "located_in\tcountry/7" in subprocess.check_output(["sh", "-ec", script], **options)
    shared = ["tests/kge/models", "tests/kge/training/test_backends.py", "-k", "HolE"]
    done = subprocess.run(["pytest", "-q", *shared], capture_output=True, **options)
    assert done.returncode == 0, done.stdout
