"""Opening a model folder, and checking that its files agree with each other."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ..arrays import Floats, even_slice, first_non_finite_row
from ..errors import InputError
from ..io.folders import FolderFormat, Json, PathLike, absolute, file_digest, fingerprint_of
from .definitions import MODELS
from .labels import ENTITIES, RELATIONS, Labels
from .portable import definition_from_json
from .scorer import Scorer, Side
from .types import Schema

KNOWN_TRIPLES = "known.parquet"
HISTORY = "history.json"
STAGE_ARRAYS = "second-stage.npz"
DEFINITION = "definition"  # a key in the manifest of a model from another package
SECOND_STAGE = "second_stage"  # the key of the rest of it, in a refined model's manifest
REPORT = "report.html"
INDEX = "index.npz"
RECOMMENDATIONS = "recommendations.parquet"
ATTACHMENTS = frozenset({REPORT, RECOMMENDATIONS})  # a flow adds them, and no prediction reads them
BEFORE_REFIT = "before-refit"  # a refit model's subfolder, which is a model too
TABLES = {
    "entity",
    "relation",
    *(model.transform.table for model in MODELS.values() if model.transform),
}

MODEL = FolderFormat(
    "model",
    version=1,
    made_by="kgeflow train",
    contents=frozenset(
        {
            *(f"{t}.npy" for t in TABLES),
            ENTITIES,
            RELATIONS,
            KNOWN_TRIPLES,
            HISTORY,
            STAGE_ARRAYS,
            INDEX,
            *ATTACHMENTS,
        }
    ),
)


class Unsaved(NamedTuple):
    """What a model that was extended in memory has, and its folder lacks."""

    known: pa.Table  # further rows of known.parquet
    stage_arrays: dict[str, NDArray[Any]] | None  # in place of those of second-stage.npz


@dataclass(frozen=True)
class StoredModel:
    """A model folder, opened: its manifest, its labels, its tables and how to score with them."""

    path: Path
    manifest: Json
    scorer: Scorer
    tables: dict[str, Floats]  # mapped from disk
    entities: Labels
    relations: Labels
    unsaved: Unsaved | None = None

    @classmethod
    def open(cls, folder: PathLike, share: tuple[int, int] = (0, 1)) -> "StoredModel":
        """Open a folder, and check that its tables have the right shapes and are finite.

        With `share` as (i, n), only the ith of n parts of each table is checked for finiteness,
        so that n processes can divide that work.
        """
        path = absolute(folder)
        manifest = MODEL.read_manifest(path)
        entities = Labels.read(path / ENTITIES, MODEL)
        relations = Labels.read(path / RELATIONS, MODEL)
        scorer = _read_scorer(path / MODEL.manifest, manifest, len(relations))
        tables = {
            name: _read_table(path / f"{name}.npy", shape, even_slice(shape[0], *share))
            for name, shape in scorer.table_shapes(len(entities)).items()
        }
        return cls(path, manifest, scorer, tables, entities, relations)

    def with_names(self, names: Mapping[str, str] | None) -> "StoredModel":
        """Give some entities or relations other names, by label."""
        if not names:
            return self
        entities = self.entities.with_names(names)
        return replace(self, entities=entities, relations=self.relations.with_names(names))

    @cached_property
    def schema(self) -> Schema:
        return Schema(self.entities, self.relations)

    @property
    def lineage(self) -> Json:
        """What the manifest says of the model's ancestors. Only a warm start has any."""
        return self.manifest.get("lineage") or {}

    @property
    def is_imported(self) -> bool:
        """Whether another tool trained it."""
        return "origin" in self.manifest

    @property
    def is_barely_trained(self) -> bool:
        """Whether kgeflow trained it for under an epoch. A warm start builds on earlier ones."""
        if self.lineage or "report" not in self.manifest:
            return False
        batches = math.ceil(
            self.relations.train_degree.sum() / self.manifest["train"]["batch_size"]
        )
        return bool(self.manifest["report"]["steps"] < len(Side) * batches)

    @property
    def is_extended(self) -> bool:
        """Whether `extend` has added entities to it."""
        return "extended_from" in self.manifest

    @property
    def is_refit(self) -> bool:
        """Whether it went on to learn its dataset's held-out triples too."""
        return "refit" in self.manifest

    @property
    def is_refined(self) -> bool:
        """Whether it has a second stage, and so gives probabilities and reasons."""
        return SECOND_STAGE in self.manifest

    @property
    def is_reranked(self) -> bool:
        """Whether its second stage changes the order of the answers, by its trees or by text."""
        has_trees = self.is_refined and bool(self.manifest[SECOND_STAGE]["report"]["kept"])
        return has_trees or self.has_text

    @property
    def has_text(self) -> bool:
        """Whether its second stage has its entities' texts as vectors."""
        return self.is_refined and bool(self.manifest[SECOND_STAGE].get("encoder"))

    @property
    def encoder(self) -> str | None:
        """The `text.encoder` that it was refined with, or else trained with."""
        refined_with = self.manifest.get(SECOND_STAGE, {}).get("encoder")
        encoder: str | None = refined_with or self.manifest.get("text", {}).get("encoder")
        return encoder

    @property
    def has_plausibility(self) -> bool:
        return self.is_refined and bool(self.manifest[SECOND_STAGE]["has_plausibility"])

    @property
    def targets(self) -> list[str] | None:
        """The labels of the relations that it was validated on, or None for all."""
        targets: list[str] | None = self.manifest.get("target", {}).get("relations")
        return targets

    def table_digests(self) -> list[str]:
        return [file_digest(self.path / f"{table}.npy") for table in self.tables]

    def started_from(self, other: "StoredModel") -> bool:
        """Whether it was a warm start from the other's tables."""
        return self.lineage.get("parent_digest") == fingerprint_of(other.table_digests())


