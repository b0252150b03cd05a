"""The ingest stage turns a source into a dataset, in five steps:

1. locate the source's files, and download and unpack them (`sources/`);
2. read them as batches of labelled triples (`reading.py`, `readers/`);
3. number the labels, in a temporary DuckDB database (`numbering.py`);
4. split the triples into train, valid and test, unless the source has done so (`splitting.py`);
5. write the dataset's Parquet files (`writing.py`), with what an entities file says (`entities.py`,
   `attributes.py`).
"""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from duckdb import DuckDBPyConnection

from kgeflow.data.dataset import DATASET, SPLITS, Dataset
from kgeflow.data.ingest.attributes import Attributes
from kgeflow.data.ingest.entities import locate_entities
from kgeflow.data.ingest.numbering import load_listed, load_rows, number_triples, open_database
from kgeflow.data.ingest.options import IngestOptions
from kgeflow.data.ingest.predecessor import Predecessor
from kgeflow.data.ingest.reading import SourceReader, Triple, read_in_order
from kgeflow.data.ingest.report import IngestReport, list_warnings
from kgeflow.data.ingest.sources.files import File, Layout
from kgeflow.data.ingest.sources.locating import Selection, Source, locate
from kgeflow.data.ingest.sources.unpacking import Unpacker
from kgeflow.data.ingest.spellings import count_variants, join_variants
from kgeflow.data.ingest.splitting import measure_leakage, split_triples
from kgeflow.data.ingest.writing import fetch_labels, write_labels, write_triples
from kgeflow.errors import InputError, InUseError
from kgeflow.io.atomic import atomic_dir, output_lock
from kgeflow.io.folders import Json, PathLike, absolute, file_digest, fingerprint_of
from kgeflow.runtime.progress import log

READERS_VERSION = 3  # raise it with any change that makes the same files give another dataset
WAL_SUFFIXES = ("-wal", ".wal")  # of the write-ahead logs of SQLite and DuckDB


def ingest(source: Source, out: PathLike, **options: Any) -> IngestReport:
    """Turn `source` into a dataset in the folder `out`.

    `source` is a file, a folder, an archive, a pattern, a URL, a benchmark's name, "demo", or "-"
    for standard input. Or it is a pandas, Polars or Arrow table, or a networkx or rdflib graph.

    The `options` are the flags of `kgeflow ingest`, as in columns="drug,effect,gene" or
    skip_bad_rows=True. `entities` may be a table too. If `out` was made from the same files in the
    same way, it is left as it is.
    """
    entities = options.pop("entities", None)
    checked = IngestOptions.parse(**options)
    previous = Predecessor.open(checked.previous) if checked.previous else None
    with TemporaryDirectory(prefix="kgeflow-source-") as downloads:
        layout = locate_with_entities(source, entities, Path(downloads), checked)
        report = Ingestion(layout, checked, previous).write_to(absolute(out))
    for warning in list_warnings(report):
        log.warning("%s", warning)
    return report


def locate_with_entities(
    source: Source,
    entities: Source | None,
    scratch: Path,
    options: IngestOptions,
    limit: int | None = None,
) -> Layout:
    """Return a source's files, with any entities file. A server is asked for `limit` rows."""
    layout = locate(source, scratch, Selection(options.query, options.table, limit))
    if entities is None:
        return layout
    return layout.with_entities(locate_entities(entities, scratch, options))


def list_triples(source: Source, keeps_negated: bool = True, **options: Any) -> list[Triple]:
    """Read a source as `ingest` does, but into a list of labelled triples, in its order."""
    checked = IngestOptions.parse(**options)
    with TemporaryDirectory() as downloads, TemporaryDirectory() as scratch:
        layout = locate_with_entities(source, None, Path(downloads), checked)
        return list(read_in_order(Unpacker(Path(scratch)).expand(layout), checked, keeps_negated))


