"""Which failures of a task are tried again, and for how long."""

from typing import Any

from prefect import State, task
from prefect.cache_policies import NO_CACHE

from kgeflow.data.ingest.sources.outages import SourceDownError
from kgeflow.errors import DivergedError, InputError, InUseError
from kgeflow.runtime.progress import log
from kgeflow.settings.overrides import Overrides, section
from kgeflow.settings.schema import PublishSettings

MAX_RETRY_DELAY_SECONDS = 60


def _is_worth_retrying(task: object, task_run: object, state: State[Any]) -> bool:
    return not isinstance(state.data, InputError | DivergedError | InUseError)


task_with_retries = task(
    cache_policy=NO_CACHE,
    retries=2,
    retry_delay_seconds=[2, 10],
    retry_condition_fn=_is_worth_retrying,
)


def retry_options(overrides: Overrides) -> dict[str, Any]:
    """The options with which a task retries for `publish.retry_seconds`. Its delays double."""
    seconds = section(overrides, "publish", PublishSettings).retry_seconds
    longest = max(MAX_RETRY_DELAY_SECONDS, seconds / 30)  # Prefect takes at most 50 delays
    delays: list[float] = []
    while (remaining := seconds - sum(delays)) > 1e-3:
        delays.append(min(remaining, 2 ** (1 + len(delays)), longest))
    return {"retries": len(delays), "retry_delay_seconds": delays or 0}


def _is_source_down(task: object, task_run: object, state: State[Any]) -> bool:
    """Only a download is tried again. Standard input or a pipe would be empty the second time."""
    if not isinstance(state.data, SourceDownError):
        return False
    log.warning("%s\nThe download will be repeated.", state.data)
    return True


task_that_downloads = task(
    cache_policy=NO_CACHE,
    retries=5,
    retry_delay_seconds=[2, 10, 30, 60, 200],
    retry_condition_fn=_is_source_down,
)
