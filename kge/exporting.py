"""Writing a model's embeddings, with their labels, in other tools' formats."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from kgeflow.arrays import Floats, scan_rows
from kgeflow.display import escape
from kgeflow.errors import InputError
from kgeflow.io.atomic import atomic_dir, output_lock
from kgeflow.io.folders import FolderFormat, PathLike, absolute
from kgeflow.models.folder import StoredModel
from kgeflow.models.labels import DESCRIPTION, ENTITIES, NAME, RELATIONS, TYPE, Labels

Names = Mapping[str, str]  # a readable name for each label that has one

VECTORS = "vectors.tsv"
METADATA = "metadata.tsv"
CONFIG = "projector_config.pbtxt"
PROJECTOR_CONFIG = f"""\
embeddings {{
  tensor_name: "entities"
  tensor_path: "{VECTORS}"
  metadata_path: "{METADATA}"
}}
"""


class Format(NamedTuple):
    """A format to export to: the function that fills a folder, and the files that it writes."""

    write: Callable[[StoredModel, Path], None]
    files: frozenset[str]  # or patterns


@dataclass(frozen=True)
class ExportReport:
    """What `kgeflow export` wrote.

    Attributes:
        path: The folder that holds the export.
        format: The name of its format, such as "parquet".
        files: The names of the files in the folder, sorted.
    """

    path: Path
    format: str
    files: list[str]


def _write_parquet(model: StoredModel, folder: Path) -> None:
    """Write one Parquet file of entities and one of relations, with their inverses beside them."""
    count = len(model.relations)
    columns = {}
    for table, column in {"relation": "embedding", "projection": "projection"}.items():
        if table in model.tables:
            columns[column] = model.tables[table][:count]
            if model.scorer.reciprocal:
                columns[f"inverse_{column}"] = model.tables[table][count:]
    _write_rows(folder / RELATIONS, model.relations, columns)
    _write_rows(folder / ENTITIES, model.entities, {"embedding": model.tables["entity"]})


def _write_rows(file: Path, labels: Labels, vectors: dict[str, Floats]) -> None:
    """Write a row for each label, with a column for each of `vectors`, a block at a time."""

    def to_arrow(rows: slice) -> pa.Table:
        ids = np.arange(rows.start, rows.stop)
        columns = {"id": ids, "label": labels.strings_at(ids)}
        columns |= {name: own[rows] for name, own in labels.attributes.items()}
        columns |= {"active": labels.active[rows], "train_degree": labels.train_degree[rows]}
        for name, table in vectors.items():
            columns[name] = pa.FixedSizeListArray.from_arrays(table[rows].ravel(), table.shape[1])
        return pa.table(columns)

    schema = to_arrow(slice(0, 0)).schema
    widest = max(vectors.values(), key=np.size)
    with file.open("wb") as out, pq.ParquetWriter(out, schema, use_dictionary=False) as writer:
        for rows in scan_rows(widest):
            writer.write_table(to_arrow(rows))


def _write_projector(model: StoredModel, folder: Path) -> None:
    """Write the active entities for TensorBoard's embedding projector.

    The projector shows the column `label`, so a readable name goes there.
    """
    labels = model.entities
    table = model.tables["entity"]
    columns = {"label": labels.texts}
    if labels.has_names:
        shown = pc.coalesce(labels.attributes[NAME].cast(pa.large_string()), labels.texts)
        columns = {"label": shown, "entity": labels.texts}
    columns["train_degree"] = pa.array(labels.train_degree).cast(pa.string())
    if TYPE in labels.attributes:
        columns[TYPE] = pc.binary_join(labels.attributes[TYPE], "|")
    if DESCRIPTION in labels.attributes:
        columns[DESCRIPTION] = labels.attributes[DESCRIPTION]
    (folder / CONFIG).write_text(PROJECTOR_CONFIG)
    with (
        (folder / VECTORS).open("w") as vectors,
        (folder / METADATA).open("w", encoding="utf-8") as metadata,
    ):
        print(*columns, sep="\t", file=metadata)
        for block in scan_rows(table):
            ids = block.start + np.flatnonzero(labels.active[block])
            np.savetxt(vectors, table[ids], "%.9g", "\t")
            for cells in zip(*(own.take(ids).to_pylist() for own in columns.values()), strict=True):
                # The projector knows no quotes, so a tab or a line break would shift its cells.
                print(*(escape(cell or "") for cell in cells), sep="\t", file=metadata)


PROJECTOR = Format(_write_projector, frozenset({VECTORS, METADATA, CONFIG}))
FORMATS = {
    "parquet": Format(_write_parquet, frozenset({ENTITIES, RELATIONS})),
    "projector": PROJECTOR,
    "tensorboard": PROJECTOR,
}


def export(
    model: PathLike,
    out: PathLike,
    format: str,
    names: Names | None = None,
    formats: Mapping[str, Format] = FORMATS,
) -> ExportReport:
    """Write a model to the folder `out`, in one of `formats`, with what scoring needs to know."""
    if format not in formats:
        raise InputError(f"There is no format {format!r}. Use one of {', '.join(formats)}.")
    stored = StoredModel.open(model).with_names(names)
    target = absolute(out)
    # The files of every format count, so that an export may replace one in another format.
    contents = frozenset(file for each in formats.values() for file in each.files)
    folder_format = FolderFormat("export", version=1, made_by="kgeflow export", contents=contents)
    with output_lock(folder_format, target), atomic_dir(folder_format, target) as draft:
        formats[format].write(stored, draft)
        scoring = {"model": stored.manifest["model"], "phase_scale": stored.scorer.phase_scale}
        if "modulus" in stored.tables:
            scoring["modulus"] = stored.tables["modulus"].item()
        folder_format.write_manifest(draft, {"format": format, **scoring})
        files = sorted(file.name for file in draft.iterdir())
    return ExportReport(target, format, files)
