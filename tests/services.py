"""Servers that the tests start, a client for Prefect's API, and a browser."""

import glob
import os
import re
import shutil
import signal
import socket
import subprocess
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import httpx
import psutil
import pytest
from playwright.sync_api import sync_playwright

from kgeflow.io.home import home

from processes import eventually, heed_ctrl_c, is_alive

FINAL = ("COMPLETED", "FAILED", "CRASHED", "CANCELLED")
# Below those that the system hands out, one of which could be taken before its server starts.
_PORTS = iter(range(20_000 + os.getpid() % 120 * 100, 32_768))


def program(name, path=None):
    """Find an executable, or skip the test."""
    return shutil.which(name, path=path) or pytest.skip(f"{name} is not installed")


def free_port():
    for port in _PORTS:
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise AssertionError("no port is free")


def with_a_small_file_system(folder, size, script):
    """Mounted in a namespace of the script's own."""
    private, mount = ["unshare", "-rm", "sh", "-c"], f"mount -t tmpfs -o size={size} none {folder}"
    if subprocess.run([*private, mount], capture_output=True).returncode:
        pytest.skip("this user cannot mount in a namespace")
    return subprocess.run([*private, f"{mount} && {script}"], capture_output=True, text=True)


def create_registry():
    """Give KGEFLOW_HOME an empty MLflow database, unless it has one. Copying is quickest."""
    database = home() / "mlflow.db"
    if not database.exists():
        database.write_bytes(_empty_database())


@cache
def _empty_database():
    from kgeflow.tasks.registry.client import mlflow_client  # MLflow is slow to import

    with (
        TemporaryDirectory() as folder,
        patch.dict(os.environ, KGEFLOW_HOME=folder),
        mlflow_client(),
    ):
        return (home() / "mlflow.db").read_bytes()


def shows_steps(progress):
    """Whether a report of progress counts some steps. With a cold cache, the first may not."""
    return bool(re.search(r": [1-9][\d,]*/[\d,]+ steps .* steps/s", progress))


class Service:
    """A command in the background. It and its descendants end with the block."""

    def __init__(self, line, log, **options):
        self.log = log
        self._seen = set()
        with log.open("w") as output:
            options = {"stdout": output, "stderr": output, "preexec_fn": heed_ctrl_c} | options
            self.process = psutil.Popen(line, stdin=subprocess.DEVNULL, **options)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in filter(is_alive, [self.process, *self.descendants()]):
            with suppress(psutil.Error):
                process.kill()
        self.process.wait()

    @property
    def output(self):
        return self.log.read_text()

    def descendants(self):
        with suppress(psutil.Error):
            self._seen |= set(self.process.children(recursive=True))
        return self._seen

    def until(self, find, pause=0.2):
        """Wait for a true value from `find`, and fail if the command ends meanwhile."""
        found = eventually(lambda: self.process.poll() is not None or find(), 240, pause)
        assert self.process.poll() is None, self.output
        return found

    def until_listening(self, port):
        """Look at its sockets, so that nothing is sent to a port that is not yet its own."""

        def is_listening():
            with suppress(psutil.Error):
                processes = filter(is_alive, [self.process, *self.descendants()])
                sockets = [each for p in processes for each in p.net_connections()]
                return any(s.status == "LISTEN" and s.laddr.port == port for s in sockets)

        self.until(is_listening)

    def stop(self, number=signal.SIGTERM):
        """Send a signal, and return the exit status once no descendant is left either."""
        descendants = self.descendants()
        self.process.send_signal(number)
        status = self.process.wait(120)
        eventually(lambda: not any(map(is_alive, descendants)), 60)
        return status


