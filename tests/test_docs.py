"""The manual's links lead somewhere, and its examples run and print what it shows."""

import re
import subprocess
import sys
from collections import Counter

import pytest

from processes import with_scripts
from support import REPOSITORY, examples, random_splits, write_source

PAGES = sorted([*REPOSITORY.glob("*.md"), *REPOSITORY.glob("docs/**/*.md")])
CODE_BLOCK = re.compile(r"```(\w+)\n(.*?)```", re.S)


def example(page, heading, language=r"\w+"):
    return examples(page, heading, language)[0]


def prose_of(page):
    return CODE_BLOCK.sub("", page.read_text())


def anchors_of(page):
    """The anchors that GitHub gives a page's headings. It numbers those that repeat."""
    anchors = set()
    seen = Counter()
    for heading in re.findall(r"^#+ (.+)$", prose_of(page), re.M):
        anchor = re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")
        anchors.add(f"{anchor}-{seen[anchor]}" if seen[anchor] else anchor)
        seen[anchor] += 1
    return anchors


def leads_somewhere(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors_of(target))


def portable_lines(output):
    """The lines of an output, without the decimals and the spacing that differ between machines."""
    masked = re.sub(r"-?\d+\.\d+", "DECIMAL", output)
    return {" ".join(line.split()) for line in masked.splitlines()}


def tutorial_blocks():
    """The language and the text of each block of code or output, after the installation."""
    steps = (REPOSITORY / "docs/tutorial.md").read_text().partition("\n## 1. ")[2]
    return CODE_BLOCK.findall(steps)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(REPOSITORY)))
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!http)([^)]+)\)", prose_of(page))
    assert [link for link in links if not leads_somewhere(page, link)] == []


def test_the_tutorial_prints_what_it_shows(tmp_path):
    """Near ties can swap between processors, so the order of the lines is not checked."""
    (tmp_path / "docs").symlink_to(REPOSITORY / "docs")
    environment = with_scripts() | {"HOME": str(tmp_path)}
    del environment["KGEFLOW_HOME"]  # the tutorial relies on the default
    options = {"cwd": tmp_path, "env": environment, "capture_output": True, "text": True}

    printed = ""
    for language, text in tutorial_blocks():
        if language == "python":
            (tmp_path / "ask.py").write_text(text)
        elif language == "sh":
            done = subprocess.run(["sh", "-ec", text], **options)
            assert done.returncode == 0, done.stderr
            printed = done.stdout + done.stderr
        else:
            shown = portable_lines(text) - {"...", ""}
            assert shown <= portable_lines(printed), printed
    assert "['camping']" in printed


def test_the_readmes_prediction_is_the_tutorials():
    tutorial = {line for _, text in tutorial_blocks() for line in text.splitlines()}
    (_, commands), (_, output), *_ = CODE_BLOCK.findall((REPOSITORY / "README.md").read_text())
    assert "kgeflow predict" in commands
    assert set((commands + output).splitlines()) <= tutorial


def test_the_manuals_examples_run(tmp_path):
    options = {"cwd": tmp_path, "env": with_scripts(), "text": True}
    shell = subprocess.check_output(
        ["sh", "-ec", example("guides/training.md", "The stages alone")], **options
    )
    assert "person/0042\tlives_in\ttown/" in shell
    [extending, *_] = CODE_BLOCK.findall((REPOSITORY / "docs/guides/extending.md").read_text())
    shell = subprocess.check_output(["sh", "-ec", extending[1]], **options)
    assert "newcomer\tcitizen_of\tcountry/" in shell
    script = example("guides/python.md", "The stages alone")
    assert "tail='town/" in subprocess.check_output([sys.executable, "-c", script], **options)
    script = example("guides/python.md", "Watch a training")
    assert "\ncallback " in subprocess.check_output([sys.executable, "-c", script], **options)


def test_the_peers_commands_in_the_manual_run(tmp_path):
    write_source(tmp_path / "data/mine", **random_splits(0, 30, 3, 400))
    script = example("guides/migrating.md", "Your commands")
    subprocess.run(["sh", "-ec", script], cwd=tmp_path, env=with_scripts(), check=True)
    assert (tmp_path / "work/for-dglke/mine_RotatE_entity.npy").exists()
