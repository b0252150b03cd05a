"""The public graphs that can be asked for by name: downloaded once, verified, and cached."""

import os
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import NamedTuple

from kgeflow.data.ingest.sources.credentials import Url
from kgeflow.data.ingest.sources.files import File, Layout
from kgeflow.data.ingest.sources.remote import download
from kgeflow.data.ingest.sources.unpacking import Unpacker
from kgeflow.errors import InputError, KgeflowError
from kgeflow.io.folders import file_digest
from kgeflow.io.home import home, home_path

CACHE = "downloads"  # under KGEFLOW_HOME
MIRROR_VARIABLE = "KGEFLOW_MIRROR"
CONVE = (
    "https://raw.githubusercontent.com/TimDettmers/ConvE/f3c0eb286025410fa5b4c04696c918264163d0ca"
)
DGL = "https://data.dgl.ai/dataset"


class Benchmark(NamedTuple):
    """Says where a public graph's archive is, and how to verify it."""

    site: str
    file: str
    sha256: str | None = None
    lines: tuple[int, ...] = ()  # in each split, where the publisher gives no checksum


BENCHMARKS = {
    "fb15k": Benchmark(DGL, "FB15k.zip", lines=(483_142, 50_000, 59_071)),
    "fb15k-237": Benchmark(
        CONVE,
        "FB15k-237.tar.gz",
        "311df7930f842a02979eaa7a802484a6afe62303c07f915f1e6edbc30cbe05e8",
    ),
    "nations": Benchmark(
        CONVE, "nations.tar.gz", "feb3e3e027103089934ea7dfb67d2048d8a43e65d6757a86f2e037acb66f640b"
    ),
    "umls": Benchmark(
        CONVE, "umls.tar.gz", "26223aa91f0ec8db2324e0f489b9a4425e04d1d0df72ce5cfd62af4b91aee6fd"
    ),
    "wn18": Benchmark(DGL, "wn18.zip", lines=(141_442, 5000, 5000)),
    "wn18rr": Benchmark(
        CONVE, "WN18RR.tar.gz", "1eb9152f804c140d163462c0d49f65e5a0b30ab5fbb375c5e3353c11a6249060"
    ),
}


def fetch_benchmark(benchmark: Benchmark) -> File:
    """Return a benchmark's archive from the cache, or download it if it is missing or damaged."""
    path = home_path() / CACHE / benchmark.file
    cached = File(path, PurePosixPath(benchmark.file), benchmark.file)
    if cached.path.exists() and not _find_mismatch(cached, benchmark):
        return cached
    site = os.getenv(MIRROR_VARIABLE, "").rstrip("/") or benchmark.site
    url = Url.parse(f"{site}/{benchmark.file}")
    if not (url and url.is_http):
        raise InputError(
            f"{MIRROR_VARIABLE} is no web address. Start it with https://, or unset it."
        )
    cache = home() / CACHE
    cache.mkdir(exist_ok=True)
    with TemporaryDirectory(dir=cache, prefix=".") as scratch:
        downloaded = download(url, Path(scratch, benchmark.file))
        if mismatch := _find_mismatch(downloaded, benchmark):
            raise KgeflowError(
                f"{url.public} is not the published file: {mismatch}. It was not kept. Try again, "
                "or put the graph in a folder of its name under KGEFLOW_DATA."
            )
        downloaded.path.replace(cached.path)
    return cached


def _find_mismatch(archive: File, benchmark: Benchmark) -> str | None:
    """Say how an archive differs from the published one, if it does."""
    if benchmark.sha256:
        checksum = file_digest(archive.path)
        return None if checksum == benchmark.sha256 else f"its SHA-256 checksum is {checksum}"
    with TemporaryDirectory(dir=archive.path.parent, prefix=".") as scratch:
        try:
            layout = Unpacker(Path(scratch)).expand(Layout.single(archive))
        except InputError as error:
            return str(error).partition(". ")[0]
        counts = [len(file.path.read_bytes().strip().splitlines()) for file in layout.triple_files]
    return None if tuple(counts) == benchmark.lines else f"its splits have {counts} lines"
