"""The columns that a partitioned export keeps in its folders' names, as in day=2024-05-01/."""

from collections.abc import Callable
from pathlib import PurePosixPath
from urllib.parse import unquote

from kgeflow.data.ingest.readers.columns.names import RELATION_WORDS, plain_name, role_word
from kgeflow.data.ingest.readers.context import ReadContext


def relation_from_path(name: PurePosixPath) -> str | None:
    """Return the relation of a file in a partitioned export, as in relation=likes/part-0.csv."""
    return _value_in_path(name, lambda key: role_word(key) in RELATION_WORDS)


def time_from_path(context: ReadContext) -> str | None:
    """Return the value of --time, if that names a key of a partitioned export's folders."""
    wanted = plain_name(context.options.time or "")
    return _value_in_path(context.file.name, lambda key: key == wanted)


def _value_in_path(name: PurePosixPath, is_wanted: Callable[[str], bool]) -> str | None:
    """Return the value of a wanted key in a partition's folder, as in day=2024-05-01/."""
    for folder in name.parent.parts:
        key, _, value = folder.partition("=")
        if value and is_wanted(plain_name(key)):
            return unquote(value)
    return None
