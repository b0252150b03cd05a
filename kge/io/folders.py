"""Folders that a JSON manifest describes, such as datasets and models, and hashes of content.

This file ships inside every registered model, so it imports no library, and kgeflow relatively.
"""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..errors import InputError, excerpt

PathLike = str | os.PathLike[str]
Json = dict[str, Any]


@dataclass(frozen=True)
class FolderFormat:
    """Describes one kind of folder that a stage writes, and reads and writes its manifest."""

    kind: str  # such as "dataset", whose manifest is dataset.json
    version: int  # the one that is written, and the highest that is read
    made_by: str  # the command that writes it, for messages
    contents: frozenset[str]  # the files that the stage writes beside the manifest, or patterns
    can_be_made_again: bool = True  # whether to advise that, when the folder is damaged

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
            message = f"{path} is missing or damaged: {cause}."
            if self.can_be_made_again:
                message += f" Restore it, or make the {self.kind} again with `{self.made_by}`."
            raise InputError(message) from error


def absolute(path: PathLike, start: PathLike = ".") -> Path:
    """Expand ~ and resolve links. A relative path is taken from the folder `start`."""
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"A path cannot be {excerpt(path)}. Give it as text, or as a Path.")
    return Path(start, os.path.expanduser(path)).resolve()  # noqa: PTH111 - Path's may raise


def write_json(path: Path, value: object) -> None:
    path.write_text(json.dumps(value, indent=2) + "\n")


def fingerprint_of(value: object) -> str:
    """Return the SHA-256 of a JSON value, whatever the order of its keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def file_digest(path: Path) -> str:
    """Return the SHA-256 of a file's content."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
