"""The report, as a browser shows it."""

import os
import subprocess
import sys

import pytest
from playwright.sync_api import expect

import kgeflow
from kgeflow.reporting.page import VersionRecord, write_report
from kgeflow.reporting.verdict import percent

from services import browser_page
from support import TINY, random_splits, train_in_process, write_source

pytestmark = pytest.mark.slow

MARKUP = '"></title></svg></script><img src=x onerror="document.title=1">&amp;'
LONG = "/a/very_long/label/with/no/space" * 3
WRITE_REPORT = """
import sys
from pathlib import Path
from kgeflow.reporting.page import VersionRecord, write_report
assert "matplotlib" not in sys.modules
write_report(*map(Path, sys.argv[1:]), VersionRecord("Title"))
"""
# The elements that reach past the screen, and the texts that have under four letters to a line.
FIND_CLUTTER = """() => {
    const found = [];
    for (const element of document.querySelectorAll("body *:not(svg *)")) {
        const spills = element.clientWidth && element.scrollWidth > element.clientWidth + 1;
        if (spills || element.getBoundingClientRect().right > innerWidth)
            found.push(element.outerHTML.slice(0, 80));
        for (const text of [...element.childNodes].filter((node) => node.nodeType === 3)) {
            const range = document.createRange();
            range.selectNode(text);
            const lines = range.getClientRects().length;
            const isFigure = /^[\\d.,]+$/.test(text.data.trim());
            if (isFigure ? lines > 1 : lines > 2 && text.data.trim().length < 4 * lines)
                found.push(text.data);
        }
    }
    return found;
}"""


@pytest.fixture(scope="module")
def browser():
    with browser_page() as (page, foreign):
        yield page
        assert foreign == []


@pytest.fixture(scope="module")
def good(demo, tmp_path_factory):
    folder = tmp_path_factory.mktemp("good") / "model"
    return train_in_process(demo, folder, TINY | {"train.steps": 1500}).path


@pytest.fixture(scope="module")
def untrained(demo, tmp_path_factory):
    folder = tmp_path_factory.mktemp("untrained") / "model"
    return train_in_process(demo, folder, TINY | {"train.steps": 1}).path


def show(page, model, dataset, version, width=1100):
    metrics = kgeflow.evaluate(model, dataset, baseline=True)
    page.set_viewport_size({"width": width, "height": 844})
    page.goto(write_report(model, dataset, version, metrics).as_uri())
    return metrics


def test_only_writing_imports_matplotlib_which_needs_no_writable_home(untrained, demo, tmp_path):
    home = tmp_path / "a file"  # nothing can be made in it, even by root
    home.touch()
    env = {name: os.environ[name] for name in os.environ if not name.startswith(("XDG_", "MPL"))}
    command = [sys.executable, "-c", WRITE_REPORT, untrained, demo]
    done = subprocess.run(command, env=env | {"HOME": str(home)}, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert 'id="loss-line"' in (untrained / "report.html").read_text()


def test_it_opens_with_a_verdict_beside_popularity_and_the_champion(browser, good, untrained, demo):
    version = VersionRecord("families", champion=1, champion_folder=untrained)
    metrics = show(browser, good, demo, version)
    verdict = browser.locator("#verdict")
    expect(verdict).to_be_in_viewport()
    for words in ("clearly beats", "better than the previous", "give or take", "are easy"):
        expect(verdict).to_contain_text(words)
    for own in (metrics, metrics.baseline):
        expect(verdict).to_contain_text(percent(own.hits_at_10))
    expect(browser.locator("#warnings")).to_contain_text("through 'child_of'")
    weakest = min(metrics.by_relation, key=lambda name: metrics.by_relation[name].mrr)
    expect(browser.locator("#weak-spots")).to_contain_text(f"It does worst on {weakest}")
    rare = browser.locator("#weak-spots tr", has_text="3-9")
    expect(rare).to_contain_text(f"{metrics.by_degree['3-9'].mrr:.3f}")

    held = VersionRecord("x", is_held=True, gate_reason="Why.", champion=2, champion_folder=good)
    show(browser, untrained, demo, held)
    expect(browser.locator("#held")).to_contain_text("version 2 stayed in use. Why.")
    expect(verdict).to_contain_text("Don't rely on this model")
    expect(verdict).to_contain_text("is worse than the previous champion")


def test_the_map_is_searched_and_read_by_touch(browser, good, demo):
    show(browser, good, demo, VersionRecord("families"), width=390)
    search = browser.get_by_role("searchbox")
    search.fill(" TOWN/0")
    expect(browser.locator("#map .match")).to_have_count(10)
    browser.get_by_role("button", name="town/07").tap()
    expect(browser.locator("#chosen b")).to_have_text("town/07")
    neighbours = [own.entity for own in kgeflow.load_model(good).similar("town/07", top=5)]
    expect(browser.locator("#chosen button")).to_have_text(neighbours)

    search.fill("nobody")
    expect(browser.locator("#matches")).to_have_text("None on the map.")
    search.fill("country/")
    dot = browser.locator("#map circle", has_text="country/3")
    dot.tap(force=True)
    expect(browser.locator("#chosen b")).to_have_text("country/3")


def test_labels_stay_text_and_nothing_overflows_at_any_width(browser, tmp_path):
    splits = {
        split: [tuple(label + MARKUP + LONG for label in triple) for triple in triples]
        for split, triples in random_splits(0, 20, 14, 600).items()
    }
    source = write_source(tmp_path / "source", **splits)
    dataset = kgeflow.ingest(source, tmp_path / "dataset", format="text", quotes="literal").path
    model = train_in_process(dataset, tmp_path / "model", TINY | {"train.steps": 400}).path
    show(browser, model, dataset, VersionRecord(MARKUP, LONG, gate_reason=MARKUP))
    browser.get_by_role("searchbox").fill("e1")
    browser.locator("#matches button").first.click()
    browser.locator("summary").first.click()

    assert (browser.title(), browser.locator("img, script").count()) == (MARKUP, 1)
    assert browser.locator("#loss-line > path, #mrr-line > path").count() == 2
    labels = {f"e{i}{MARKUP}{LONG}" for i in range(20)}
    assert set(browser.locator("#map title").all_text_contents()) == labels
    assert set(browser.locator("#chosen button, .answer").all_text_contents()) <= labels
    for width in (1100, 800, 390):
        browser.set_viewport_size({"width": width, "height": 844})
        assert browser.evaluate(FIND_CLUTTER) == []
