"""The index stage: a model's folder gets an approximate index, which makes link queries quicker."""

import json
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from kgeflow.display import ShownAsFacts
from kgeflow.errors import InputError, WriteError
from kgeflow.indexing.building import build_index, estimate_bytes
from kgeflow.indexing.recall import MIN_RECALL, Measured, measure_efforts
from kgeflow.inference.index import DAMAGE, EXACT, has_faiss, table_digest
from kgeflow.io.atomic import atomic_file
from kgeflow.io.folders import Json, PathLike
from kgeflow.loading import is_registry_uri
from kgeflow.models.folder import INDEX, MODEL, StoredModel
from kgeflow.models.known import has_known_triples
from kgeflow.models.scorer import Side
from kgeflow.runtime.machine import usable_memory
from kgeflow.runtime.progress import format_bytes, log
from kgeflow.settings.overrides import Overrides, section
from kgeflow.settings.schema import IndexSettings

MIN_ENTITIES = 2000
MIN_ENTITIES_BY_DEFAULT = 200_000  # an exact search among fewer takes about 10 ms
MEMORY_SHARE = 0.6  # the rest is for the labels and the process itself


@dataclass(frozen=True)
class IndexReport(ShownAsFacts):
    """What `index` built, and where it is used.

    Attributes:
        path: The index's file, in the model's folder.
        share: The share of the training triples' queries whose relation and side use the index.
        recall: For those queries, how much of the exact top ten it finds. It is None if there are
            none.
        exact: The relations that stay exact, for `tail` queries and for `head` queries.
        seconds: How long it took to build and to measure.
    """

    path: Path
    share: float
    recall: float | None
    exact: dict[str, list[str]]
    seconds: float

    @property
    def summary(self) -> str:
        if self.recall is None:
            return f"No relation reaches a recall of {MIN_RECALL}, so searches stay exact."
        return (
            f"The index answers {self.share:.0%} of the link queries, with a recall at ten of "
            f"{self.recall:.3f}."
        )


def index(model: PathLike) -> IndexReport:
    """Add an approximate index to a model's folder, so that `predict` and `recommend` are quicker.

    It is used only for the relations where it finds at least 0.95 of the exact top ten. `train` and
    `run` add one to a large model by themselves. It needs the extra `index`.

    Args:
        model: A model's folder. If it has an index of its embeddings, that is left as it is.
    """
    if is_registry_uri(model):
        raise InputError(
            f"{model} is a registered version, which never changes. Give a model's folder, or set "
            "index.enabled=true before the run that makes the next version."
        )
    stored = StoredModel.open(model)
    if obstacle := _find_obstacle(stored):
        raise InputError(f"{stored.path} cannot be indexed: {obstacle}.")
    return _read_report(stored) or _write_index(stored)


def index_if_wanted(model: Path, overrides: Overrides) -> IndexReport | None:
    """Apply `index.enabled` to a trained model, and log why a large one gets no index."""
    enabled = section(overrides, "index", IndexSettings).enabled
    manifest = MODEL.read_manifest(model)
    is_large = "tables" in manifest and manifest["tables"]["entity"][0] >= MIN_ENTITIES_BY_DEFAULT
    if enabled == "false" or (enabled == "auto" and not is_large):
        return None
    stored = StoredModel.open(model)
    obstacle = _find_obstacle(stored, overrides.get("train.memory_gb"))
    if enabled == "auto" and stored.is_barely_trained:
        obstacle = "the training was shorter than one epoch. index.enabled=true would add one"
    if obstacle:
        log.info("The model gets no index: %s.", obstacle)
        return None
    report = _read_report(stored) or _write_index(stored)
    log.info("%s", report.summary)
    return report


def _find_obstacle(model: StoredModel, memory_gb: float | None = None) -> str | None:
    scorer = model.scorer
    if not (scorer.comparator.is_matrix_product and scorer.definition.compares_stored_rows):
        return f"{scorer.definition.name} scores by neither a dot product nor a Euclidean distance"
    if model.entities.is_trained.sum() < MIN_ENTITIES:
        return f"it has fewer than {MIN_ENTITIES:,} trained entities"
    if not has_known_triples(model):
        return "it carries no triples, whose queries the recall is measured on"
    if not has_faiss():
        return "that needs faiss. Install kgeflow's extra `index`, as in pip install '.[index]'"
    need = estimate_bytes(model) / MEMORY_SHARE
    if need > usable_memory(memory_gb):
        return f"building it needs {format_bytes(int(need))} of memory, and less may be used here"
    return None


def _write_index(model: StoredModel) -> IndexReport:
    started = time.monotonic()
    built = build_index(model)
    log.info("Measuring the index's recall")
    measured = measure_efforts(model, built)
    report: Json = _describe(model, measured) | {"seconds": time.monotonic() - started}
    arrays = replace(built, efforts=measured.efforts).to_arrays()
    path = model.path / INDEX
    try:
        with atomic_file(path) as draft, draft.open("wb") as file:
            np.savez(file, digest=table_digest(model), report=json.dumps(report), **arrays)
    except OSError as error:
        raise WriteError(
            f"Cannot write {path}: {error.strerror}. The model is whole without it. Check that the "
            "disk has room, and that the folder can be written."
        ) from error
    return IndexReport(path, **report)


def _describe(model: StoredModel, measured: Measured) -> Json:
    is_used = measured.efforts != EXACT
    queries = np.broadcast_to(model.relations.train_degree[:, None], is_used.shape)
    served = queries[is_used]
    is_left = ~is_used & model.relations.is_trained[:, None]
    return {
        "share": float(served.sum() / queries.sum()),
        "recall": float(measured.recalls[is_used] @ served / served.sum())
        if served.any()
        else None,
        "exact": {
            side.name.lower(): model.relations.at(np.flatnonzero(is_left[:, side])) for side in Side
        },
    }


def _read_report(model: StoredModel) -> IndexReport | None:
    """The report of the folder's index, if that is whole and of these embeddings."""
    path = model.path / INDEX
    with suppress(*DAMAGE), np.load(path) as stored:
        if stored["digest"] == table_digest(model) and stored.zip.testzip() is None:
            return IndexReport(path, **json.loads(str(stored["report"])))
    return None