def before_refit(folder: Path) -> Path:
    """The folder of a model as it was before it learned the held-out triples, if it ever did."""
    return folder / BEFORE_REFIT if "refit" in MODEL.read_manifest(folder) else folder


def read_history(folder: Path) -> Json:
    """A trained model's curves, as `training` and `validation`, and its `trials`."""
    with MODEL.reading(folder / HISTORY):
        history: Json = json.loads((folder / HISTORY).read_bytes())
    return history


def unrefined_fingerprint(manifest: Json) -> str | None:
    """The fingerprint that a model had before it was refined, if it ever was."""
    found: str | None = manifest.get(SECOND_STAGE, {}).get("unrefined_fingerprint")
    return found or manifest.get("fingerprint")


def _read_scorer(path: Path, manifest: Json, relation_count: int) -> Scorer:
    with MODEL.reading(path):
        model = manifest["model"]
        dim = int(model["dim"])
        if DEFINITION in manifest:
            definition = definition_from_json(manifest[DEFINITION], dim)
        elif model["name"] in MODELS:
            definition = MODELS[model["name"]]
        else:
            raise InputError(
                f"{path} describes a {model['name']} model, which this kgeflow does not have. "
                "Upgrade kgeflow."
            )
        return Scorer.create(
            definition,
            dim,
            float(model["gamma"]),
            bool(model["reciprocal"]),
            relation_count,
            manifest.get("phase_scale"),
        )


def _read_table(path: Path, shape: tuple[int, int], checked: slice) -> Floats:
    with MODEL.reading(path):
        table = np.ascontiguousarray(np.load(path, mmap_mode="r"), np.float32)
        if table.shape != shape:
            raise ValueError(f"its shape is {table.shape}, but the labels and dim call for {shape}")
        row = first_non_finite_row(table[checked])
        if row is not None:
            raise ValueError(f"row {checked.start + row} holds a value that is not finite")
    return table
