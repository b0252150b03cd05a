"""`kgeflow import`: a peer's folder becomes a model folder."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from kgeflow.data.alignment import Alignment
from kgeflow.data.dataset import Dataset
from kgeflow.drafts import drafting, owning
from kgeflow.errors import InputError
from kgeflow.flows.peers import native
from kgeflow.flows.peers.dglke import folder as dglke
from kgeflow.flows.peers.mappings import Names
from kgeflow.flows.peers.rotate import folder as rotate
from kgeflow.flows.peers.saved import Saved, read_config
from kgeflow.models.folder import MODEL, StoredModel
from kgeflow.models.labels import ENTITIES, RELATIONS, UNKNOWN, Labels
from kgeflow.storage import absolute, file_digest, fingerprint_of
from kgeflow.training.known import save_known
from kgeflow.training.saving import save_array


@dataclass(frozen=True)
class ImportReport:
    path: Path
    program: str
    model: str
    dim: int
    entities: int
    relations: int
    model_uri: str | None = None  # if it was registered
    champion: bool = False


def import_model(
    folder: Path, out: Path, mappings: Path | None = None, trained_on: Path | None = None
) -> ImportReport:
    saved, target = _read(folder), absolute(out)
    model = saved.as_model(_names(saved, mappings))
    dataset = Dataset.open(trained_on) if trained_on else None
    if dataset:
        native.check_trained_on(model, dataset)
    with owning(MODEL, target), drafting(MODEL, target) as draft:
        _write(draft, saved, model, dataset)
    shape = (model.scorer.definition.name, model.scorer.dim)
    return ImportReport(target, saved.program, *shape, len(model.entities), len(model.relations))


def _read(folder: Path) -> Saved:
    if (folder / MODEL.manifest).exists():
        raise InputError(f"{folder} is a kgeflow model already, and needs no import.")
    if rotate.describes_one(config := read_config(folder)):
        return rotate.read(folder, config, rotate.checkpoint_in(folder))
    return dglke.read(folder, config)


def _names(saved: Saved, mappings: Path | None) -> Names:
    names = saved.names_in(mappings) if mappings else saved.own_names() or saved.names_of_its_data()
    if names is None:
        raise InputError(
            f"The rows have no names: {mappings or saved.folder} lacks the mappings "
            f"{' and '.join(saved.mapping_files)}. They are in the folder of the data "
            "that the model was trained on. Give that as --mappings."
        )
    return names


def _write(folder: Path, saved: Saved, model: StoredModel, dataset: Dataset | None) -> None:
    for name, table in model.tables.items():
        save_array(folder / f"{name}.npy", table)
    for file, kind in {ENTITIES: "entities", RELATIONS: "relations"}.items():
        labels = getattr(model, kind)
        _write_labels(folder / file, _as_in(getattr(dataset, kind), labels) if dataset else labels)
    if dataset:
        save_known(folder, dataset, Alignment(model, dataset).translated)
    scorer = model.scorer
    description = {"name": scorer.definition.name, "dim": scorer.dim, "gamma": scorer.gamma}
    manifest = {
        "model": description | {"reciprocal": False},
        "tables": scorer.table_shapes(len(model.entities)),
        **({"phase_scale": scorer.phase_scale} if scorer.phase_scale else {}),
    }
    fingerprint = fingerprint_of([manifest, *map(file_digest, sorted(folder.iterdir()))])
    origin = {"program": saved.program, "config": saved.config}
    MODEL.write_manifest(folder, manifest | {"origin": origin, "fingerprint": fingerprint})


def _as_in(theirs: Labels, own: Labels) -> Labels:
    ids = theirs.ids_of(own)
    return replace(own, train_degree=np.where(ids == UNKNOWN, 0, theirs.train_degree[ids]))


def _write_labels(file: Path, labels: Labels) -> None:
    columns = {
        "id": np.arange(len(labels), dtype=np.int32),
        "label": labels.texts.cast(pa.string()),
    }
    columns |= {"active": labels.active, "train_degree": labels.train_degree}
    with file.open("wb") as out:
        pq.write_table(pa.table(columns), out)
