"""Calling a method in another process. Requests and replies are JSON, never arrays or pickles."""

import json
from multiprocessing.connection import Connection
from operator import attrgetter
from typing import Any

from kgeflow.errors import error_from_json
from kgeflow.io.folders import Json

RELEASE: Json = {"release": True}  # in place of a request: the worker's fit is over


def request(method: str, *arguments: object) -> Json:
    """Describe a call. `method` may have dots, as in "tables.save_best"."""
    return {"method": method, "arguments": arguments}


def dispatch(target: object, call: Json) -> Any:
    """Make the call that a request describes."""
    return attrgetter(call["method"])(target)(*call["arguments"])


def result_of(reply: Json) -> Any:
    """Return a reply's "result", or raise its "error"."""
    if "error" in reply:
        raise error_from_json(reply["error"])
    return reply["result"]


def send(connection: Connection, message: Json) -> None:
    connection.send_bytes(json.dumps(message).encode())


def receive(connection: Connection) -> Json:
    message: Json = json.loads(connection.recv_bytes())
    return message
