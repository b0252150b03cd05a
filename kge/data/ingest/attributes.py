"""Giving a dataset's entities their types, names and descriptions, and its relations a schema."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kgeflow.arrays import HEAD, TAIL, Bools, Ints
from kgeflow.data.dataset import SPLIT_FILES, read_triples
from kgeflow.data.ingest.entities import EntitiesFile, attributes_of
from kgeflow.data.ingest.schema import learn_schema
from kgeflow.data.ingest.writing import LabelTables, as_labels
from kgeflow.errors import excerpt
from kgeflow.io.folders import Json
from kgeflow.models.labels import DESCRIPTION, ENTITIES, NAME, RELATIONS, TYPE, Labels, join_chunks
from kgeflow.models.types import EntityTypes


class Attributes:
    """What is known of the entities, from an entities file and from a predecessor.

    The file speaks for every active entity. Without one, the predecessor does.
    """

    def __init__(self, file: EntitiesFile | None, earlier: Labels | None, is_whole: bool) -> None:
        """Unless the graph `is_whole`, it means nothing that a row is in none of its triples."""
        self._file = file
        self._is_whole = is_whole
        self._earlier = None
        # The labels that are entities even if no triple has them.
        self.listed = file.table["label"] if file and is_whole else pa.array([], pa.string())
        if earlier and (names := [n for n in (NAME, TYPE, DESCRIPTION) if n in earlier.attributes]):
            columns = {name: earlier.attributes[name] for name in names}
            self._earlier = pa.table({"label": earlier.texts} | columns)
            if not file:
                self.listed = earlier.texts.filter(earlier.is_only_described)

    def respell(self, spellings: pa.Table) -> None:
        """Give the file's ids the spelling that --join-labels has `joined` each `label` to."""
        if self._file:
            table = self._file.table
            joined = spellings["joined"].take(pc.index_in(table["label"], spellings["label"]))
            labels = pc.coalesce(joined.cast(pa.string()), table["label"])
            self._file = replace(self._file, table=table.set_column(0, "label", labels))

    def add_to(self, tables: LabelTables, folder: Path) -> tuple[LabelTables, Json]:
        """Return the tables with the further columns, and the manifest's entries on those.

        The splits must be in `folder` already.
        """
        entities = as_labels(tables[ENTITIES])
        relations = as_labels(tables[RELATIONS])
        known = self._join(entities)
        if known is None:
            return tables, {}
        rows = attributes_of(entities.texts, known)
        entities = entities.with_attributes(
            {name: join_chunks(rows[name]) for name in rows.column_names}
        )
        facts = self._compare_with_triples(entities, folder)
        if EntityTypes(entities):
            columns, schema = learn_schema(entities, relations, lambda: _stream(folder, "train"))
            relations = relations.with_attributes(columns)
            facts |= schema
        return {ENTITIES: entities.to_table(), RELATIONS: relations.to_table()}, facts

    def _join(self, entities: Labels) -> pa.Table | None:
        """The file's rows, and the predecessor's for the entities that have left the graph."""
        if not self._file:
            return self._earlier
        if self._earlier is None:
            return self._file.table
        gone = self._earlier.filter(~entities.active[: len(self._earlier)])
        tables = [self._file.table, gone] if len(gone) else [self._file.table]
        return pa.concat_tables(tables, promote_options="permissive")

    def _compare_with_triples(self, entities: Labels, folder: Path) -> Json:
        if not self._file:
            return {}
        is_linked = np.zeros(len(entities), bool)
        for split in SPLIT_FILES:
            for triples in _stream(folder, split):
                is_linked[triples[:, [HEAD, TAIL]]] = True
        ids = self._file.table["label"]
        has_row: Bools = np.asarray(pc.is_in(entities.texts.cast(pa.large_string()), ids))
        if self._is_whole and not (has_row & is_linked).any():
            listed, linked = ids[0].as_py(), entities[int(is_linked.argmax())]
            raise self._file.context.error(
                f"has no id that is in a triple: its ids are like {excerpt(listed)}, and the "
                f"triples' like {excerpt(linked)}. Name the right column, as in --entity-columns "
                "id=sku."
            )
        return {
            "entities_file": self._file.summary,
            "entities_without_row": int((is_linked & ~has_row).sum()),
            "entities_without_triple": int((has_row & ~is_linked).sum()),
        }


def _stream(folder: Path, split: str) -> Iterator[Ints]:
    return (triples for triples, _ in read_triples(folder / SPLIT_FILES[split]))
