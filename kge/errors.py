"""Errors whose message is written for the user: where, why, and what to do.

This file ships inside every registered model, so it imports no library.
"""

import re
from collections.abc import Collection, Iterable, Mapping
from difflib import get_close_matches
from typing import Any

PART = re.compile(r"[^\W_][^\W_A-Z]{2,}")  # a word of a name such as paper_cite or citesPaper
PART_CUTOFF = 0.75
MAX_CHOICES_LISTED = 20


class KgeflowError(Exception):
    """A failure that kgeflow can explain. The command line prints it without a traceback."""


class InputError(KgeflowError):
    """A file, folder, label or setting is wrong. Trying again unchanged cannot help."""


class TrainingError(KgeflowError):
    """Training started and could not finish."""


class DivergedError(TrainingError):
    """A loss or a table is not finite. Trying again unchanged cannot help."""


class InUseError(KgeflowError):
    """Another run is writing the output folder."""


class WriteError(KgeflowError):
    """An output could not be written, and what was there before is whole."""


_KINDS = {
    kind.__name__: kind
    for kind in (InputError, DivergedError, InUseError, WriteError, TrainingError)
}


def error_to_json(error: BaseException) -> dict[str, str]:
    """Describe an error for another process, by its nearest known kind or as a TrainingError."""
    kind = next((kind for kind in type(error).__mro__ if kind in _KINDS.values()), TrainingError)
    text = str(error) if isinstance(error, KgeflowError) else repr(error)
    return {"kind": kind.__name__, "text": text}


def error_from_json(description: dict[str, str]) -> KgeflowError:
    return _KINDS[description["kind"]](description["text"])


def did_you_mean(word: str, choices: Iterable[str], cutoff: float = 0.6) -> str:
    """Return a sentence that names the choice nearest to `word`, or "" if none is near.

    If no choice is near as a whole, one may be by its parts, as paper_cite_paper is to cites.
    """
    by_lower_case = {choice.lower(): choice for choice in sorted(choices, key=len, reverse=True)}
    by_part = {
        part.lower(): choice for choice in by_lower_case.values() for part in PART.findall(choice)
    }
    for spellings, least in ((by_lower_case, cutoff), (by_part, PART_CUTOFF)):
        if nearest := get_close_matches(word.lower(), spellings, n=1, cutoff=least):
            return f" Did you mean {excerpt(spellings[nearest[0]])}?"
    return ""


def list_if_few(noun: str, choices: Collection[str]) -> str:
    """Return a sentence that lists the choices, or "" if there are none or too many."""
    if not 0 < len(choices) <= MAX_CHOICES_LISTED:
        return ""
    return f" The {noun} are {', '.join(map(excerpt, sorted(choices)))}."


def excerpt(value: object) -> str:
    """Quote a user's value for a message: shortened, and with control characters escaped."""
    text = repr(value)
    return text if len(text) <= 200 else f"{text[:200]}…"


def as_labels(value: object, noun: str) -> tuple[str, ...] | None:
    """Take one label or several from a caller, without repeats. None stays."""
    if value is None:
        return None
    labels = list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    if not labels or not all(isinstance(label, str) for label in labels):
        raise InputError(f"The {noun} cannot be {excerpt(value)}. Give one label or more, as text.")
    return tuple(dict.fromkeys(map(str, labels)))


def check_known(noun: str, name: str, known: Collection[str]) -> None:
    """Refuse an unknown name, as in "Unknown option 'colums'. Did you mean 'columns'?"."""
    if name not in known:
        raise InputError(f"Unknown {noun} {name!r}.{did_you_mean(name, known, 0)}")


def invalid_value(subject: str, value: object, problem: Mapping[str, Any]) -> InputError:
    """Translate `problem`, an entry of pydantic's `ValidationError.errors()`, for the user.

    The message reads "--held-out cannot be 3: it should be less than 0.5.".
    """
    cause = problem["msg"].removeprefix("Value error, ").replace("Input", "it")
    return InputError(f"{subject} cannot be {value!r}: {cause}.")
