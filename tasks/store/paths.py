"""Where the store is, and how it is laid out. Its notes let a run go on while MLflow is down.

    datasets/FINGERPRINT/
    models/NAME/FINGERPRINT/             a model, with its checkpoints beside it
    models/NAME/notes/champion.json      the folder of the last champion that was seen
    models/NAME/notes/REQUEST.json       the training that was started for a request
    models/NAME/notes/stage-seconds.json how long the stages took in the last run that trained
    searches/NAME/FINGERPRINT/           a search's trials, its winner and its report
    running/                             the leases

Asking for a path neither creates the folder nor protects it from pruning: a `Lease` does that.
"""

import json
import os
import re
import socket
import uuid
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from kgeflow.errors import InputError
from kgeflow.io.atomic import atomic_file
from kgeflow.io.folders import absolute, fingerprint_of
from kgeflow.io.home import home
from kgeflow.tasks.registry.addresses import is_mlflow_embedded
from kgeflow.tasks.registry.names import VALID_NAME

STORE_VARIABLE = "KGEFLOW_STORE"
CONTEXT_VARIABLE = "KGEFLOW_PLACEMENT"  # stored deployments have this name
ID_FILE = "store-id"
DATASETS = "datasets"
MODELS = "models"
CHAMPION_NOTE = "champion"
DIGITS = 16  # how much of a fingerprint goes into a folder's name
FOLDER_NAME = re.compile(f"[0-9a-f]{{{DIGITS}}}")


def dataset_folder(fingerprint: str) -> Path:
    return store_root() / DATASETS / fingerprint[:DIGITS]


def model_folder(name: str, fingerprint: str) -> Path:
    return store_root() / MODELS / name / fingerprint[:DIGITS]


def search_folder(name: str, fingerprint: str) -> Path:
    return store_root() / "searches" / name / fingerprint[:DIGITS]


def download_folder(name: str, run_id: str) -> Path:
    """Where the model of an MLflow run goes when it is downloaded."""
    return model_folder(name, fingerprint_of(run_id))


def list_datasets() -> list[Path]:
    folders = store_root().glob(f"{DATASETS}/*/")
    return [folder for folder in folders if FOLDER_NAME.fullmatch(folder.name)]


def list_models() -> dict[str, list[Path]]:
    """The model folders of each name, with those that have only checkpoints so far."""
    models = {}
    for parent in store_root().glob(f"{MODELS}/*/"):
        if VALID_NAME.fullmatch(parent.name):
            stems = {path.stem for path in parent.iterdir()}
            models[parent.name] = [parent / stem for stem in stems if FOLDER_NAME.fullmatch(stem)]
    return models


def write_note(name: str, key: str, value: object) -> None:
    file = _note_file(name, key)
    file.parent.mkdir(parents=True, exist_ok=True)
    with atomic_file(file) as temp_file:
        temp_file.write_text(json.dumps(value))


def read_note(name: str, key: str) -> Any:
    """The note's JSON value, or None if it is missing or damaged."""
    with suppress(OSError, ValueError):
        return json.loads(_note_file(name, key).read_bytes())
    return None


def remember_champion(name: str, model: Path) -> None:
    write_note(name, CHAMPION_NOTE, model.name)


def has_had_a_champion(name: str) -> bool:
    return _note_file(name, CHAMPION_NOTE).exists()


def last_champion(name: str) -> Path | None:
    """The folder of the last champion that this store saw. It may have been pruned since."""
    folder_name = read_note(name, CHAMPION_NOTE)
    return model_folder(name, folder_name) if folder_name else None


def _note_file(name: str, key: str) -> Path:
    return store_root() / MODELS / name / "notes" / f"{key[:DIGITS]}.json"


def store_root() -> Path:
    """The store's folder on this machine."""
    if folder := os.environ.get(STORE_VARIABLE):
        return absolute(folder)
    context = DeploymentContext.from_environment()
    return absolute(context.store) if context else home()


def create_shared_store(folder: Path) -> str:
    """Give the folder an id, unless it has one, and return that id.

    By the id, a worker tells the store from an empty mount point of the same name.
    """
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with suppress(FileExistsError), (folder / ID_FILE).open("x") as file:
            file.write(uuid.uuid4().hex)
        return (folder / ID_FILE).read_text()
    except OSError as error:
        raise InputError(
            f"Cannot keep the shared store in {folder}: {error.strerror}. Choose another --store."
        ) from error


@dataclass(frozen=True)
class DeploymentContext:
    """What a deployment to a work pool tells its flow runs, through the environment."""

    store: str  # where it was at deployment; a worker's KGEFLOW_STORE overrides it
    store_id: str
    training_deployment: str | None = None  # if training runs in another work pool

    @classmethod
    def from_environment(cls) -> Self | None:
        """The context of this process's flow run, or None if no work pool started it."""
        if not os.environ.get(CONTEXT_VARIABLE):
            return None
        stored = json.loads(os.environ[CONTEXT_VARIABLE])
        return cls(stored["store"], stored["store_id"], stored.get("trainer"))

    def to_environment(self) -> dict[str, str]:
        stored = {
            "store": self.store,
            "store_id": self.store_id,
            "trainer": self.training_deployment,
        }
        return {CONTEXT_VARIABLE: json.dumps(stored)}

    def check_worker(self) -> None:
        """Refuse a worker whose results the next stage, on another machine, would not find."""
        worker = f"This worker, on {socket.gethostname()},"
        root = store_root()
        found_id = None
        with suppress(OSError):
            found_id = (root / ID_FILE).read_text()
        if found_id != self.store_id:
            raise InputError(
                f"{worker} cannot see the shared store: {root / ID_FILE} is missing, or is another "
                f"store's. Mount {self.store} there, or set {STORE_VARIABLE} to where it is "
                "mounted."
            )
        if not os.access(root, os.W_OK):
            raise InputError(f"{worker} cannot write to the shared store {root}. Give it access.")
        if is_mlflow_embedded():
            raise InputError(
                f"{worker} would register models in a store of its own. Start it with "
                "MLFLOW_TRACKING_URI set to the server that all the workers use."
            )
