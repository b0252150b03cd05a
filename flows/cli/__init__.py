"""The `kgeflow` command line.

`arguments` declares the commands, and `commands`, `lookups` and `operations` carry them out. Each
command imports its heavy libraries when it runs, so that `--help` stays quick.
"""

import sys
from collections.abc import Sequence
from contextlib import nullcontext, redirect_stdout
from functools import partial

from kgeflow.flows.cli.arguments import build_parser
from kgeflow.flows.cli.exits import OutcomeError, run_command
from kgeflow.flows.cli.text import print_outcome


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command line, and return its exit status."""
    arguments = build_parser().parse_args(argv)
    # `serve` calls this itself, since it prints its result long before it ends.
    arguments.print = partial(print_outcome, as_json=arguments.json, stream=sys.stdout)

    def command() -> int:
        from kgeflow.runtime.status_line import status_line

        try:
            # Whatever a library prints, the result stands alone.
            watched = nullcontext() if arguments.is_service else status_line()
            with watched, redirect_stdout(sys.stderr):
                outcome = arguments.command(arguments)
        except OutcomeError as error:
            arguments.print(error.outcome)
            raise
        return arguments.print(outcome) if outcome else 0

    return run_command(command, arguments.verbose, arguments.prefect_level)
