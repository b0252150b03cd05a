"""Showing users' labels so that they stay text: in a terminal, and in a notebook.

This file ships inside every registered model, so it imports pandas only to draw a table.
"""

import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import fields
from typing import Any

# Backslashes, control characters, line separators, and what reverses the direction of writing.
UNSAFE_CHARACTER = re.compile(r"[\\\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
MAX_ROWS_SHOWN = 60


def escape(label: str) -> str:
    r"""Write a tab as \t, a backslash as \\ and so on, as JSON does. No two labels end up alike."""
    return UNSAFE_CHARACTER.sub(lambda found: json.dumps(found[0])[1:-1], label)


def html_table(rows: Iterable[Mapping[str, object]], has_header: bool = True) -> str:
    """Draw rows for a notebook, which then takes no cell for markup or for a formula."""
    import pandas as pd

    return str(
        pd.DataFrame(rows).to_html(
            header=has_header,
            index=False,
            max_rows=MAX_ROWS_SHOWN,
            float_format="{:,.4f}".format,
            classes="tex2jax_ignore mathjax_ignore",
            border=0,
        )
    )


def html_facts(facts: Mapping[str, object]) -> str:
    """Draw names and their values for a notebook. A value of None is left out."""
    shown = {name: value for name, value in facts.items() if value is not None}
    rows = ({"name": name, "value": value} for name, value in shown.items())
    return html_table(rows, has_header=False)


class ShownAsFacts:
    """Makes a notebook show a dataclass as a table of its fields, without the lists among them."""

    def _repr_html_(self: Any) -> str:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return html_facts({k: v for k, v in values.items() if not isinstance(v, list)})
