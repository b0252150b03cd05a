"""The schema of an MLflow database. kgeflow migrates its embedded one, and only checks a user's.

This must come before MLflow opens the database, since MLflow migrates one that lacks a table, with
no copy and no transaction.
"""

import sqlite3
from contextlib import closing
from functools import cache
from importlib.resources import files
from pathlib import Path

import mlflow
import mlflow.db
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from mlflow.store.db.utils import create_sqlalchemy_engine_with_retry

from kgeflow.errors import InputError, WriteError
from kgeflow.io.atomic import atomic_file
from kgeflow.runtime.progress import log
from kgeflow.tasks.registry.addresses import sqlite_uri, without_credentials

BUSY_TIMEOUT_SECONDS = 60


def check_schema(uri: str) -> None:
    """Refuse a user's database whose schema is not the installed MLflow's. An empty one will do."""
    if _read_revision(uri) not in (None, _revisions()[0]):
        shown = without_credentials(uri)
        raise InputError(
            f"The database {shown} has an older schema than MLflow {mlflow.__version__} needs. "
            f"Back it up, and then run `mlflow db upgrade {shown}`."
        )


def migrate_embedded(database: Path) -> None:
    """Create the embedded database, or copy and migrate it if it is old. Hold MLflow's lock."""
    revision = _read_revision(sqlite_uri(database))
    if revision == _revisions()[0]:
        return
    copy = database.with_name(f"{database.stem}-{revision}.backup.db")
    try:
        with closing(sqlite3.connect(database, timeout=BUSY_TIMEOUT_SECONDS)) as live:
            # A `kgeflow serve` from before the upgrade must not write what would then be lost.
            live.executescript("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE; COMMIT")
            if revision:
                with atomic_file(copy) as draft, closing(sqlite3.connect(draft)) as target:
                    live.backup(target)
                log.warning(
                    "Migrating %s for MLflow %s. A copy from before is kept in %s.",
                    database,
                    mlflow.__version__,
                    copy,
                )
            _migrate(live, database.with_name(f".{database.name}.migrating"))
    except Exception as error:  # a migration can raise anything
        cause = str(error).partition("\n")[0].rstrip(".")
        other_remedy = ", or go back to the MLflow that wrote it" if revision else ""
        raise WriteError(
            f"Cannot prepare {database} for MLflow {mlflow.__version__}: {cause}. It is "
            f"unchanged. Check that the disk has room{other_remedy}."
        ) from error


def _migrate(live: sqlite3.Connection, scratch: Path) -> None:
    """Migrate a scratch copy, and write that back in one transaction, which a kill cannot halve."""
    try:
        with closing(sqlite3.connect(scratch)) as migrated:
            live.backup(migrated)
            mlflow.db.upgrade.main([sqlite_uri(scratch)], standalone_mode=False)
            migrated.backup(live)
    finally:
        scratch.unlink(missing_ok=True)


def _read_revision(uri: str) -> str | None:
    """The revision of a database's schema, or None if it is empty. A newer MLflow's is refused."""
    engine = create_sqlalchemy_engine_with_retry(uri)
    try:
        with engine.connect() as connection:
            revision = MigrationContext.configure(connection).get_current_revision()
    finally:
        engine.dispose()
    if revision and revision not in _revisions():
        raise InputError(
            f"The database {without_credentials(uri)} was written by a newer MLflow than the "
            f"installed {mlflow.__version__}, which does not know its schema {revision}. Run "
            "`pip install --upgrade mlflow`."
        )
    return revision


@cache
def _revisions() -> list[str]:
    """Every revision that the installed MLflow knows, the latest first."""
    scripts = ScriptDirectory(str(files("mlflow.store") / "db_migrations"))
    return [script.revision for script in scripts.walk_revisions()]
