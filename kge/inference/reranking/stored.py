"""The second stage as a model folder stores it: arrays in one file, and the rest in model.json."""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from ...arrays import Floats
from ...io.folders import Json
from ...models.folder import MODEL, SECOND_STAGE, STAGE_ARRAYS, StoredModel
from .graph import Graph
from .paths import Rules
from .roles import Roles
from .trees import Trees

PARTS: dict[str, Any] = {
    "graph": Graph,
    "rules": Rules,
    "roles": Roles,
    "ranker": Trees,
    "classifier": Trees,
}


@dataclass(frozen=True)
class SecondStage:
    """All that `refine` has learned."""

    graph: Graph
    rules: Rules
    roles: Roles
    features: list[str]  # what the trees' features are, by number
    temperature: float  # the factor of the embeddings' score, from which the ranker starts
    ranker: Trees | None  # unless it failed to beat the embeddings
    calibration: Floats  # the weights of `reranker.calibration_inputs`
    classifier: Trees | None = None  # of true and false triples, if false ones were given

    @classmethod
    def read(cls, model: StoredModel) -> "SecondStage":
        path = model.path / STAGE_ARRAYS
        with MODEL.reading(path):
            try:
                with np.load(path, allow_pickle=False) as file:
                    arrays = dict(file)
            except BadZipFile as error:
                raise ValueError(str(error)) from error
            parts: dict[str, Any] = dict.fromkeys(("ranker", "classifier"))
            for name in {key.partition(".")[0] for key in arrays} & PARTS.keys():
                own = [arrays[f"{name}.{field.name}"] for field in fields(PARTS[name])]
                parts[name] = PARTS[name](*own)
            described = model.manifest[SECOND_STAGE]
            stage = cls(
                features=described["features"],
                temperature=described["temperature"],
                calibration=np.array(described["calibration"]),
                **parts,
            )
            if len(stage.graph.degrees) != len(model.entities):
                raise ValueError("it is of another model")
        return stage

    def write(self, folder: Path) -> Json:
        """Write the arrays, and return the rest, for model.json."""
        arrays: dict[str, Any] = {
            f"{name}.{field.name}": getattr(part, field.name)
            for name in PARTS
            if (part := getattr(self, name)) is not None
            for field in fields(part)
        }
        np.savez(folder / STAGE_ARRAYS, **arrays)
        return {
            "features": self.features,
            "temperature": self.temperature,
            "calibration": self.calibration.tolist(),
            "has_plausibility": self.classifier is not None,
        }