@dataclass(frozen=True)
class Ingestion:
    """Holds all that decides a dataset: a source's local files, the options and any predecessor."""

    layout: Layout
    options: IngestOptions
    previous: Predecessor | None
    limit: int | None = None  # of each file's rows, for a preview

    def write_to(self, target: Path, timeout: float = 0) -> IngestReport:
        """Write the dataset unless `target` has it. Wait `timeout` seconds for another writer."""
        return ensure_dataset(target, self.fingerprint, self._build, timeout)

    def _build(self, folder: Path, scratch: Path) -> Json:
        """Read, number, split and write the triples, and return the dataset's manifest."""
        options = self.options
        reader = SourceReader(Unpacker(scratch).expand(self.layout), options, self.limit)
        times = reader.times
        keeps_splits = reader.has_splits and options.held_out is None and not times
        with open_database(scratch) as database:
            size = load_rows(
                database, reader.read(), keeps_splits, times.columns if times else (), scratch
            )
            time_reading = times.choose_reading() if times else None
            attributes = self._settle_labels(database, reader)
            number_triples(database, size, options.duplicates or "max", time_reading)
            reader.check_assumptions(database)
            if self.previous:
                self.previous.carry_over(database)

            note = ""
            if not keeps_splits:
                note = split_triples(database, options, time_reading, bool(self.previous))
            elif empty := " or ".join(split for split in SPLITS if not reader.row_counts[split]):
                note = f"The source has no {empty} triples. --held-out 0.05 splits it anew."

            manifest = write_triples(database, folder)
            if self.previous:
                manifest |= self.previous.write_history(database, folder)
            tables, facts = attributes.add_to(fetch_labels(database), folder)
            manifest |= facts
            with ThreadPoolExecutor(1) as pool:  # either job alone would leave a core idle
                labels = pool.submit(write_labels, tables, folder)
                manifest |= measure_leakage(database)
                manifest["label_variants"] = count_variants(database)
                manifest |= labels.result()
        duplicates = {name: reader.row_counts[name] - manifest["triples"][name] for name in SPLITS}
        if not keeps_splits:  # repeats were dropped before the split, and count as train's
            duplicates = {"train": sum(duplicates.values()), "valid": 0, "test": 0}
        manifest |= {"duplicates": duplicates, "split": note, "sources": self.sources}
        manifest["adds_duplicates"] = options.duplicates in ("sum", "count")
        return manifest | reader.summary()

    def _settle_labels(self, database: DuckDBPyConnection, reader: SourceReader) -> Attributes:
        """Add the entities that no triple has, and apply --join-labels."""
        previous = self.previous
        described = reader.read_entities(self.layout.entities)
        attributes = Attributes(
            described, previous.graph.entities if previous else None, not self.limit
        )
        load_listed(database, attributes.listed)
        if self.options.join_labels:
            attributes.respell(join_variants(database, previous.texts if previous else {}))
        return attributes

    @property
    def fingerprint(self) -> str:
        """A hash that changes when the dataset would, and is known before any triple is read."""
        # Defaults are left out, so that adding an option changes no existing fingerprint.
        options = self.options.model_dump(exclude_defaults=True, exclude={"previous", "entities"})
        previous = self.previous.digests if self.previous else None
        return fingerprint_of([DATASET.version, READERS_VERSION, self.sources, options, previous])

    @cached_property
    def sources(self) -> list[Json]:
        """Each file's name and checksum."""
        others = [*(file.header for file in self.layout.files), self.layout.entities]
        files = [*self.layout.files, *filter(None, others)]
        return [{"file": str(file.name), "sha256": _checksum(file)} for file in files]


def ensure_dataset(
    target: Path, fingerprint: str, build: Callable[[Path, Path], Json], timeout: float = 0
) -> IngestReport:
    """Build a dataset at `target`, atomically, unless one with this fingerprint is there.

    `build(folder, scratch)` fills the folder and returns the manifest. Another writer, which may be
    making the same dataset, is given `timeout` seconds to finish.
    """
    deadline = time.monotonic() + timeout
    while _stored_fingerprint(target) != fingerprint:
        try:
            with output_lock(DATASET, target), atomic_dir(DATASET, target) as folder:
                with TemporaryDirectory(dir=folder) as scratch:
                    manifest = build(folder, Path(scratch))
                DATASET.write_manifest(folder, manifest | {"fingerprint": fingerprint})
            return IngestReport.of(target)
        except InUseError:
            if time.monotonic() >= deadline:
                raise
            time.sleep(1)
    log.info("%s was made from these files already", target)
    return IngestReport.of(target)


def _stored_fingerprint(folder: Path) -> str | None:
    with suppress(InputError):
        return Dataset.open(folder).manifest.get("fingerprint")
    return None


def _checksum(file: File) -> str:
    """Hash a file, and a database's write-ahead log too, since it holds the latest rows."""
    logs = [file.path.with_name(file.path.name + suffix) for suffix in WAL_SUFFIXES]
    with file.explain_errors():
        paths = [file.path, *filter(Path.is_file, logs)]
        return "+".join(map(file_digest, paths))
