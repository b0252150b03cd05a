"""The ingest stage: a source becomes a dataset."""

import hashlib
from contextlib import suppress
from dataclasses import dataclass, fields
from pathlib import Path

import numpy as np

from kgeflow.arrays import blocks
from kgeflow.data import columnar, delimited
from kgeflow.data.dataset import DATASET, SPLIT_FILES, SPLITS, WEIGHT, Dataset, read_triples
from kgeflow.data.numbering import Numbering, numbering_in
from kgeflow.data.sources import split_files
from kgeflow.drafts import drafting, owning
from kgeflow.errors import InputError
from kgeflow.models.labels import ENTITIES, RELATIONS, Labels
from kgeflow.progress import Progress, log
from kgeflow.storage import Json, PathLike, absolute, file_digest, fingerprint_of


@dataclass(frozen=True)
class IngestReport:
    path: Path
    digest: str  # of the labelled triples, whatever their order or compression in the source
    entities: int
    relations: int
    triples: dict[str, int]
    duplicates: dict[str, int]  # repeats within a split, which were dropped
    also_in_train: dict[str, int]  # held-out triples that train has too, which were kept
    weighted: bool = False  # whether train has edge weights


def ingest(source: PathLike, out: PathLike) -> IngestReport:
    """Turn `source` into a dataset in the folder `out`.

    `source` is a folder of train, valid and test files, tab-separated or Parquet, the name of such
    a folder under KGEFLOW_DATA, or "demo". If `out` was made from the same files, it is left as
    it is.
    """
    target = absolute(out)
    with split_files(source) as files:
        sources = {split: _describe(file) for split, file in files.items()}
        if _was_made_from(sources, target):
            log.info("%s was made from these files already", target)
        else:
            with owning(DATASET, target), drafting(DATASET, target) as draft:
                facts = _convert(files, draft)
                origin = {"fingerprint": _fingerprint(sources), "sources": sources}
                DATASET.write_manifest(draft, facts | origin)
    manifest: Json = DATASET.read_manifest(target) | {"path": target}
    reported = {field.name for field in fields(IngestReport)} & manifest.keys()
    report = IngestReport(**{name: manifest[name] for name in reported})
    for split, count in report.also_in_train.items():
        if count:
            log.warning("%s of the %s triples are in train too, and flatter it", count, split)
    return report


def source_fingerprint(source: PathLike) -> str:
    """A hash that changes when the source's content does."""
    with split_files(source) as files:
        return _fingerprint({split: _describe(file) for split, file in files.items()})


def _describe(file: Path) -> Json:
    try:
        return {"file": file.name, "sha256": file_digest(file)}
    except OSError as error:
        raise InputError(f"Cannot read {file}: {error.strerror}. Check its permissions.") from error


def _fingerprint(sources: Json) -> str:
    return fingerprint_of([DATASET.version, sources])


def _was_made_from(sources: Json, folder: Path) -> bool:
    with suppress(InputError):
        return bool(Dataset.open(folder).manifest.get("fingerprint") == _fingerprint(sources))
    return False


def _convert(files: dict[str, Path], folder: Path) -> Json:
    outputs = {split: folder / name for split, name in SPLIT_FILES.items()}
    with numbering_in(folder) as numbering:
        rows = _load(files, numbering)
        log.info("Numbering the labels of %s triples", f"{sum(rows.values()):,}")
        numbering.assign_ids()
        triples = {split: numbering.write_split(split, file) for split, file in outputs.items()}
        return {
            "entities": numbering.write_entities(folder),
            "relations": numbering.write_relations(folder),
            "triples": triples,
            "weighted": numbering.is_weighted,
            "duplicates": {split: rows[split] - triples[split] for split in SPLITS},
            "also_in_train": {split: numbering.also_in_train(split) for split in SPLITS[1:]},
            "digest": _content_digest(folder, outputs),
        }


def _load(files: dict[str, Path], numbering: Numbering) -> dict[str, int]:
    rows = dict.fromkeys(files, 0)
    orders: dict[str, Path] = {}
    with Progress("read", sum(file.stat().st_size for file in files.values()), "bytes") as progress:
        for split, file in files.items():
            reader = columnar if columnar.is_parquet(file) else delimited
            for batch in reader.read_labelled_triples(file, progress.advance):
                numbering.add(split, batch)
                rows[split] += len(batch)
                orders.setdefault(", ".join(n for n in batch.column_names if n != WEIGHT), file)
    if len(orders) > 1:  # as when one export was cut into three, and only train kept the header
        readings = " but ".join(f"{file} as {order}" for order, file in orders.items())
        raise InputError(f"The columns differ: read {readings}. Give each file the same header.")
    if not rows["train"]:
        raise InputError(f"{files['train']} holds no triples. There is nothing to train on.")
    return rows


def _content_digest(folder: Path, splits: dict[str, Path]) -> str:
    digest = hashlib.sha256()
    for name in (ENTITIES, RELATIONS):
        labels = Labels.read(folder / name, DATASET).texts
        digest.update(name.encode())
        for rows in blocks(len(labels), 2**16):
            digest.update(fingerprint_of(labels[rows].to_pylist()).encode())
    for split, file in splits.items():
        digest.update(split.encode())
        for triples, weights in read_triples(file):
            bits = [] if weights is None else [weights.view(np.int32)]
            digest.update(np.column_stack([triples, *bits]).astype("<i8").tobytes())
    return digest.hexdigest()
