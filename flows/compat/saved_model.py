"""Describes a model as the peers do, and turns one that they saved into one of kgeflow's."""

import json
import math
from argparse import Namespace
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tokenize import TokenError
from typing import NamedTuple

import numpy as np

from kgeflow.arrays import Floats, first_non_finite_row
from kgeflow.data.ingest.numbered import NumberedGraph
from kgeflow.errors import InputError
from kgeflow.flows.compat.graphs import GraphFiles
from kgeflow.flows.compat.text_files import DICT_FILES, TAB, TABLES, TSV_FILES, Names, read_mapping
from kgeflow.io.atomic import atomic_file
from kgeflow.io.folders import Json, absolute, write_json
from kgeflow.models.definitions import MODELS, PROJECTION, RADIUS
from kgeflow.models.folder import StoredModel
from kgeflow.models.labels import Labels
from kgeflow.models.numbers import Numbers
from kgeflow.models.scorer import Scorer
from kgeflow.runtime.progress import log
from kgeflow.settings.overrides import Overrides
from kgeflow.training.saving import save_array

CONFIG = "config.json"
# numpy parses an .npy file's header as Python, so a damaged one can raise the last two.
READ_ERRORS = (OSError, EOFError, ValueError, LookupError, TypeError, SyntaxError, TokenError)


@dataclass(frozen=True)
class ModelSpec:
    """A model as the peers describe it: by a hidden dim, which -de and -dr double.

    kgeflow's `model.dim` is the length of an entity's embedding after any doubling.
    """

    name: str  # kgeflow's name for the model
    hidden_dim: int
    gamma: float
    doubles_entities: bool
    doubles_relations: bool

    def __post_init__(self) -> None:
        model = MODELS[self.name]
        widths = (self.entity_width, self.relation_width)
        if model.entities is Numbers.COMPLEX and model.relations is Numbers.PHASE:
            if widths != (2 * self.hidden_dim, self.hidden_dim):
                raise InputError(f"{self.name} has complex entities. Give -de, and not -dr.")
        elif widths[0] != widths[1] and model.transform is not PROJECTION:
            raise InputError(
                f"{self.name} needs tables of one width. Give -de and -dr, or neither."
            )
        if model.entities in (Numbers.COMPLEX, Numbers.PAIRED) and widths[0] % 2:
            raise InputError(f"{self.name} cuts a row in two. Give an even --hidden_dim.")

    @property
    def entity_width(self) -> int:
        return 2 * self.hidden_dim if self.doubles_entities else self.hidden_dim

    @property
    def relation_width(self) -> int:
        return 2 * self.hidden_dim if self.doubles_relations else self.hidden_dim

    @property
    def embedding_range(self) -> float:
        """ρ = (γ + 2) / hidden dim: the bound of the initial values. Doubling keeps it."""
        return (self.gamma + 2) / self.hidden_dim

    @property
    def table_widths(self) -> dict[str, int]:
        """The floats in a row of each table, as the peers store them."""
        model = MODELS[self.name]
        matrix = self.entity_width * self.relation_width
        relation = matrix if model.relations is Numbers.MATRIX else self.relation_width
        widths = {"entity": self.entity_width, "relation": relation}
        if model.transform:
            widths[model.transform.table] = matrix if model.transform.per_relation else 1
        return widths

    def scorer(self, relation_count: int) -> Scorer:
        model = MODELS[self.name]
        dim = max(self.entity_width, self.relation_width)
        phase_scale = math.pi / self.embedding_range if model.relations is Numbers.PHASE else None
        return Scorer.create(model, dim, self.gamma, False, relation_count, phase_scale)

    def overrides(self) -> Overrides:
        """Return the settings that train such a model."""
        model = MODELS[self.name]
        has_two_widths = self.entity_width != self.relation_width
        doubles_both = self.doubles_entities and self.doubles_relations
        is_transr = model.transform is PROJECTION
        is_protate = model.transform is RADIUS
        if (is_transr and has_two_widths) or (is_protate and doubles_both):
            raise InputError(
                f"kgeflow can import such a {self.name} model, but cannot train it. "
                "Leave out -de and -dr, and double --hidden_dim instead."
            )
        overrides: Overrides = {
            "model.name": self.name,
            "model.dim": self.entity_width,
            "model.gamma": self.gamma,
            "model.reciprocal": False,
            "model.init": "uniform",
            "model.init_scale": self.embedding_range,
        }
        if is_transr:
            overrides["model.projection_init"] = "uniform"
        return overrides


class SpecKeys(NamedTuple):
    """The names that one peer's flags and config.json have for the parts of a model."""

    models: Mapping[str, str]  # kgeflow's names, by the peer's
    keys: Sequence[str]  # of the model's name, the hidden dim, γ, -de and -dr

    def from_config(self, config: Json) -> ModelSpec:
        name, hidden_dim, gamma, *doublings = (config[key] for key in self.keys)
        if name not in self.models:
            raise ValueError(f"its model is {name!r}, and not one of {', '.join(self.models)}")
        if type(hidden_dim) is not int or hidden_dim < 1:
            raise ValueError(f"its hidden dim is {hidden_dim!r}")
        if not isinstance(gamma, int | float) or not 0 <= gamma < math.inf:
            raise ValueError(f"its gamma is {gamma!r}")
        return ModelSpec(self.models[name], hidden_dim, float(gamma), *map(bool, doublings))

    def from_flags(self, flags: Namespace) -> ModelSpec:
        try:
            return self.from_config(vars(flags))
        except ValueError as error:
            raise InputError(f"The model cannot be built: {error}. Correct the flag.") from error


