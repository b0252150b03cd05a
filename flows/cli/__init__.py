"""The `kgeflow` command. Heavy libraries are imported by the commands that need them."""

import logging
import os
import signal
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from functools import partial

from kgeflow.errors import InputError, KgeflowError
from kgeflow.flows.cli.arguments import build_parser
from kgeflow.flows.cli.outcome import print_outcome
from kgeflow.signals import unwinding_on_sigterm

FAILED, MISTAKEN = 1, 2  # exit statuses; argparse also gives 2


def main(argv: Sequence[str] | None = None) -> int:
    arguments = build_parser().parse_args(argv)
    arguments.print = partial(print_outcome, as_json=arguments.json, stream=sys.stdout)
    _log_to_stderr(logging.DEBUG if arguments.verbose else logging.INFO, arguments.prefect_level)
    try:
        # Whatever a library prints, the result stands alone.
        with unwinding_on_sigterm(), redirect_stdout(sys.stderr):
            outcome = arguments.command(arguments)
    except (KgeflowError, OSError) as error:
        logging.getLogger("kgeflow").debug("The failure in full:", exc_info=True)
        print(f"error: {error}", file=sys.stderr)
        return MISTAKEN if isinstance(error, InputError) else FAILED
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 128 + signal.SIGINT
    return arguments.print(outcome) if outcome else 0  # `serve` prints before it ends


def _log_to_stderr(level: int, prefect_level: str) -> None:
    log = logging.getLogger("kgeflow")
    log.handlers, log.propagate = [logging.StreamHandler()], False
    log.setLevel(level)
    if level > logging.DEBUG:
        os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", prefect_level)
        os.environ.setdefault("TORCH_CPP_LOG_LEVEL", "ERROR")  # or a lost rank prints C++ frames
        os.environ.setdefault("MLFLOW_LOGGING_LEVEL", "ERROR")
        os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
