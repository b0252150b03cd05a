"""Folders that appear whole or not at all, each described by a JSON manifest."""

import hashlib
import json
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .errors import InputError, KgeflowError

PathLike = str | os.PathLike[str]
Json = dict[str, Any]


@dataclass(frozen=True)
class FolderFormat:
    """One kind of folder that a stage writes."""

    kind: str
    version: int
    made_by: str
    contents: frozenset[str]  # the files that the stage writes beside the manifest

    @property
    def manifest(self) -> str:
        return f"{self.kind}.json"

    @property
    def files(self) -> frozenset[str]:
        return self.contents | {self.manifest}

    def read_manifest(self, folder: Path) -> Json:
        path = folder / self.manifest
        if not path.is_file():
            problem = f"it has no {self.manifest}" if folder.exists() else "it does not exist"
            raise InputError(
                f"{folder} is not a kgeflow {self.kind}: {problem}. "
                f"Give a folder that `{self.made_by}` wrote."
            )
        with self.reading(path):
            manifest: Json = json.loads(path.read_bytes())
            if manifest["format_version"] > self.version:
                raise InputError(
                    f"{path} has format version {manifest['format_version']}, and this kgeflow "
                    f"reads up to version {self.version}. Upgrade kgeflow."
                )
        return manifest

    def write_manifest(self, folder: Path, manifest: Json) -> None:
        write_json(folder / self.manifest, {"format_version": self.version, **manifest})

    @contextmanager
    def reading(self, path: Path) -> Iterator[None]:
        """Report whatever goes wrong while `path` is parsed as damage to that file."""
        try:
            yield
        except (OSError, EOFError, ValueError, KeyError, TypeError) as error:
            cause = f"it has no {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
            raise InputError(
                f"{path} is missing or damaged: {cause}. "
                f"Restore it, or make the {self.kind} again with `{self.made_by}`."
            ) from error

    @contextmanager
    def writing(self, target: Path) -> Iterator[Path]:
        """Yield an empty folder, which takes the place of `target` if the block ends well."""
        self._check_replaceable(target)
        draft = _beside(target, "draft")
        try:
            draft.mkdir(parents=True)
        except OSError as error:
            raise InputError(
                f"Cannot create {target}: {error.strerror}. Choose another output folder."
            ) from error
        try:
            yield draft
            self._replace(target, draft)
        except OSError as error:
            raise KgeflowError(
                f"Cannot write {target}: {error}. Nothing there was changed."
            ) from error
        finally:
            shutil.rmtree(draft, ignore_errors=True)

    def _check_replaceable(self, target: Path) -> None:
        if not target.exists():
            return
        if not target.is_dir():
            raise InputError(f"{target} is a file. Choose a folder for the {self.kind}.")
        if target.is_mount() or target == Path.cwd():
            raise InputError(
                f"{target} is a mount point or the working directory, which cannot be replaced "
                f"as a whole. Choose a folder inside it for the {self.kind}."
            )
        if any(target.iterdir()) and not self._is_ours(target):
            raise InputError(
                f"{target} is not empty and is not a kgeflow {self.kind}, so it will not be "
                "replaced. Choose a new or empty output folder."
            )

    def _is_ours(self, folder: Path) -> bool:
        """Other programs write a model.json or a dataset.json too."""
        with suppress(InputError):
            return bool(self.read_manifest(folder))
        return False

    def _replace(self, target: Path, draft: Path) -> None:
        for path in [*draft.rglob("*"), draft]:
            _sync(path)
        # A folder cannot be renamed over a full one, so the old one steps aside first.
        previous = _beside(target, "previous")
        try:
            if target.exists():
                target.rename(previous)
            draft.rename(target)
        finally:
            if previous.exists() and not target.exists():
                previous.rename(target)
        _sync(target.parent)
        if previous.exists():
            self._keep_users_files(previous, target)
            shutil.rmtree(previous, ignore_errors=True)

    def _keep_users_files(self, previous: Path, target: Path, inside: Path = Path()) -> None:
        for name in [inside / entry.name for entry in (previous / inside).iterdir()]:
            if (target / name).is_dir() and (previous / name).is_dir():
                self._keep_users_files(previous, target, name)
            elif name.as_posix() not in self.files:
                (previous / name).rename(target / name)


def absolute(path: PathLike) -> Path:
    return Path(os.path.expanduser(path)).resolve()  # noqa: PTH111 - Path's raises on ~nobody


def write_json(path: Path, value: object) -> None:
    path.write_text(json.dumps(value, indent=2) + "\n")


def fingerprint_of(value: object) -> str:
    """The SHA-256 of a JSON value."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _beside(target: Path, purpose: str) -> Path:
    return target.with_name(f".{target.name}.{purpose}-{secrets.token_hex(4)}")


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
