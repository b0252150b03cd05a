"""What a command returns, and printing it."""

import json
import os
import signal
from dataclasses import asdict, is_dataclass
from typing import TextIO

Outcome = tuple[object, str]  # the result, and how a person reads it


def print_outcome(outcome: Outcome, as_json: bool, stream: TextIO) -> int:
    """Returns the exit status."""
    result, text = outcome
    shown = json.dumps(result, default=_to_json) if as_json else text
    try:
        encoding = stream.encoding  # which may lack some label's characters
        print(shown.encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)
    except BrokenPipeError:  # as after `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        return 128 + signal.SIGPIPE
    return 0


def _to_json(value: object) -> object:
    return asdict(value) if is_dataclass(value) and not isinstance(value, type) else str(value)
