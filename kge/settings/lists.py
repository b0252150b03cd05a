"""A list of labels, as a setting or an option. `kgeflow --help` imports this, so it is light."""

import json
from contextlib import suppress
from typing import Annotated

from pydantic import BeforeValidator

LIST_ADVICE = 'Separate several with commas, or write a list, as in `["a, b", "c"]`.'


def _parse_labels(value: object) -> object:
    """Take a list, or text with commas. Sort it, so that its order changes no fingerprint."""
    if isinstance(value, str):
        text = value
        value = [label.strip().strip("\"'") for label in text.strip("[]").split(",")]
        with suppress(ValueError):
            value = json.loads(text) if text.startswith("[") else value
    if not isinstance(value, list | tuple | set):
        return value
    return sorted({str(label) for label in value} - {""}) or None


LabelList = Annotated[list[str] | None, BeforeValidator(_parse_labels)]
