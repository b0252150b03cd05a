"""`kgeflow serve`, with its real servers and a real browser."""

import json
import os
import re
import shlex
import signal
import socket
import sqlite3
import subprocess
from contextlib import closing, contextmanager
from datetime import datetime
from unittest.mock import patch
from zoneinfo import ZoneInfo

import pytest
from mlflow import MlflowClient
from playwright.sync_api import expect

import kgeflow
from kgeflow.settings.schema import FIELDS
from kgeflow.tasks.registry.addresses import registry_page
from kgeflow.tasks.registry.publishing import publish

from harness import command
from in_process import cli
from processes import eventually, is_alive, with_scripts
from services import Prefect, Service, browser_page
from support import (
    TINY,
    demo_triples,
    examples,
    step_of,
    train_in_process,
    write_source,
    write_triples,
)

ENDLESS = TINY | {"train.steps": 10**9}
YEARLY = '\n[[pipelines]]\nname = "paused"\nsource = "demo"\ncron = "0 {hour} 1 1 *"\n'
FREE_PORTS = ("--prefect-port", 0, "--mlflow-port", 0)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("serving")


def environment(folder):
    return {
        "KGEFLOW_HOME": str(folder / "home"),
        "no_proxy": "127.0.0.1",
        "PREFECT_SERVER_SERVICES_SCHEDULER_LOOP_SECONDS": "5",
    }


@pytest.fixture(autouse=True)
def home(folder, monkeypatch):
    for name, value in environment(folder).items():
        monkeypatch.setenv(name, value)
    return folder / "home"


@contextmanager
def serving(folder, *arguments):
    """Run `kgeflow serve`. What it prints, and a client for each server, become attributes."""
    line = command(*arguments or ["serve"], *FREE_PORTS, "--json")
    with (
        (folder / "addresses").open("w") as out,
        Service(line, folder / "log", stdout=out, cwd=folder) as served,
    ):
        served.until(lambda: (folder / "addresses").read_text().endswith("\n"))
        vars(served).update(json.loads((folder / "addresses").read_text()))
        served.prefect = Prefect(served.prefect_url)
        served.mlflow = MlflowClient(served.mlflow_url, served.mlflow_url)
        yield served


def runs_of(served, name):
    """A model's runs in MLflow."""
    experiment = served.mlflow.get_experiment_by_name(f"kgeflow/{name}").experiment_id
    return served.mlflow.search_runs([experiment])


def statuses(served, name):
    return [run.info.status for run in runs_of(served, name)]


def let_days_pass(home, days):
    """Move the scheduled runs that many days into the past, and return their ids."""
    runs = """
        UPDATE flow_run SET
            idempotency_key = NULL,  -- or their first dates would not be scheduled again
            expected_start_time = datetime(expected_start_time, :shift) || '.000000',
            next_scheduled_start_time = datetime(next_scheduled_start_time, :shift) || '.000000'
        WHERE state_type = 'SCHEDULED' RETURNING id
    """
    states = """
        UPDATE flow_run_state SET state_details = json_set(
            state_details, '$.scheduled_time', strftime('%Y-%m-%dT%H:%M:%SZ', 'now', :shift)
        ) WHERE type = 'SCHEDULED'
    """
    with closing(sqlite3.connect(home / "prefect/prefect.db", timeout=60)) as database, database:
        shift = {"shift": f"-{days} days"}
        database.execute(states, shift)
        return [run for [run] in database.execute(runs, shift).fetchall()]


def upcoming(served):
    """The runs that a schedule has made and that have not started, the earliest first."""
    runs = served.prefect.post("/flow_runs/filter", sort="EXPECTED_START_TIME_ASC")
    return [run for run in runs if run["auto_scheduled"] and run["state_type"] == "SCHEDULED"]


def submit(page):
    """Click Submit once, and return the id of the run that it makes."""
    button = page.get_by_role("button", name="Submit")
    # It is far down the form. Left to itself, a click would come before the scrolled page is drawn.
    button.scroll_into_view_if_needed()
    expect(button).to_be_in_viewport(ratio=1, timeout=90_000)
    with page.expect_response("**/create_flow_run") as created:
        button.click()
    assert created.value.ok, created.value.text()
    return created.value.json()["id"]  # the page's own link to it goes away after some seconds


def open_form(page, served, deployment):
    page.goto(f"{served.prefect_url}/v2/deployments")
    page.get_by_role("link", name=deployment, exact=True).click()
    page.get_by_role("button", name="Run", exact=True).click()
    page.get_by_role("menuitem", name="Custom run").click()


def follow(page, link):
    page.goto(page.get_by_role("link", name=link).evaluate("link => link.href"))


