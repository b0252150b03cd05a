"""Collecting the nodes that a graph's own files describe, as an entities file would."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import pyarrow as pa

from kgeflow.models.labels import DESCRIPTION, NAME, TYPE

ATTRIBUTES = (NAME, TYPE, DESCRIPTION)


@dataclass
class Nodes:
    """Each node's attributes, by its label. Its types add up, and its first name or text stays."""

    by_label: dict[str, dict[str, str]] = field(default_factory=dict)

    def add(self, label: str, attributes: Mapping[str, str | None]) -> None:
        known = self.by_label.setdefault(label, {})
        for name, given in attributes.items():
            value = (given or "").strip()
            if name == TYPE and value.startswith(":"):  # APOC writes labels as :Person:Actor
                value = value[1:].replace(":", "|")
            if value and name == TYPE and TYPE in known:
                known[TYPE] = "|".join(dict.fromkeys(f"{known[TYPE]}|{value}".split("|")))
            elif value:
                known.setdefault(name, value)

    def add_table(self, table: pa.Table) -> None:
        """Add rows with a `label`, and any of the attributes as text."""
        for row in table.to_pylist():
            self.add(row.pop("label"), row)

    def to_table(self) -> pa.Table:
        """A row for each node, with its `label` and those attributes that any node has."""
        columns = {"label": pa.array(self.by_label, pa.string())}
        for name in ATTRIBUTES:
            values = pa.array([own.get(name) for own in self.by_label.values()], pa.string())
            if values.null_count < len(values):
                columns[name] = values
        return pa.table(columns)
