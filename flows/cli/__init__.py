"""The `kgeflow` command. Heavy libraries are imported by the commands that need them."""

import json
import logging
import os
import signal
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from dataclasses import asdict, is_dataclass

from kgeflow.errors import InputError, KgeflowError
from kgeflow.flows.cli.arguments import build_parser
from kgeflow.signals import unwinding_on_sigterm

FAILED, MISTAKEN = 1, 2  # exit statuses; argparse also gives 2


def main(argv: Sequence[str] | None = None) -> int:
    arguments = build_parser().parse_args(argv)
    _log_to_stderr(logging.DEBUG if arguments.verbose else logging.INFO)
    try:
        # Whatever a library prints, the result stands alone.
        with unwinding_on_sigterm(), redirect_stdout(sys.stderr):
            result, text = arguments.command(arguments)
    except (KgeflowError, OSError) as error:
        logging.getLogger("kgeflow").debug("The failure in full:", exc_info=True)
        print(f"error: {error}", file=sys.stderr)
        return MISTAKEN if isinstance(error, InputError) else FAILED
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 128 + signal.SIGINT
    return _print_result(json.dumps(result, default=_to_json) if arguments.json else text)


def _log_to_stderr(level: int) -> None:
    log = logging.getLogger("kgeflow")
    log.handlers, log.propagate = [logging.StreamHandler()], False
    log.setLevel(level)
    if level > logging.DEBUG:
        # Prefect would print a traceback for every mistake. Its server still gets the whole log.
        os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
        os.environ.setdefault("MLFLOW_LOGGING_LEVEL", "ERROR")
        os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")


def _to_json(value: object) -> object:
    return asdict(value) if is_dataclass(value) and not isinstance(value, type) else str(value)


def _print_result(text: str) -> int:
    try:
        encoding = sys.stdout.encoding  # which may lack some label's characters
        print(text.encode(encoding, "backslashreplace").decode(encoding), flush=True)
    except BrokenPipeError:  # as after `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    return 0