@contextmanager
def postgres_server(port, user, password, log):
    """Set PostgreSQL up as its image does, and yield it with a function that runs psql."""
    path = os.pathsep.join([*glob.glob("/usr/lib/postgresql/*/bin"), os.environ["PATH"]])  # noqa: PTH207
    initdb, postgres, psql = (program(name, path) for name in ("initdb", "postgres", "psql"))

    def run_psql(*arguments):
        line = [psql, "-h", "127.0.0.1", "-p", str(port), "-U", user, "-v", "ON_ERROR_STOP=1"]
        options = {"env": os.environ | {"PGPASSWORD": password}, "capture_output": True}
        return subprocess.run([*line, "-At", *arguments, "postgres"], text=True, **options)

    with TemporaryDirectory() as own:
        Path(own, "password").write_text(password)
        # It refuses to run as root.
        as_user = {"cwd": own} | ({"user": "nobody"} if os.geteuid() == 0 else {})
        shutil.chown(own, as_user.get("user", os.geteuid()))
        setup = ["-U", user, "--pwfile=password", "--auth=scram-sha-256", "--no-sync", "-E", "UTF8"]
        subprocess.run([initdb, *setup, "data"], check=True, capture_output=True, **as_user)
        line = [postgres, "-F", "-D", "data", "-h", "127.0.0.1", "-p", str(port), "-k", ""]
        with Service(line, log, **as_user) as server:
            server.until_listening(port)
            server.until(lambda: run_psql("-c", "SELECT").returncode == 0)
            try:
                yield server, run_psql
            finally:
                server.stop(signal.SIGINT)  # or it would leave shared memory behind


class Prefect:
    """A Prefect server, through its HTTP API."""

    def __init__(self, url):
        self._client = httpx.Client(base_url=f"{url}/api", trust_env=False, timeout=60)

    def get(self, path):
        return self._client.get(path).raise_for_status().json()

    def post(self, path, **body):
        return self._client.post(path, json=body).raise_for_status().json()

    def patch(self, path, **body):
        self._client.patch(path, json=body).raise_for_status()

    def pause(self, deployment):
        """Turn a deployment and its schedules off, as the switches in the UI do."""
        found = self.deployment(deployment)
        self.post(f"/deployments/{found['id']}/pause_deployment")
        for schedule in found["schedules"]:
            self.patch(f"/deployments/{found['id']}/schedules/{schedule['id']}", active=False)

    def switches(self, deployment):
        """Whether a deployment is on, and then whether each of its schedules is."""
        found = self.deployment(deployment)
        return [not found["paused"], *(schedule["active"] for schedule in found["schedules"])]

    def deployment(self, name):
        return self.get(f"/deployments/name/kgeflow/{name}")

    def trigger(self, deployment, **parameters):
        path = f"/deployments/{self.deployment(deployment)['id']}/create_flow_run"
        return self.post(path, parameters=parameters)["id"]

    def ended(self, run):
        """Wait for a flow run to end, and return it."""

        def look():
            found = self.get(f"/flow_runs/{run}")
            return found["state_type"] in FINAL and found

        return eventually(look, 240, pause=0.5)

    def artifacts(self, run):
        return self.post("/artifacts/filter", artifacts={"flow_run_id": {"any_": [run]}})

    def log(self, run):
        lines = self.post("/logs/filter", logs={"flow_run_id": {"any_": [run]}})
        return "\n".join(line["message"] for line in lines)

    def progress(self, run):
        shown = [a["description"] for a in self.artifacts(run) if a["type"] == "progress"]
        return next((text for text in shown if shows_steps(text)), None)

    def cancel(self, run):
        self.post(f"/flow_runs/{run}/set_state", state={"type": "CANCELLING"})


@contextmanager
def browser_page():
    """Yield a page, and a list of its requests to other hosts, none of which can be resolved."""
    arguments = [
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        "--no-proxy-server",
        "--disable-gpu",
        "--disable-quic",
    ]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program("chromium"), args=arguments)
        page = browser.new_page(viewport={"width": 1100, "height": 900}, has_touch=True)
        foreign = []
        own = ("http://127.0.0.1:", "file:", "data:", "blob:")
        page.on("request", lambda r: r.url.startswith(own) or foreign.append(r.url))
        page.set_default_timeout(90_000)
        yield page, foreign
        browser.close()
