"""The extend stage: a model's folder with rows for some new entities too."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from kgeflow.data.ingest.entities import read_entities
from kgeflow.data.ingest.options import ENTITY_OPTIONS, IngestOptions
from kgeflow.data.ingest.sources.locating import Source
from kgeflow.data.ingest.stage import list_triples
from kgeflow.display import ShownAsFacts
from kgeflow.errors import InputError
from kgeflow.inference.extension.extender import extend_model
from kgeflow.inference.extension.fitting import STEPS
from kgeflow.inference.extension.inputs import NO_ENTITIES
from kgeflow.inference.model import Model
from kgeflow.io.atomic import atomic_dir, link_files, output_lock
from kgeflow.io.folders import Json, PathLike, absolute, file_digest, fingerprint_of
from kgeflow.loading import CompiledDevice, encoder_for, open_model
from kgeflow.models.folder import (
    ATTACHMENTS,
    INDEX,
    KNOWN_TRIPLES,
    MODEL,
    SECOND_STAGE,
    STAGE_ARRAYS,
    StoredModel,
)
from kgeflow.models.known import has_known_triples
from kgeflow.models.labels import ENTITIES
from kgeflow.runtime.progress import Progress, log
from kgeflow.settings.overrides import GivenSettings, merge_overrides

REWRITTEN = {"entity.npy", ENTITIES, KNOWN_TRIPLES, STAGE_ARRAYS}
# What the manifest says under these keys would not be true of the larger model.
OUTDATED_KEYS = ("dataset_digest", "refit")


@dataclass(frozen=True)
class ExtendReport(ShownAsFacts):
    """What `extend` added, and where the model is.

    Attributes:
        path: The extended model's folder.
        entities: How many entities it has now.
        from_triples: How many entities got a row that was fitted to their triples.
        from_text: How many had no triple, and got a row from entities with similar texts.
        untrained: The labels of those that were given and still have no useful row.
        fitted_triples: How many triples the rows were fitted to.
        other_triples: How many others are new to the model. `exclude_known` leaves them out, but
            only a retraining learns from them.
        seconds: How long it took.
        model_uri: The registered version, if `kgeflow extend --register` made one.
    """

    path: Path
    entities: int
    from_triples: int
    from_text: int
    untrained: list[str]
    fitted_triples: int
    other_triples: int
    seconds: float
    model_uri: str | None = None


def extend(
    model: PathLike | Model,
    triples: Source | None,
    out: PathLike,
    *,
    entities: Source | None = None,
    fit_untrained: bool = False,
    settings: GivenSettings = None,
    **options: object,
) -> ExtendReport:
    """Add new entities to a model, without training it again. No row that it has changes.

    Args:
        model: A model, its folder, or a registered version's `models:/` URI.
        triples: Triples about the new entities, as any source that `ingest` takes, or None.
        out: The folder for the extended model. It may be `model`'s.
        entities: An entities file, or a table like one. A new entity that is in no triple gets its
            row from its description, or else from its name.
        fit_untrained: Also treat as new the entities that the model has, but that were in no
            training triple. Their rows then do change.
        settings: As for `train`, but only `text.encoder` has an effect. By default it is the
            model's. Without any, texts are compared by their words.
        options: How to read the two files, as for `ingest`.

    Raises:
        InputError: If a triple has a relation that the model has not trained on.
    """
    started = time.perf_counter()
    if triples is None and entities is None:
        raise InputError("Give triples about the new entities, or --entities to describe them.")
    stored = open_model(model)
    checked = IngestOptions.parse(**options)
    described = NO_ENTITIES if entities is None else read_entities(entities, checked)
    reading = {name: value for name, value in options.items() if name not in ENTITY_OPTIONS}
    labelled = [] if triples is None else list_triples(triples, keeps_negated=False, **reading)
    if not (labelled or len(described)):
        raise InputError("The triples are empty. Give some about the new entities.")
    encode = encoder_for(stored, merge_overrides(settings).get("text.encoder"))
    with Progress("extend", STEPS, "steps") as progress:
        extension = extend_model(
            stored, labelled, described, CompiledDevice(), encode, fit_untrained,
            on_step=lambda: progress.advance(1),
        )  # fmt: skip
    if warning := extension.warning:
        log.warning("%s", warning)
    target = absolute(out)
    save_extended(extension.model, target)
    return ExtendReport(
        path=target,
        entities=len(extension.model.entities),
        from_triples=len(extension.from_triples),
        from_text=len(extension.from_text),
        untrained=extension.model.entities.at(extension.untrained),
        fitted_triples=extension.fitted_triples,
        other_triples=extension.other_triples,
        seconds=time.perf_counter() - started,
    )


def save_extended(model: StoredModel, target: Path) -> None:
    """Write a model that was extended in memory."""
    assert model.unsaved is not None
    with output_lock(MODEL, target), atomic_dir(MODEL, target) as folder:
        link_files(model.path, folder, MODEL.contents - ATTACHMENTS - REWRITTEN - {INDEX})
        np.save(folder / "entity.npy", model.tables["entity"])
        model.entities.write(folder / ENTITIES)
        if has_known_triples(model):
            _append_known(model.path / KNOWN_TRIPLES, model.unsaved.known, folder / KNOWN_TRIPLES)
        if model.unsaved.stage_arrays:
            np.savez(folder / STAGE_ARRAYS, allow_pickle=False, **model.unsaved.stage_arrays)
        digests = [file_digest(file) for file in sorted(folder.iterdir()) if file.suffix != ".npz"]
        MODEL.write_manifest(folder, _manifest(model, digests))


def _append_known(source: Path, further: pa.Table, target: Path) -> None:
    with pq.ParquetFile(source) as old, pq.ParquetWriter(target, old.schema_arrow) as writer:
        for batch in old.iter_batches():
            writer.write_batch(batch)
        further = further.append_column("active", [np.ones(len(further), bool)])
        writer.write_table(further.select(old.schema_arrow.names).cast(old.schema_arrow))


def _manifest(model: StoredModel, digests: Sequence[str]) -> Json:
    manifest = {key: own for key, own in model.manifest.items() if key not in OUTDATED_KEYS}
    if model.is_refined:  # by that fingerprint, a flow would take this model for its own
        manifest[SECOND_STAGE] = manifest[SECOND_STAGE] | {"unrefined_fingerprint": None}
    return manifest | {
        "tables": model.scorer.table_shapes(len(model.entities)),
        "fingerprint": fingerprint_of([model.manifest.get("fingerprint"), digests]),
        "extended_from": model.manifest.get("fingerprint"),
    }
