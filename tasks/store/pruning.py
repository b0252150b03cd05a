"""`kgeflow prune`: deleting what nothing needs from the store. It never changes the registry."""

import shutil
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from mlflow import MlflowClient
from mlflow.exceptions import MlflowException

from kgeflow.data.dataset import DATASET
from kgeflow.errors import InputError, InUseError
from kgeflow.io.atomic import mark_for_removal, temp_dirs_in
from kgeflow.io.home import home
from kgeflow.io.locks import exclusive_lock
from kgeflow.models.folder import MODEL, StoredModel
from kgeflow.tasks.registry.client import is_not_found, mlflow_client
from kgeflow.tasks.registry.tracking import DATASET_TAG, FINGERPRINT_TAG, FOLDER_TAGS
from kgeflow.tasks.registry.versions import BEFORE_REFIT_TAG, UNREFINED_TAG, version_fingerprints
from kgeflow.tasks.store import leases, paths
from kgeflow.tasks.store.paths import store_root
from kgeflow.training.checkpoint import CheckpointManager, checkpoints_of

SECONDS_IN_A_DAY = 86_400
VERSION_TAGS = (FINGERPRINT_TAG, UNREFINED_TAG, BEFORE_REFIT_TAG)  # one for each of its folders


@dataclass(frozen=True)
class PruneReport:
    """What `prune` removed, or would remove."""

    removed: list[Path]  # The folders that were deleted, or that `--dry-run` would delete.
    freed_bytes: int  # The size of their files, in all.


@dataclass
class _Usage:
    """What must stay in the store, and what the registry has a copy of."""

    folders: set[Path] = field(default_factory=set)  # a model's stands for its checkpoints too
    dataset_digests: set[str | None] = field(default_factory=set)
    downloads: set[Path] = field(default_factory=set)  # copies, which can be fetched again
    registered: dict[Path, set[str]] = field(default_factory=dict)  # its versions' fingerprints


def prune(keep_days: float, models: bool, dry_run: bool) -> PruneReport:
    """Delete the datasets, checkpoints and downloads that no alias and no running flow needs.

    With `models`, also delete model folders that the registry has whole. A model that is not
    registered always stays, and its dataset and checkpoints stay for `keep_days`.
    """
    usage = _find_usage(keep_since=time.time() - keep_days * SECONDS_IN_A_DAY)
    candidates = [*_unused_datasets(usage), *_unused_models(usage, models), *_abandoned_transfers()]

    sizes = {}
    marked = []
    with leases.lock_leases():
        leased = leases.collect_leased_folders()  # again, for flows that have started meanwhile
        for owner, folder in candidates:
            with suppress(InUseError), exclusive_lock(owner):
                if owner not in leased and folder.exists():
                    sizes[folder] = _size_of(folder)
                    if not dry_run:
                        marked.append(mark_for_removal(folder))
    for folder in marked:  # this is slow, so flows do not wait for it
        shutil.rmtree(folder, ignore_errors=True)
    return PruneReport(sorted(sizes), sum(sizes.values()))


def _find_usage(keep_since: float) -> _Usage:
    usage = _Usage()
    with leases.lock_leases():  # first, so that a flow that ends meanwhile is seen in the registry
        usage.folders |= leases.collect_leased_folders()
    with mlflow_client() as client:
        for name in paths.list_models():
            _add_registered_versions(usage, client, name)
    for folders in paths.list_models().values():
        for model in folders:
            if model not in usage.registered and _has_changed_since(model, keep_since):
                _add_unpublished_model(usage, model)
    return usage


def _add_registered_versions(usage: _Usage, client: MlflowClient, name: str) -> None:
    """Record the folders of a name's versions, and keep those of the versions with an alias."""
    try:
        aliased = {str(number) for number in client.get_registered_model(name).aliases.values()}
    except MlflowException as error:
        if not is_not_found(error):
            raise
        if paths.has_had_a_champion(name):
            raise InputError(
                f"{store_root()} has had a champion of {name}, which this registry does not know. "
                "Set MLFLOW_TRACKING_URI to the one that its runs use. If the model was deleted, "
                f"delete {store_root() / paths.MODELS / name} too."
            ) from error
        return
    for version in client.search_model_versions(f"name = '{name}'"):
        if not version.run_id:
            continue
        tags = client.get_run(version.run_id).data.tags
        folders = [paths.download_folder(name, version.run_id)]
        usage.downloads.update(folders)
        folders += [paths.model_folder(name, tags[key]) for key in FOLDER_TAGS if key in tags]
        fingerprints = {version.tags.get(key, "") for key in VERSION_TAGS}
        for folder in folders:
            usage.registered.setdefault(folder, set()).update(fingerprints)
        if str(version.version) in aliased:
            usage.folders.update(folders)
            usage.dataset_digests.add(tags.get(DATASET_TAG))


def _add_unpublished_model(usage: _Usage, model: Path) -> None:
    """Keep a model, and the dataset and the warm-start source that its run would go on with."""
    usage.folders.add(model)
    records = [vars(checkpoint.record) for checkpoint in CheckpointManager(model).found]
    with suppress(InputError):  # it may have only checkpoints
        records.append(MODEL.read_manifest(model))
    for record in records:
        usage.dataset_digests.add(record.get("dataset_digest"))
        if lineage := record.get("lineage"):
            usage.folders.add(model.with_name(Path(lineage["parent"]).name))


# The next three yield pairs: the output whose lock and lease protect a folder, and that folder.


def _unused_datasets(usage: _Usage) -> Iterator[tuple[Path, Path]]:
    yield from temp_dirs_in(store_root() / paths.DATASETS)
    for dataset in set(paths.list_datasets()) - usage.folders:
        with suppress(InputError):  # what is not ours stays
            if DATASET.read_manifest(dataset).get("digest") not in usage.dataset_digests:
                yield dataset, dataset


def _unused_models(usage: _Usage, with_tables: bool) -> Iterator[tuple[Path, Path]]:
    for name, folders in paths.list_models().items():
        yield from temp_dirs_in(store_root() / paths.MODELS / name)
        for model in set(folders) - usage.folders:
            yield model, checkpoints_of(model)
            if model in usage.downloads or (with_tables and _is_whole_in_registry(model, usage)):
                yield model, model


def _abandoned_transfers() -> Iterator[tuple[Path, Path]]:
    """Models that a killed command was uploading or downloading. No lease covers those."""
    for folder in [*home().glob(".fetch-*/"), *home().glob(".publish-*/")]:
        with suppress(FileNotFoundError):
            if folder.stat().st_mtime < time.time() - SECONDS_IN_A_DAY:
                yield folder, folder


def _is_whole_in_registry(model: Path, usage: _Usage) -> bool:
    """Whether a version has these very tables, and the known triples too."""
    with suppress(InputError):
        with_known_triples = version_fingerprints(StoredModel.open(model))[True]
        return with_known_triples in usage.registered.get(model, ())
    return False


def _has_changed_since(model: Path, since: float) -> bool:
    folders = (model, checkpoints_of(model))
    return any(folder.exists() and folder.stat().st_mtime > since for folder in folders)


def _size_of(folder: Path) -> int:
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())
