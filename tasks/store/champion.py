"""The champion that a flow run sets out to replace, with its folder in the store."""

from dataclasses import dataclass
from pathlib import Path

from kgeflow.errors import InputError
from kgeflow.runtime.progress import log
from kgeflow.tasks.registry import versions
from kgeflow.tasks.registry.client import mlflow_client, suppress_outage
from kgeflow.tasks.store import paths
from kgeflow.tasks.store.leases import Lease


@dataclass(frozen=True)
class Champion:
    """The version that had the alias when a run began."""

    folder: Path
    number: int | None  # unknown while MLflow is down
    settings: str | None  # the fingerprint of its given settings, if that is known


def find_champion(name: str, lease: Lease) -> Champion | None:
    """Return the champion, unless there is none or it cannot be opened.

    While MLflow is down, the last champion that the store has seen stands in.
    """
    last = paths.last_champion(name)
    if last and not lease.hold(last).exists():
        last = None
    fallback = f"from the last champion seen, {last}" if last else "with no champion"
    with suppress_outage(f"Going on {fallback}."), mlflow_client() as client:
        version = versions.get_champion(client, name)
        if version is None:
            return None
        try:
            folder = versions.ensure_local_model(client, version, lease)
        except InputError as error:
            log.warning("Going on without the champion, which cannot be opened. %s", error)
            return None
        log.info("The champion is %s", versions.uri_of(version))
        paths.remember_champion(name, folder)
        return Champion(folder, int(version.version), version.tags.get(versions.SETTINGS_TAG))
    return Champion(last, None, None) if last else None
