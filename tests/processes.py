"""Running kgeflow's commands as processes, and watching them."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil

from kgeflow.training import status

from harness import command


def with_scripts(environment=os.environ):
    """So that a shell finds kgeflow, prefect and mlflow."""
    return {**environment, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}


def cli(*arguments, settings=None, **options):
    line = command(*arguments, settings=settings)
    return subprocess.run(line, capture_output=True, text=True, timeout=600, **options)


def cli_json(*arguments, **options):
    return json_of(cli(*arguments, "--json", **options))


def json_of(done):
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def eventually(find, seconds=120, pause=0.05):
    """The first true value that `find` gives."""
    deadline = time.monotonic() + seconds
    while not (found := find()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(pause)
    return found


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def heed_ctrl_c():
    """A shell's background job inherits an ignored SIGINT, and the tests may be one."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


class Running:
    """A kgeflow command in the background, caught in the middle of training."""

    def __init__(self, line, log, until=None):
        self.log = log
        self._until = until or (lambda: self.steps >= 200)
        with log.open("w") as output:
            self.process = subprocess.Popen(
                line, stdin=subprocess.PIPE, stdout=output, stderr=output, preexec_fn=heed_ctrl_c
            )
        self.children = []

    def __enter__(self):
        try:
            eventually(lambda: self._until() or self.process.poll() is not None)
            assert self.process.poll() is None, self.output
            self.children = psutil.Process(self.process.pid).children(recursive=True)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        for child in filter(is_alive, self.children):
            child.kill()

    @property
    def output(self):
        return self.log.read_text()

    @property
    def steps(self):
        """The steps that every worker has taken at least, read from their shared status."""
        with suppress(OSError):
            for file in Path(f"/proc/{self.process.pid}/fd").iterdir():
                if "kgeflow-status" in str(file.readlink()):
                    rows = np.frombuffer(file.read_bytes()).reshape(-1, status.WIDTH)
                    return min(status.WorkerStatusTable(rows).steps, default=0)
        return 0

    @property
    def workers(self):
        """The present ones, in the order in which they were started."""
        found = []
        for child in psutil.Process(self.process.pid).children():
            self.children += [child] * (child not in self.children)
            with suppress(psutil.Error):
                found += [child] * ("kgeflow.training.local.worker_main" in child.cmdline())
        return sorted(found, key=lambda worker: (worker.create_time(), worker.pid))

    def finish(self):
        """The exit status, once no process of the command is left."""
        status = self.process.wait(120)
        eventually(lambda: not any(map(is_alive, self.children)), 30)
        return status
