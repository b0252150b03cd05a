"""What a model, its versions' runs and its source are called in MLflow and in Prefect."""

import re
from pathlib import PurePath

from kgeflow.data.ingest.sources.credentials import strip_credentials
from kgeflow.data.ingest.sources.locating import STANDARD_INPUT
from kgeflow.errors import InputError
from kgeflow.io.folders import absolute

VALID_NAME = re.compile(r"\w([\w. -]{0,98}[\w.-])?")  # safe as a folder and in a models:/ URI
TABLE_FOLDER_PREFIX = "kgeflow-source-"  # of the temporary folder that holds a table from Python
SUFFIXES = re.compile(
    r"(?i)(\.([ct]sv|txt|jsonl?|parquet|xlsx?|n[tq]|ttl|rdf|owl|db|sqlite|duckdb|zip|tar|t?gz|bz2|xz|zst))+$"
)


def model_name(source: str, name: str | None) -> str:
    """Check the name that the user gave, or else derive one from the source."""
    if name is None:
        path = absolute(strip_credentials(source))
        stem = path.name if path.is_dir() else SUFFIXES.sub("", path.name)
        return "-".join(re.findall(r"\w[\w.-]*", stem))[:100] or "model"
    if not VALID_NAME.fullmatch(name):
        raise InputError(
            f"A model cannot be called {name!r}. Start with a letter or a digit, and use up to "
            "100 letters, digits, dots, dashes, underscores and spaces."
        )
    return name


def run_name(name: str, version: int | str) -> str:
    return f"{name} v{version}"


def source_name(source: str) -> str:
    """The source as the user gave it, without credentials."""
    if source == STANDARD_INPUT:
        return "standard input"
    is_table = PurePath(source).parent.name.startswith(TABLE_FOLDER_PREFIX)
    return "a table from Python" if is_table else strip_credentials(source)
