"""Atomic writes: a folder or a file appears whole or not at all.

It is written under a hidden temporary name beside its target, synced, and then renamed.
"""

import glob
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from fnmatch import fnmatchcase
from pathlib import Path

from kgeflow.errors import InputError, WriteError
from kgeflow.io.folders import FolderFormat
from kgeflow.io.locks import exclusive_lock

# A hidden name is .TARGET.KIND-0123abcd. These are the two kinds.
TEMP = "draft"  # being written or being removed, so safe to delete
BACKUP = "previous"  # the old target, while a new one takes its place


@contextmanager
def output_lock(folder_format: FolderFormat, target: Path) -> Iterator[None]:
    """Lock `target` for writing, and clean up after a writer that was killed.

    It refuses a target that is neither absent, nor empty, nor a folder of this format.
    """
    _check_replaceable(folder_format, target)
    with exclusive_lock(target):
        pattern = glob.escape(target.name)
        remove_temp_dirs(target.parent, pattern)
        for backup in _find_hidden(target.parent, pattern, BACKUP):
            _restore_or_discard(folder_format, backup, target)
        yield


@contextmanager
def atomic_dir(folder_format: FolderFormat, target: Path) -> Iterator[Path]:
    """Yield an empty folder, which replaces `target` if the block succeeds.

    Files that the user has added to the old `target` move to the new one.
    """
    temp = _hidden_name(target, TEMP)
    try:
        temp.mkdir(parents=True)
        yield temp
        _replace(folder_format, target, temp)
    except OSError as error:
        raise WriteError(
            f"Cannot write {target}: {error}. What was stored before is unchanged. "
            "Check that the disk has room, and that the folder can be written."
        ) from error
    finally:
        shutil.rmtree(temp, ignore_errors=True)


@contextmanager
def atomic_file(target: Path) -> Iterator[Path]:
    """Yield the path of a file to write, which replaces `target` if the block succeeds."""
    temp = _hidden_name(target, TEMP)
    try:
        yield temp
        _sync(temp)
        temp.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(target)) from error
    finally:
        temp.unlink(missing_ok=True)


@contextmanager
def scratch_dir(target: Path) -> Iterator[Path]:
    """Yield an empty folder beside `target`. After a kill, `remove_temp_dirs` finds it."""
    temp = _hidden_name(target, TEMP)
    temp.mkdir(parents=True)
    try:
        yield temp
    finally:
        shutil.rmtree(temp, ignore_errors=True)


def link_files(source: Path, target: Path, names: Iterable[str]) -> None:
    """Put those of the named files that `source` has into `target`, as hard links if possible.

    That is safe, since stored files are only ever replaced, and never changed.
    """
    target.mkdir(exist_ok=True)
    for file in filter(Path.exists, (source / name for name in names)):
        try:
            os.link(file, target / file.name)
        except OSError:  # another file system, or one without hard links
            shutil.copyfile(file, target / file.name)


def remove_dir(folder: Path) -> None:
    """Remove a folder so that no reader finds half of it."""
    shutil.rmtree(mark_for_removal(folder), ignore_errors=True)


def mark_for_removal(folder: Path) -> Path:
    """Give a folder a temporary name, and return it. `remove_temp_dirs` deletes such folders."""
    return folder.rename(_hidden_name(folder, TEMP))


def temp_dirs_in(parent: Path) -> list[tuple[Path, Path]]:
    """List the temporary folders in `parent`, as pairs of a target and its temporary folder."""
    temps = _find_hidden(parent, "*", TEMP)
    return [(parent / temp.name[1:].partition(".")[0], temp) for temp in temps]


def remove_temp_dirs(parent: Path, targets: str = "*") -> None:
    """Remove the temporary folders that killed writers left. `targets` is a glob pattern."""
    for temp in _find_hidden(parent, targets, TEMP):
        shutil.rmtree(temp, ignore_errors=True)


def _check_replaceable(folder_format: FolderFormat, target: Path) -> None:
    kind = folder_format.kind
    if not target.exists():
        return
    if not target.is_dir():
        raise InputError(f"{target} is a file. Choose a folder for the {kind}.")
    if target.is_mount() or target == Path.cwd():
        raise InputError(
            f"{target} is a mount point or the working directory, which cannot be replaced "
            f"as a whole. Choose a folder inside it for the {kind}."
        )
    if any(target.iterdir()) and not _has_manifest(folder_format, target):
        raise InputError(
            f"{target} is not empty and is not a kgeflow {kind}, so it will not be "
            "replaced. Choose a new or empty output folder."
        )


def _has_manifest(folder_format: FolderFormat, folder: Path) -> bool:
    # It is read, because other programs write a model.json or a dataset.json too.
    with suppress(InputError):
        return bool(folder_format.read_manifest(folder))
    return False


def _replace(folder_format: FolderFormat, target: Path, temp: Path) -> None:
    for path in [*temp.rglob("*"), temp]:
        _sync(path)
    # A folder cannot be renamed over a full one, so the old one is renamed first.
    backup = _hidden_name(target, BACKUP)
    try:
        if target.exists():
            target.rename(backup)
        temp.rename(target)
        _sync(target.parent)
    finally:
        if backup.exists():
            _restore_or_discard(folder_format, backup, target)


def _restore_or_discard(folder_format: FolderFormat, backup: Path, target: Path) -> None:
    """Put the backup back, unless a new target has taken its place."""
    if target.exists():
        _move_users_files(folder_format, backup, target)
        shutil.rmtree(backup, ignore_errors=True)
    else:
        backup.rename(target)


def _move_users_files(
    folder_format: FolderFormat, old: Path, new: Path, subfolder: Path = Path()
) -> None:
    """Move whatever is not one of the format's own files from `old` to `new`."""
    for name in [subfolder / entry.name for entry in (old / subfolder).iterdir()]:
        if (new / name).is_dir() and (old / name).is_dir():
            _move_users_files(folder_format, old, new, name)
        elif not any(fnmatchcase(name.as_posix(), pattern) for pattern in folder_format.files):
            (old / name).rename(new / name)


def _hidden_name(target: Path, kind: str) -> Path:
    return target.with_name(f".{target.name}.{kind}-{secrets.token_hex(4)}")


def _find_hidden(parent: Path, targets: str, kind: str) -> list[Path]:
    return list(parent.glob(f".{targets}.{kind}-{'[0-9a-f]' * 8}"))


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
