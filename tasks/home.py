"""Where the pipeline keeps its state, and what models may be called."""

import os
import re
from pathlib import Path

from kgeflow.errors import InputError
from kgeflow.storage import absolute

NAME = re.compile(r"\w([\w. -]{0,98}[\w.-])?")  # safe in a folder's name and in a models:/ URI


def home() -> Path:
    folder = absolute(os.environ.get("KGEFLOW_HOME") or "~/.kgeflow")
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(
            f"Cannot keep kgeflow's state in {folder}: {error.strerror}. "
            "Set KGEFLOW_HOME to a folder that you can write to."
        ) from error
    return folder


def dataset_folder(fingerprint: str) -> Path:
    return home() / "datasets" / fingerprint[:16]


def model_folder(name: str, fingerprint: str) -> Path:
    return home() / "models" / name / fingerprint[:16]


def model_name(source: str, given: str | None) -> str:
    """The name in the registry: as given, or else that of the source."""
    if given is None:
        return "-".join(re.findall(r"\w[\w.-]*", absolute(source).name))[:100] or "model"
    if not NAME.fullmatch(given):
        raise InputError(
            f"A model cannot be called {given!r}. Start with a letter or a digit, and use up to "
            "100 letters, digits, dots, dashes, underscores and spaces."
        )
    return given
