"""The `kgeflow` command. Heavy libraries are imported by the commands that need them."""

import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from functools import partial

from kgeflow.flows.cli.arguments import build_parser
from kgeflow.flows.cli.exits import status_of
from kgeflow.flows.cli.outcome import print_outcome


def main(argv: Sequence[str] | None = None) -> int:
    arguments = build_parser().parse_args(argv)
    arguments.print = partial(print_outcome, as_json=arguments.json, stream=sys.stdout)

    def command() -> int:
        with redirect_stdout(sys.stderr):  # whatever a library prints, the result stands alone
            outcome = arguments.command(arguments)
        return arguments.print(outcome) if outcome else 0  # `serve` prints before it ends

    return status_of(command, arguments.verbose, arguments.prefect_level)
