"""kgeflow's commands, forked from a process that has imported their libraries already.

Importing takes most of a short command's time.
"""

import json
import os
import subprocess
import sys
from contextlib import contextmanager
from functools import partial
from pathlib import Path

CRASHED = 99


@contextmanager
def forking_cli(environment, scratch):
    """Yield a function like `processes.cli`. Its commands have `environment` and this process's."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    line = [sys.executable, "-P", __file__]
    with subprocess.Popen(line, env=os.environ | environment, **pipes) as server:
        yield partial(_run, server, [str(scratch / name) for name in ("out", "err")])


def _run(server, outputs, *arguments, settings=None):
    words = [*map(str, arguments), *(f"--set={k}={v}" for k, v in (settings or {}).items())]
    print(json.dumps([words, dict(os.environ), outputs]), file=server.stdin, flush=True)
    status = int(server.stdout.readline())
    return subprocess.CompletedProcess(words, status, *(Path(f).read_text() for f in outputs))


def _import_libraries(main):
    """A command sets the libraries' log levels before it imports them, so one is run first."""
    main(["run", "/no/such/source"])
    import mlflow.store.model_registry.sqlalchemy_store
    import mlflow.store.tracking.sqlalchemy_store  # noqa: F401

    import kgeflow.flows.recording  # noqa: F401


def _serve():
    from kgeflow.flows.cli import main

    _import_libraries(main)
    for words, environment, outputs in map(json.loads, sys.stdin):
        child = os.fork()
        if child == 0:
            os.environ |= environment
            for descriptor, file in enumerate(outputs, 1):
                os.dup2(os.open(file, os.O_WRONLY | os.O_CREAT | os.O_TRUNC), descriptor)
            try:
                os._exit(main(words))
            except BaseException as error:
                sys.excepthook(type(error), error, error.__traceback__)
                os._exit(CRASHED)
        _, status = os.waitpid(child, 0)
        print(os.waitstatus_to_exitcode(status), flush=True)


if __name__ == "__main__":
    _serve()
