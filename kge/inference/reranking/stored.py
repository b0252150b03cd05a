"""The second stage as a model folder stores it: arrays in one file, and the rest in model.json."""

from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from ...arrays import Floats
from ...io.folders import Json
from ...models.folder import MODEL, SECOND_STAGE, STAGE_ARRAYS, StoredModel
from ...models.known import stream_known
from .graph import Graph
from .paths import Rules
from .roles import Roles
from .texts import Texts
from .trees import Trees

PARTS: dict[str, Any] = {
    "graph": Graph,
    "rules": Rules,
    "roles": Roles,
    "ranker": Trees,
    "classifier": Trees,
    "texts": Texts,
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
    texts: Texts | None = None  # if there is an encoder

    @classmethod
    def read(cls, model: StoredModel) -> "SecondStage":
        path = model.path / STAGE_ARRAYS
        with MODEL.reading(path):
            arrays = (model.unsaved and model.unsaved.stage_arrays) or _load(path)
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

    def applied_to(self, model: StoredModel) -> "SecondStage":
        """The same rules and trees, on the graph and the rows of a model that has learned more."""
        triples = np.unique(np.concatenate(list(stream_known(model, "train"))), axis=0)
        graph = Graph.of(triples, len(model.entities), len(model.relations))
        return replace(self, graph=graph, texts=self.texts and self.texts.with_stand_ins(model))

    @property
    def arrays(self) -> dict[str, Any]:
        return {
            f"{name}.{field.name}": getattr(part, field.name)
            for name in PARTS
            if (part := getattr(self, name)) is not None
            for field in fields(part)
        }

    def write(self, folder: Path) -> Json:
        """Write the arrays, and return the rest, for model.json."""
        np.savez(folder / STAGE_ARRAYS, **self.arrays)
        return {
            "features": self.features,
            "temperature": self.temperature,
            "calibration": self.calibration.tolist(),
            "has_plausibility": self.classifier is not None,
        }


def _load(path: Path) -> dict[str, Any]:
    try:
        with np.load(path, allow_pickle=False) as file:
            return dict(file)
    except BadZipFile as error:
        raise ValueError(str(error)) from error
