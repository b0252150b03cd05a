"""MLflow's databases after MLflow is upgraded or downgraded. Its own migrations make them."""

import sqlite3
from contextlib import closing

import alembic.command
import pytest
import sqlalchemy
from mlflow.store.db.utils import _get_alembic_config
from mlflow.store.tracking.dbmodels.initial_models import Base

from kgeflow.errors import InputError, WriteError
from kgeflow.tasks.registry.client import mlflow_client

OLD_REVISION = "1b5f0d9ad7c1"  # before several of today's tables


def execute(database, script):
    with closing(sqlite3.connect(database, timeout=0)) as connection:
        connection.executescript(script)


def dump(database):
    with closing(sqlite3.connect(database)) as connection:
        return list(connection.iterdump())


@pytest.fixture(scope="module")
def old_content(tmp_path_factory):
    file = tmp_path_factory.mktemp("old") / "mlflow.db"
    uri = f"sqlite:///{file}"
    Base.metadata.create_all(sqlalchemy.create_engine(uri, poolclass=sqlalchemy.NullPool))
    alembic.command.upgrade(_get_alembic_config(uri), OLD_REVISION)
    execute(file, "INSERT INTO registered_models (name) VALUES ('kept')")
    return file.read_bytes()


@pytest.fixture
def old(home, old_content):
    (home / "mlflow.db").write_bytes(old_content)
    return home / "mlflow.db"


def test_the_embedded_store_is_copied_and_then_migrated_once(old, caplog):
    before = dump(old)
    for _ in range(2):
        with mlflow_client() as client:
            assert [model.name for model in client.search_registered_models()] == ["kept"]
    [copy] = set(old.parent.glob("*.db*")) - {old}
    assert dump(copy) == before != dump(old)
    assert caplog.text.count(f"is kept in {copy}") == 1


def test_a_migration_that_fails_halfway_changes_nothing_and_keeps_writers_out(old, monkeypatch):
    before = dump(old)
    upgrade = alembic.command.upgrade

    def take_one_step_and_write(config, _):
        upgrade(config, "+1")
        execute(old, "DELETE FROM registered_models")

    with monkeypatch.context() as patch:
        patch.setattr(alembic.command, "upgrade", take_one_step_and_write)
        with pytest.raises(WriteError, match=r"is locked\. It is unchanged"), mlflow_client():
            pass
    assert dump(old) == before
    with mlflow_client() as client:
        assert client.get_registered_model("kept")


def test_a_store_of_a_newer_mlflow_is_explained(home):
    execute(home / "mlflow.db", "UPDATE alembic_version SET version_num = 'from_the_future'")
    with pytest.raises(InputError, match=r"newer MLflow.*--upgrade mlflow"), mlflow_client():
        pass


@pytest.mark.parametrize("variable", ["MLFLOW_TRACKING_URI", "MLFLOW_REGISTRY_URI"])
def test_a_users_own_database_is_not_migrated(old_content, tmp_path, monkeypatch, variable):
    (own := tmp_path / "own.db").write_bytes(old_content)
    monkeypatch.setenv(variable, f"sqlite:///{own}")
    with pytest.raises(InputError, match=f"mlflow db upgrade sqlite:///{own}"), mlflow_client():
        pass
    assert own.read_bytes() == old_content
