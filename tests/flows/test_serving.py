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
from zoneinfo import ZoneInfo

import pytest
from mlflow import MlflowClient
from playwright.sync_api import expect

from kgeflow.settings.schema import FIELDS

from harness import command
from in_process import cli
from processes import eventually, with_scripts
from services import Prefect, Service, browser_page
from support import TINY, demo_triples, examples, step_of, write_triples

ENDLESS = TINY | {"train.steps": 10**9}
YEARLY = '\n[[pipelines]]\nname = "paused"\nsource = "demo"\ncron = "0 {hour} 1 1 *"\n'
FREE_PORTS = ("--prefect-port", 0, "--mlflow-port", 0)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("serving")


@pytest.fixture(autouse=True)
def home(folder, monkeypatch):
    monkeypatch.setenv("KGEFLOW_HOME", str(folder / "home"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("PREFECT_SERVER_SERVICES_SCHEDULER_LOOP_SECONDS", "5")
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


def statuses(served, name):
    """The status of each MLflow run of a model."""
    experiment = served.mlflow.get_experiment_by_name(f"kgeflow/{name}").experiment_id
    return [run.info.status for run in served.mlflow.search_runs([experiment])]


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


def test_a_run_is_started_in_a_browser_and_another_is_cancelled(folder, home):
    with serving(folder) as served, browser_page() as (page, foreign):
        listening = {
            each.laddr.ip
            for process in (served.process, *served.descendants())
            for each in process.net_connections()
            if each.status == "LISTEN"
        }
        assert listening == {"127.0.0.1"}

        page.goto(served.prefect_url)
        page.get_by_role("link", name="Deployments").first.click()
        page.get_by_role("link", name="by-hand").click()
        page.get_by_role("button", name="Run", exact=True).click()
        page.get_by_role("menuitem", name="Custom run").click()
        page.get_by_role("textbox", name="source").fill("demo")
        page.get_by_role("tab", name="str").first.click()
        page.get_by_role("tabpanel", name="str").get_by_role("textbox").fill("families")
        page.get_by_role("tab", name="Settings").click()
        page.get_by_role("spinbutton", name="model.dim").fill("32")
        page.get_by_text(FIELDS["model.dim"].description).wait_for()
        if screenshot := os.environ.get("KGEFLOW_SCREENSHOT"):  # the manual's
            page.screenshot(path=screenshot)
        page.get_by_role("spinbutton", name="train.epochs").fill("3")
        run = submit(page)
        ended = served.prefect.ended(run)
        assert ended["state_type"] == "COMPLETED", served.output
        assert ended["parameters"]["settings"] == {"model": {"dim": 32}, "train": {"epochs": 3}}

        page.goto(f"{served.prefect_url}/v2/runs/flow-run/{run}?tab=Artifacts")
        for key in ("ingestion-report", "training", "metrics", "gate", "mlflow-run"):
            page.get_by_role("heading", name=key).wait_for()
        page.get_by_role("heading", name="mlflow-run").click()
        page.goto(page.get_by_role("link", name="The run in MLflow").get_attribute("href"))
        back = page.get_by_role("link", name="The run in Prefect").get_attribute("href")
        assert back == f"{served.prefect_url}/runs/flow-run/{run}"
        page.goto(f"{served.mlflow_url}/#/models/families")
        page.get_by_role("row", name=re.compile("Version 1 .* champion")).wait_for()

        assert served.search_deployment == "kgeflow-search/search"
        page.goto(served.prefect_url)
        page.get_by_role("link", name="Deployments").first.click()
        page.get_by_role("link", name="search", exact=True).click()
        page.get_by_role("button", name="Run", exact=True).click()
        page.get_by_role("menuitem", name="Custom run").click()
        page.get_by_text("Stop after this many minutes.").wait_for()
        assert foreign == []
        page.goto("about:blank")

        run = served.prefect.trigger("by-hand", source="demo", name="cancelled", settings=ENDLESS)
        assert "/1,000,000,000 steps" in served.until(lambda: served.prefect.progress(run))
        assert statuses(served, "cancelled") == ["RUNNING"]
        served.prefect.cancel(run)
        assert served.prefect.ended(run)["state_type"] == "CANCELLED"
        served.until(lambda: statuses(served, "cancelled") != ["RUNNING"])
        assert statuses(served, "cancelled") == ["KILLED"]
        [checkpoint] = (home / "models/cancelled").glob("*.checkpoints/*")
        assert step_of(checkpoint) > 0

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
