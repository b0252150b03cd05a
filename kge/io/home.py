"""The folder in which kgeflow keeps its state."""

import os
from pathlib import Path

from kgeflow.errors import InputError
from kgeflow.io.folders import absolute


def home_path() -> Path:
    """Return KGEFLOW_HOME, or else ~/.kgeflow, for reading only. It need not exist."""
    return absolute(os.environ.get("KGEFLOW_HOME") or "~/.kgeflow")


def home() -> Path:
    """Return that folder for writing. It is created if it is missing."""
    folder = home_path()
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise _unusable(folder, error.strerror) from error
    if not os.access(folder, os.W_OK):
        raise _unusable(folder, "it is read-only for this user")
    return folder


def _unusable(folder: Path, cause: str | None) -> InputError:
    return InputError(
        f"Cannot keep kgeflow's state in {folder}: {cause}. "
        "Set KGEFLOW_HOME to a folder that you can write to."
    )