class TestInABrowser:
    """These share one `kgeflow serve`, which the last of them stops."""

    @pytest.fixture(scope="class")
    @classmethod
    def served(cls, folder):
        with patch.dict(os.environ, environment(folder)), serving(folder) as served:
            yield served

    @pytest.fixture(scope="class")
    @classmethod
    def page(cls):
        with browser_page() as (page, foreign):
            yield page
            assert foreign == []

    def test_a_run_from_the_form_leads_to_its_version_and_its_report(self, served, page):
        open_form(page, served, "by-hand")
        page.get_by_text("not on your own computer").wait_for()
        page.get_by_role("textbox", name="source").fill("demo\n")
        page.get_by_role("tab", name="str").first.click()
        page.get_by_role("tabpanel", name="str").get_by_role("textbox").fill("families")
        page.get_by_role("tab", name="Settings").click()
        page.get_by_role("spinbutton", name="model.dim").fill("32")
        page.get_by_text(FIELDS["model.dim"].description).wait_for()
        if screenshot := os.environ.get("KGEFLOW_SCREENSHOT"):  # the manual's
            page.screenshot(path=screenshot)
        page.get_by_role("spinbutton", name="train.epochs").fill("3")
        run = submit(page)
        page.goto("about:blank")
        ended = served.prefect.ended(run)
        assert (ended["state_type"], ended["name"]) == ("COMPLETED", "families v1"), served.output
        assert ended["parameters"]["settings"] == {"model": {"dim": 32}, "train": {"epochs": 3}}

        page.goto(f"{served.prefect_url}/v2/runs/flow-run/{run}?tab=Artifacts")
        for key in ("ingestion-report", "training", "metrics", "gate", "mlflow-run"):
            page.get_by_role("heading", name=key).wait_for()
        page.get_by_role("heading", name="summary").click()
        mlflow_run = page.get_by_role("link", name="The run in MLflow").get_attribute("href")
        follow(page, "Version 1 in the registry")
        page.get_by_text("The champion: the version in use.").wait_for()
        follow(page, "Open the report")
        report = page.frame_locator("iframe")
        report.get_by_role("searchbox").fill("town/07")
        expect(report.locator("#chosen b")).to_have_text("town/07")

        page.goto(mlflow_run)
        back = page.get_by_role("link", name="The run in Prefect").get_attribute("href")
        assert back == f"{served.prefect_url}/runs/flow-run/{run}"
        page.get_by_role("link", name="Runs", exact=True).first.click()
        page.get_by_role("link", name="families v1").first.wait_for()

    def test_the_registry_shows_labels_as_text(self, served, page, tmp_path):
        label = "`<img src=x> [a](//a.b) @ann :smile: *b* </code>"
        source = write_source(tmp_path / "source", [("a", label, "b")])
        dataset = kgeflow.ingest(source, tmp_path / "dataset").path
        model = train_in_process(dataset, tmp_path / "model", TINY | {"train.steps": 1}).path
        publish("odd", model, "request", dataset, source=label)

        page.goto(f"{served.mlflow_url}/{registry_page('odd')}")
        description = page.get_by_text("Predicts the missing links").locator("..")
        expect(description.locator("pre")).to_contain_text(repr(label), timeout=90_000)
        assert description.locator("p > code").all_text_contents().count(label) == 2
        assert description.locator("a, img, em").all_text_contents() == ["Version 1"]

    def test_the_search_has_a_form_too(self, served, page):
        assert served.search_deployment == "kgeflow-search/search"
        open_form(page, served, "search")
        page.get_by_text("Stop after this many minutes.").wait_for()

    def test_a_long_run_shows_its_progress_and_holds_up_no_mistake(self, served, page, home):
        run = served.prefect.trigger("by-hand", source="demo", name="cancelled", settings=ENDLESS)
        served.until(lambda: served.prefect.progress(run))
        page.set_viewport_size({"width": 390, "height": 844})
        page.goto(f"{served.prefect_url}/v2/runs/flow-run/{run}")
        page.get_by_text(re.compile(r"cancelled: \d+ %, about .* left")).wait_for()
        [live] = runs_of(served, "cancelled")
        assert (live.info.status, live.data.params["model.dim"]) == ("RUNNING", "16")

        waiting = served.prefect.trigger("by-hand", source="demo", ingestion={"columns": "x,y,z"})
        mistakes = {
            "The source is empty": {},
            "ingestion.held_out cannot be 3": {"source": "demo", "ingestion": {"held_out": 3}},
            "Its parameters cannot be used": {"source": "no\0file"},
            "/no/such/file does not exist": {"source": "/no/such/file"},
        }
        asked = {words: served.prefect.trigger("by-hand", **own) for words, own in mistakes.items()}
        for words, mistaken in asked.items():
            assert served.prefect.ended(mistaken)["state"]["message"].startswith(words)
        queued = served.prefect.get(f"/flow_runs/{waiting}")
        assert (queued["state_name"], run in queued["state"]["message"]) == ("Queued", True)
        page.goto("about:blank")

        served.prefect.cancel(run)
        assert served.prefect.ended(run)["state_type"] == "CANCELLED"
        served.until(lambda: served.prefect.get(f"/flow_runs/{run}")["name"] == "cancelled")
        assert statuses(served, "cancelled") == ["KILLED"]
        [checkpoint] = (home / "models/cancelled").glob("*.checkpoints/*")
        assert step_of(checkpoint) > 0
        assert "Correct ingestion.columns" in served.prefect.ended(waiting)["state"]["message"]
        log = served.until(
            lambda: "ingestion.columns" in (own := served.prefect.log(waiting)) and own
        )
        assert ("Traceback" in log, "--columns" in log) == (False, False)

    def test_it_is_alone_and_on_loopback_until_ctrl_c(self, served):
        listening = {
            each.laddr.ip
            for process in filter(is_alive, [served.process, *served.descendants()])
            for each in process.net_connections()
            if each.status == "LISTEN"
        }
        assert listening == {"127.0.0.1"}
        second = cli("serve", *FREE_PORTS)
        assert (second.returncode, "Another `kgeflow serve`" in second.stderr) == (1, True)
        assert served.stop(signal.SIGINT) == 0


