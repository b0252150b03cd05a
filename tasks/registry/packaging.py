"""Wrapping a model folder as an MLflow model that needs neither kgeflow nor pickle."""

import shutil
import warnings
from collections.abc import Sequence
from importlib.metadata import requires
from pathlib import Path
from tempfile import TemporaryDirectory

import mlflow.pyfunc
import numpy as np
import pandas as pd
from mlflow.models import ModelSignature
from mlflow.types import ColSpec, DataType, ParamSchema, ParamSpec, Schema
from mlflow.types.schema import AnyType, Array

import kgeflow
from kgeflow.arrays import TRIPLE_COLUMNS
from kgeflow.io.atomic import link_files
from kgeflow.models.folder import (
    ATTACHMENTS,
    KNOWN_TRIPLES,
    MODEL,
    SECOND_STAGE,
    STAGE_ARRAYS,
    StoredModel,
)
from kgeflow.models.known import SELF_LINKING, self_linking_relations

# The part of kgeflow that predicts. A copy of it goes into every registered model.
ENGINE_FILES = (
    "arrays.py",
    "display.py",
    "errors.py",
    "io/__init__.py",
    "io/folders.py",
    "models/*.py",
    "inference/**/*.py",
)
ENTRY_POINT = Path(__file__).with_name("registered_model.py")
LIBRARIES = ("numpy", "pandas", "pyarrow")
FOLDER_IN_PACKAGE = Path("artifacts", "model")

SIGNATURE = ModelSignature(
    inputs=Schema(
        [
            ColSpec("string", name, required=False)
            for name in ("head", "relation", "tail", "entity", "triples", "description")
        ]
    ),
    outputs=Schema(
        [
            ColSpec("double", "score", required=False),
            ColSpec(Array(DataType.string), "labels", required=False),
            ColSpec(Array(DataType.string), "names", required=False),
            ColSpec(Array(DataType.double), "scores", required=False),
            ColSpec(Array(DataType.double), "probabilities", required=False),
            ColSpec(AnyType(), "reasons", required=False),
            ColSpec("double", "plausibility", required=False),
            ColSpec(Array(DataType.double), "embedding", required=False),
            ColSpec("string", "error", required=False),
            ColSpec("string", "warning", required=False),
        ]
    ),
    params=ParamSchema(
        [
            ParamSpec("task", "string", "score"),
            ParamSpec("top_k", "long", 10),
            ParamSpec("exclude_known", "boolean", False),
            ParamSpec("allow_self", "boolean", False),
            ParamSpec("embeddings_only", "boolean", False),
            ParamSpec("min_probability", "double", 0.0),
            ParamSpec("explain", "boolean", False),
            ParamSpec("type", "string", ""),
            ParamSpec("any_type", "boolean", False),
            ParamSpec("exact", "boolean", False),
            ParamSpec("candidates", "string", [], shape=(-1,)),  # MLflow allows no None
        ]
    ),
)


def package(
    model: Path, out: Path, known_triples: bool, example: Sequence[str] | None = None
) -> None:
    """Write the model to `out` in MLflow's format, with or without the graph's triples.

    `example` is a triple of its labels, which becomes its input example.
    """
    table = pd.DataFrame([example], columns=TRIPLE_COLUMNS) if example else None
    requirements = [line for line in requires("kgeflow") or () if line.startswith(LIBRARIES)]
    with TemporaryDirectory(dir=out.parent) as scratch, warnings.catch_warnings():
        warnings.filterwarnings("ignore", module=r"mlflow\.")  # advice to add a signature
        engine = Path(scratch, "engine")
        _copy_engine(engine)
        empty = Path(scratch, FOLDER_IN_PACKAGE.name)  # since MLflow would copy the tables
        empty.mkdir()
        mlflow.pyfunc.save_model(
            str(out),
            python_model=str(ENTRY_POINT),
            artifacts={"engine": str(engine), "model": str(empty)},
            signature=SIGNATURE,
            input_example=table,
            pip_requirements=requirements,
        )
    link_published_files(model, out / FOLDER_IN_PACKAGE, known_triples)


def link_published_files(model: Path, out: Path, known_triples: bool) -> None:
    """Fill the folder `out` with a model's files for MLflow. A second stage holds the graph too."""
    if known_triples:
        link_files(model, out, MODEL.files - ATTACHMENTS)
        return
    link_files(model, out, MODEL.contents - ATTACHMENTS - {KNOWN_TRIPLES, STAGE_ARRAYS})
    stored = StoredModel.open(model)
    self_linking = np.flatnonzero(self_linking_relations(stored)).tolist()
    manifest = {key: value for key, value in stored.manifest.items() if key != SECOND_STAGE}
    MODEL.write_manifest(out, manifest | {SELF_LINKING: self_linking})


def _copy_engine(target: Path) -> None:
    source = Path(kgeflow.__file__).parent
    for pattern in ENGINE_FILES:
        for file in source.glob(pattern):
            copy = target / file.relative_to(source)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, copy)
