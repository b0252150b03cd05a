"""Errors whose message is written for the user: where, why, and what to do.

This file ships inside every registered model, so it imports no library.
"""

from collections.abc import Collection, Iterable, Mapping
from difflib import get_close_matches
from typing import Any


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
    """Return a sentence that names the choice nearest to `word`, or "" if none is near."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    nearest = get_close_matches(word.lower(), by_lower_case, n=1, cutoff=cutoff)
    return f" Did you mean {by_lower_case[nearest[0]]!r}?" if nearest else ""


def excerpt(value: object) -> str:
    """Quote a user's value for a message: shortened, and with control characters escaped."""
    text = repr(value)
    return text if len(text) <= 200 else f"{text[:200]}…"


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