def test_the_nightly_guide_and_a_restart(folder, home, web):
    [pipelines] = examples("guides/nightly.md", "1. List the pipeline", "toml")
    pipelines += "ranker.enabled = false\n"
    serve, trigger, step_in = examples("guides/nightly.md", "2. Serve it", "sh")
    (folder / "pipelines.toml").write_text(pipelines + YEARLY.format(hour=1))
    write_triples(folder / "products.csv", demo_triples(), without="person/001")

    [notify] = examples("guides/nightly.md", "4. Hear about a bad night", "python")
    (folder / "notify.py").write_text(notify)
    web.files["/chat"] = b"ok"

    def shell(script):
        script = script.replace("http://127.0.0.1:4200", served.prefect_url)
        environment = with_scripts() | {"PREFECT_HOME": str(folder / "client")}
        return subprocess.check_output(["sh", "-ec", script], text=True, env=environment)

    with serving(folder, *shlex.split(serve)[1:]) as served:
        served.prefect.pause("paused")
        shell(f"{trigger}CHAT_WEBHOOK_URL={web.url}/chat python {folder}/notify.py")
        assert served.mlflow.get_model_version_by_alias("products", "champion").version == "1"

        # Three nights come due at once, and a person asks for a run as well.
        write_triples(folder / "products.csv", demo_triples())
        served.until(lambda: len(upcoming(served)) == 3)
        nights = let_days_pass(home, 4)
        runs = list(map(served.prefect.ended, [*nights, served.prefect.trigger("products")]))
        names = sorted(run["state_name"] for run in runs)
        assert names == ["Completed", "Completed", "Skipped", "Skipped"], served.output
        first, second = sorted((r["start_time"], r["end_time"]) for r in runs if r["run_count"])
        assert first[1] <= second[0]
        assert len(served.mlflow.search_model_versions("name = 'products'")) == 2
        printed = shell(step_in)
        assert "products/1 is the champion, in place of version 2" in printed
        assert "products/2 is the champion, in place of version 1" in printed
        assert "Freed" in printed

        write_triples(folder / "cut.csv", demo_triples()[:500])
        held = served.prefect.ended(
            served.prefect.trigger("products", source=str(folder / "cut.csv"))
        )
        assert (held["state_name"], held["state_type"]) == ("Held", "COMPLETED")
        [posted] = served.until(lambda: web.posted)
        assert "looks cut short" in json.loads(posted)["text"] == held["state"]["message"]

        killed = served.prefect.trigger("products", name="killed", settings=ENDLESS)
        served.until(lambda: served.prefect.progress(killed) and upcoming(served))
        served.stop(signal.SIGKILL)  # which also waits for the run and the servers to end

    missed = let_days_pass(home, 4)
    (folder / "pipelines.toml").write_text(pipelines + YEARLY.format(hour=2))
    with serving(folder, *shlex.split(serve)[1:]) as served:
        assert served.prefect.switches("paused") == [False, False]
        assert "kgeflow/paused stays paused" in served.output
        assert served.prefect.ended(killed)["state_type"] == "CRASHED"
        assert statuses(served, "killed") == ["KILLED"]
        runs = served.prefect.post("/flow_runs/filter", flow_runs={"id": {"any_": missed}})
        assert missed
        outcomes = {run["id"]: (run["state_name"], run["state"]["message"]) for run in runs}
        skipped = ("Skipped", "It was due while nothing was serving.")
        assert outcomes == dict.fromkeys(missed, skipped)
        due = eventually(lambda: upcoming(served), pause=0.5)[0]["expected_start_time"]
        assert datetime.fromisoformat(due).astimezone(ZoneInfo("Europe/Berlin")).hour in (2, 3)
        assert served.stop(signal.SIGTERM) == 0
    assert not list(home.glob(".serve*"))


@pytest.mark.parametrize(("busy", "free"), [("prefect", "mlflow"), ("mlflow", "prefect")])
def test_a_busy_port_is_explained(busy, free):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        done = cli("serve", f"--{busy}-port", port, f"--{free}-port", 0)
    assert (done.returncode, "Traceback" in done.stderr) == (2, False)
    assert re.search(f"port {port}: Address already in use.*--{busy}-port", done.stderr)
