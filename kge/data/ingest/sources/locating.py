"""The first step of ingestion: finding, or fetching, the files that a source stands for."""

import glob
import os
import re
import shutil
import sys
from collections.abc import Iterable
from pathlib import Path, PurePosixPath
from typing import IO, Any, NamedTuple, TypeAlias
from urllib.parse import unquote

from kgeflow.data.dataset import DATASET
from kgeflow.data.ingest.sources import postgres
from kgeflow.data.ingest.sources.benchmarks import BENCHMARKS, fetch_benchmark
from kgeflow.data.ingest.sources.credentials import Url
from kgeflow.data.ingest.sources.demo import write_demo
from kgeflow.data.ingest.sources.files import File, Layout, infer_layout, may_be_data, split_of
from kgeflow.data.ingest.sources.objects import write_object
from kgeflow.data.ingest.sources.remote import copy_from_store, download, glob_root
from kgeflow.errors import InputError, did_you_mean
from kgeflow.io.folders import PathLike, absolute
from kgeflow.models.labels import ENTITIES

DEMO = "demo"
STANDARD_INPUT = "-"
CREDENTIALS_IN_A_MISTYPED_URL = re.compile(r"[^/:]*:[^/]*@|\?\w+=.*")

Source: TypeAlias = PathLike | Any  # or a table or a graph in memory


class Selection(NamedTuple):
    """What to fetch from a database server."""

    query: str | None = None
    table: str | None = None
    limit: int | None = None  # of the rows


def locate(source: Source, scratch: Path, selection: Selection | None = None) -> Layout:
    """Return a source's files, and copy those that are not local yet to `scratch`.

    A local path wins over a benchmark's name, and both win over a glob pattern.
    """
    if not isinstance(source, str | os.PathLike):
        return _from_object(source, scratch)
    if source == STANDARD_INPUT:
        return _from_stream(sys.stdin.buffer, "standard input", scratch)
    if source == DEMO and not _holds_a_graph(Path(DEMO)):
        write_demo(scratch)
        return _from_folder(scratch, DEMO)
    text = os.fspath(source)
    if url := Url.parse(text):
        return _from_url(url.with_credentials(), scratch, selection or Selection())
    if path := _find_local(text):
        return _from_path(path, text, scratch)
    if benchmark := BENCHMARKS.get(text.lower()):
        return Layout.single(fetch_benchmark(benchmark))
    return _from_pattern(text)


def check_exists(source: str) -> None:
    """Raise an InputError if a source is missing, as far as that shows without fetching it."""
    is_named = source in (DEMO, STANDARD_INPUT) or source.lower() in BENCHMARKS
    if not (is_named or Url.parse(source) or _find_local(source)):
        _from_pattern(source)


def _find_local(text: str) -> Path | None:
    """Look for a path, and then for a graph of that name under KGEFLOW_DATA."""
    if not text:
        return None
    paths = [_expand(text)]
    if data_folder := os.environ.get("KGEFLOW_DATA"):
        paths += [absolute(Path(data_folder, name)) for name in (text, text.lower())]
    return next(filter(os.path.exists, paths), None)  # Path.exists raises on too long a name


def _expand(text: str) -> Path:
    """Make a path absolute without resolving links, so that it keeps the user's names."""
    return Path(os.path.expanduser(text)).absolute()  # noqa: PTH111 - Path's raises on ~nobody


def _holds_a_graph(path: Path) -> bool:
    return path.is_file() or any(split_of(file.name.partition(".")[0]) for file in path.glob("*.*"))


def _from_path(path: Path, source: str, scratch: Path) -> Layout:
    """Take a folder, a file or a named pipe."""
    if path.is_dir():
        return _from_folder(path, str(path))
    file = File(path, PurePosixPath(path.name), str(path))
    if path.is_file():
        return Layout.single(file)
    with file.explain_errors(), path.open("rb") as pipe:
        return _from_stream(pipe, source, scratch)


def _from_folder(folder: Path, origin: str) -> Layout:
    if (folder / DATASET.manifest).exists() and (folder / ENTITIES).exists():
        raise InputError(f"{origin} is a dataset already: `kgeflow train` takes it.")

    def on_error(error: OSError) -> None:
        if error.filename == str(folder):  # a subfolder that cannot be listed is passed over
            raise InputError(f"Cannot list {origin}: {error.strerror}. Check its permissions.")

    paths: list[Path] = []
    for parent, subfolders, names in os.walk(folder, onerror=on_error):
        if parent != str(folder) and ENTITIES in names:  # a dataset or a model of kgeflow's own
            subfolders.clear()
            continue
        subfolders[:] = [name for name in subfolders if may_be_data(PurePosixPath(name))]
        paths += [Path(parent, name) for name in names]
    files = _files_under(folder, paths, origin)
    return infer_layout([file for file in files if may_be_data(file.name)], origin)


def _from_pattern(pattern: str) -> Layout:
    full_pattern = str(_expand(pattern))
    if CREDENTIALS_IN_A_MISTYPED_URL.search(pattern):
        pattern = CREDENTIALS_IN_A_MISTYPED_URL.sub("…", pattern)
        full_pattern = CREDENTIALS_IN_A_MISTYPED_URL.sub("…", full_pattern)
    if not glob.has_magic(pattern):
        suggestion = did_you_mean(pattern.lower(), [DEMO, *BENCHMARKS], 0.7)
        raise InputError(
            f"{full_pattern} does not exist.{suggestion} Give a file, a folder, an archive, a URL, "
            "a benchmark's name or 'demo'."
        )
    root = Path(glob_root(full_pattern))
    matches = glob.glob(full_pattern, recursive=True)  # noqa: PTH207 - Path's must be relative
    files = _files_under(root, map(Path, matches), str(root))
    if not files:
        raise InputError(f"No file matches {full_pattern}. Check the pattern.")
    return infer_layout(files, pattern, from_pattern=True)


def _files_under(root: Path, paths: Iterable[Path], origin: str) -> list[File]:
    names = {path: PurePosixPath(path.relative_to(root)) for path in paths if path.is_file()}
    return [File(path, name, f"{origin}/{name}") for path, name in names.items()]


def _from_url(url: Url, scratch: Path, selection: Selection) -> Layout:
    if url.scheme.lower() in postgres.SCHEMES:
        query, table, limit = selection
        return Layout.single(postgres.copy_result(url, query, table, scratch / "query", limit))
    if url.scheme == "file://":
        return locate(unquote(url.path), scratch)
    if url.is_http:
        return Layout.single(download(url, scratch / "download"))
    files = copy_from_store(url, scratch)
    return infer_layout(files, url.public, from_pattern=glob.has_magic(url.path))


def _from_stream(stream: IO[bytes], origin: str, scratch: Path) -> Layout:
    path = scratch / "stream"
    with path.open("wb") as copy:
        shutil.copyfileobj(stream, copy)
    return Layout.single(File(path, PurePosixPath(path.name), origin))


def _from_object(table: Any, scratch: Path) -> Layout:
    path = scratch / "table"
    write_object(table, path)
    return Layout.single(File(path, PurePosixPath(path.name), "the table"))