@dataclass(frozen=True)
class SavedModel:
    """The embeddings and the config.json in a peer's output folder.

    A peer seldom saves the rows' names with them, so several methods here look for its mappings.
    """

    program: str
    folder: Path
    config: Json
    spec: ModelSpec
    tables: dict[str, Floats]  # in the peer's layout
    data_folders: Sequence[Path]  # where its data may be, relative to where the peer ran
    mapping_files: Sequence[str]  # the names of the two mappings in such a folder

    def __post_init__(self) -> None:
        for name, width in self.spec.table_widths.items():
            table = self.tables[name]
            rows = len(self.tables["relation"]) if name == PROJECTION.table else len(table)
            if table.shape != (rows, width):
                raise InputError(
                    f"The {name} table in {self.folder} has the shape {table.shape}, but "
                    f"{self.spec.name} with a hidden dim of {self.spec.hidden_dim} calls for "
                    f"{(rows, width)}. Check {CONFIG}, and that the files are of one run."
                )

    def names_beside_tables(self) -> Names | None:
        return self.names_in(self.folder, TSV_FILES, DICT_FILES)

    def names_in(self, folder: Path, *other_files: Sequence[str]) -> Names | None:
        """Read the names from the first pair of mappings that a folder has, if any.

        The pair that config.json names comes first, since the others may have different ids.
        """
        for pair in (self.mapping_files, *other_files):
            files = [folder / Path(name).name for name in pair]
            if all(map(Path.is_file, files)):
                log.info("The names are from %s and %s", *files)
                delimiter = str(self.config.get("delimiter") or TAB)
                return [read_mapping(file, delimiter) for file in files]
        return None

    def names_from_data(self) -> Names | None:
        """Read the names from the data folder that config.json names, if it can be found.

        That path is relative, and the peer may have run here or in any folder above its output.
        """
        starts = (Path(), *absolute(self.folder).parents)
        places = (start / folder for start in starts for folder in self.data_folders)
        return next(filter(None, map(self.names_in, places)), None)

    def to_model_for(self, graph: NumberedGraph, files: GraphFiles) -> StoredModel:
        """Return the model, to be used on a graph that was read from `files`.

        Raw triples are numbered anew at each reading, so a saved mapping wins over the graph's ids.
        """
        names = self.names_beside_tables()
        if not (names or files.mappings):
            names = self.names_in(files.folder)
        if not (names or files.mappings):
            log.warning(
                "%s has no mappings. The metrics are right only if these are the very files that "
                "it was trained on, in the same order.",
                self.folder,
            )
        return self.to_model(names or graph.labels)

    def to_model(self, names: Names) -> StoredModel:
        """Return the model, with these names for its rows."""
        for table, texts in zip(TABLES, names, strict=True):
            if len(texts) != len(self.tables[table]):
                raise InputError(
                    f"The {table} table in {self.folder} has {len(self.tables[table]):,} rows, "
                    f"but there are {len(texts):,} names for them. Give the mappings, and the "
                    "graph, that the model was trained on."
                )
        # Every label is active and was trained on. Its true degree is unknown, so 1 stands for it.
        labels = [Labels(t, np.ones(len(t), bool), np.ones(len(t), np.int64)) for t in names]
        scorer = self.spec.scorer(len(self.tables["relation"]))
        return StoredModel(
            self.folder, {}, scorer, self._padded_tables(scorer.dim), labels[0], labels[1]
        )

    def _padded_tables(self, dim: int) -> dict[str, Floats]:
        """Pad TransR's two spaces to one width with zeros, which change no score."""
        widths = self.spec.entity_width, self.spec.relation_width
        if PROJECTION.table not in self.tables or widths[0] == widths[1]:
            return self.tables
        entity_pad, relation_pad = ((0, dim - width) for width in widths)
        matrices = self.tables[PROJECTION.table].reshape(-1, *widths)
        matrices = np.pad(matrices, [(0, 0), entity_pad, relation_pad])
        return {
            "entity": np.pad(self.tables["entity"], [(0, 0), entity_pad]),
            "relation": np.pad(self.tables["relation"], [(0, 0), relation_pad]),
            PROJECTION.table: matrices.reshape(-1, dim * dim),
        }


def read_config(folder: Path) -> Json:
    with explain_read_errors(folder / CONFIG):
        config = json.loads((folder / CONFIG).read_bytes())
        if not isinstance(config, dict):
            raise ValueError("it is not a JSON object")
    return config


def write_config(folder: Path, config: Json) -> None:
    with atomic_file(folder / CONFIG) as draft:
        write_json(draft, config)


def write_table(file: Path, table: Floats) -> None:
    with atomic_file(file) as draft:
        save_array(draft, table)


def read_table(file: Path) -> Floats:
    with explain_read_errors(file):
        with file.open("rb") as content:
            np.lib.format.read_magic(content)  # or numpy would advise unpickling it
        return to_float_table(np.load(file, mmap_mode="r"))


def to_float_table(array: Floats) -> Floats:
    """Return an array as float32 rows. Raise ValueError unless it is a table of finite floats."""
    if array.ndim != 2 or not array.size or array.dtype.kind != "f":
        raise ValueError(f"it holds {array.dtype} of the shape {array.shape}, not rows of floats")
    table = np.ascontiguousarray(array, np.float32)
    if (row := first_non_finite_row(table)) is not None:
        raise ValueError(f"row {row} holds a value that is not finite, so its training diverged")
    return table


@contextmanager
def explain_read_errors(file: Path) -> Iterator[None]:
    """Turn whatever goes wrong in reading a file into an InputError that names the file."""
    try:
        yield
    except READ_ERRORS as error:
        cause = getattr(error, "strerror", None) or str(error).rstrip(".")
        if isinstance(error, KeyError):
            cause = f"it has no {error}"
        raise InputError(f"Cannot read {file}: {cause}. Check the path, or restore it.") from error
