"""Finding the train, valid and test files that a SOURCE stands for."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from kgeflow.data.dataset import DATASET, SPLITS
from kgeflow.data.demo import write_demo
from kgeflow.errors import InputError
from kgeflow.storage import PathLike, absolute

DEMO = "demo"
SPLIT_FILE = re.compile(rf"({'|'.join(SPLITS)})(\.(txt|tsv|csv|parquet))?(\.gz)?", re.IGNORECASE)
ADVICE = (
    "Give a folder with tab-separated train.txt, valid.txt and test.txt, or the same in Parquet."
)


@contextmanager
def split_files(source: PathLike) -> Iterator[dict[str, Path]]:
    """The file of each split. They may be temporary, so read them inside the block."""
    if _means_demo(source):
        with TemporaryDirectory(prefix="kgeflow-demo-") as scratch:
            write_demo(Path(scratch))
            yield _one_file_per_split(Path(scratch))
    else:
        yield _one_file_per_split(_folder_of(source))


def _means_demo(source: PathLike) -> bool:
    return source == DEMO and not (Path(DEMO).is_dir() and _matches(Path(DEMO))["train"])


def _folder_of(source: PathLike) -> Path:
    folder = absolute(source)
    if not folder.exists() and (library := os.environ.get("KGEFLOW_DATA")):
        named = absolute(Path(library) / source)
        folder = named if named.is_dir() else folder
    if not folder.is_dir():
        problem = "is a file" if folder.exists() else "does not exist"
        raise InputError(f"{folder} {problem}. {ADVICE}")
    if (folder / DATASET.manifest).exists():
        raise InputError(f"{folder} is a dataset already: `kgeflow train` takes it. {ADVICE}")
    return folder


def _one_file_per_split(folder: Path) -> dict[str, Path]:
    matches = _matches(folder)
    for split, files in matches.items():
        if not files:
            raise InputError(f"{folder} has no {split} file. {ADVICE}")
        if len(files) > 1:
            names = " and ".join(file.name for file in files)
            raise InputError(f"{folder} has several {split} files: {names}. Keep one of them.")
    return {split: files[0] for split, files in matches.items()}


def _matches(folder: Path) -> dict[str, list[Path]]:
    try:
        paths = sorted(folder.iterdir())
    except OSError as error:
        raise InputError(
            f"Cannot list {folder}: {error.strerror}. Check its permissions."
        ) from error
    matches: dict[str, list[Path]] = {split: [] for split in SPLITS}
    for path in paths:
        if path.is_file() and (match := SPLIT_FILE.fullmatch(path.name)):
            matches[match[1].lower()].append(path)
    return matches
