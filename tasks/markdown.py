"""Writing Markdown for MLflow's and Prefect's pages, in which users' text must stay text."""

import re

from kgeflow.display import escape
from kgeflow.io.folders import fingerprint_of

MAX_LABEL_LENGTH = 120
# What could start a tag, a link, an emphasis, a mention or an emoji, in either tool's dialect.
MARKUP = re.compile(r"[<&\[*~|\\`@$#\n]|(?<![^\W_])_|_(?![^\W_])|:(?=\S)|(?<=www)\.")
COMMAND = re.compile(r"(`kgeflow [^`\n]*`)")
SIGNATURE = "\n\n<!-- kgeflow wrote this, and updates it unless you edit it. {} -->"


def plain(sentences: str) -> str:
    """Escape sentences that may quote labels. A kgeflow command in backticks stays code."""
    parts = COMMAND.split(sentences)
    parts[::2] = [MARKUP.sub(lambda found: f"&#{ord(found[0])};", part) for part in parts[::2]]
    return "".join(parts)


def code(label: str, whole: bool = False) -> str:
    """Show a label verbatim in a line. A very long one is cut, unless it must be `whole`."""
    is_cut = len(label) > MAX_LABEL_LENGTH and not whole
    text = escape(f"{label[:MAX_LABEL_LENGTH]}…" if is_cut else label)
    fence = _fence(text, least=1)
    padding = " " * ("`" in text)
    return f"{fence}{padding}{text}{padding}{fence}"


def code_block(text: str, language: str = "") -> str:
    """Show lines verbatim."""
    fence = _fence(text, least=3)
    return f"{fence}{language}\n{text}\n{fence}"


def signed(text: str) -> str:
    """End a description with a hidden checksum, by which `is_unedited` knows it again."""
    return text + SIGNATURE.format(fingerprint_of(text)[:8])


def is_unedited(description: str | None) -> bool:
    """Whether a description is empty or wholly kgeflow's, and so may be replaced."""
    return not description or description == signed(description.rpartition("\n\n")[0])


def _fence(text: str, least: int) -> str:
    most_backticks = max(map(len, re.findall("`+", text)), default=0)
    return "`" * max(least, most_backticks + 1)
