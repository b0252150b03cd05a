"""Where the pipeline keeps its folders, and what models may be called."""

import re
from pathlib import Path

from kgeflow.data.sources.credentials import public
from kgeflow.errors import InputError
from kgeflow.storage import absolute, fingerprint_of
from kgeflow.tasks.leases import held
from kgeflow.tasks.placement import store_root

NAME = re.compile(r"\w([\w. -]{0,98}[\w.-])?")  # safe in a folder's name and in a models:/ URI
SUFFIXES = re.compile(
    r"(?i)(\.([ct]sv|txt|jsonl?|parquet|xlsx?|n[tq]|ttl|rdf|owl|db|sqlite|duckdb|zip|tar|t?gz|bz2|xz|zst))+$"
)
DATASETS, MODELS = "datasets", "models"
LENGTH = 16  # of a folder's name
FOLDER = re.compile(f"[0-9a-f]{{{LENGTH}}}")


def dataset_folder(fingerprint: str) -> Path:
    """A running flow that asks for a folder holds it from then on."""
    return held(Path(DATASETS, fingerprint[:LENGTH]))


def model_folder(name: str, fingerprint: str) -> Path:
    return held(Path(MODELS, name, fingerprint[:LENGTH]))


def copy_folder(name: str, run_id: str) -> Path:
    """For a version that is downloaded."""
    return model_folder(name, fingerprint_of(run_id))


def note_file(name: str, about: str) -> Path:
    return store_root() / MODELS / name / "notes" / f"{about[:LENGTH]}.json"


def all_datasets() -> list[Path]:
    return [path for path in store_root().glob(f"{DATASETS}/*/") if FOLDER.fullmatch(path.name)]


def all_models() -> dict[str, list[Path]]:
    """By name. A model may have only checkpoints so far."""
    return {
        folder.name: [folder / s for s in {p.stem for p in folder.iterdir()} if FOLDER.fullmatch(s)]
        for folder in store_root().glob(f"{MODELS}/*/")
        if NAME.fullmatch(folder.name)
    }


def model_name(source: str, given: str | None) -> str:
    """The name in the registry: as given, or else that of the source."""
    if given is None:
        path = absolute(public(source))
        stem = path.name if path.is_dir() else SUFFIXES.sub("", path.name)
        return "-".join(re.findall(r"\w[\w.-]*", stem))[:100] or "model"
    if not NAME.fullmatch(given):
        raise InputError(
            f"A model cannot be called {given!r}. Start with a letter or a digit, and use up to "
            "100 letters, digits, dots, dashes, underscores and spaces."
        )
    return given
