"""`kgeflow.run`: running the flow once, in this process, on whichever Prefect server applies."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from kgeflow.data.ingest.options import IngestOptions
from kgeflow.data.ingest.sources.locating import Source, check_exists
from kgeflow.data.ingest.sources.objects import write_object
from kgeflow.errors import InputError
from kgeflow.flows.serve.embedding import prefect_for_one_run
from kgeflow.settings.derived import check_consistent
from kgeflow.settings.overrides import GivenSettings, merge_overrides
from kgeflow.settings.recipes import recipe_settings
from kgeflow.settings.synonyms import settings_called
from kgeflow.tasks.registry.names import model_name

if TYPE_CHECKING:
    from kgeflow.flows.result import RunResult


def run(
    source: Source,
    name: str | None = None,
    settings: GivenSettings = None,
    *,
    recipe: str | None = None,
    shards: int | None = None,
    **options: Any,
) -> RunResult:
    """Do what `kgeflow run` does: read triples, train, evaluate, and register a model in MLflow.

    Inside a Prefect flow of your own, it runs as a subflow. Anywhere else it uses the server that
    PREFECT_API_URL names, or starts one on loopback for the length of the call.

    Args:
        source: What `ingest` takes, such as a file, a URL or a pandas DataFrame.
        name: The model's name in the registry. By default, the source's. A DataFrame has none.
        settings: Dotted or nested keys, as in `{"model.name": "RotatE", "train": {"epochs": 5}}`.
            Those that you leave out are derived from the graph.
        recipe: The name of a set of settings to start from. `settings` overrides it.
        shards: How many tasks share the evaluation. By default, one for each core.
        options: The options of `ingest`, as in `columns="drug,effect,gene"` or `time="date"`.

    Returns:
        The version, its metrics, and whether it became the champion. A version that the gate holds
        is no error.

    Raises:
        InputError: If the source, the name or a setting is wrong.
        TrainingError: If training could not finish. Calling it again goes on from the checkpoint.
    """
    # The quick checks come first, so that a typo does not wait for Prefect to start.
    overrides = merge_overrides(recipe_settings(recipe), settings)
    check_consistent(overrides)
    for option in options.keys() - IngestOptions.model_fields.keys():
        for key in settings_called(option):
            raise InputError(f"{option} is no option for reading. Give settings={{{key!r}: …}}.")
    if name is None and not isinstance(source, str | os.PathLike):
        raise InputError('A table or a graph has no name to register. Give one, as name="…".')
    listed = options.get("entities")
    with _as_text(source) as text, _as_text("" if listed is None else listed) as entities:
        ingestion = IngestOptions.parse(**options | {"entities": entities or None})
        name = model_name(text, name)
        check_exists(text)
        if entities:
            check_exists(entities)
        if _is_inside_a_flow():
            from kgeflow.flows.recording import result_of, run_flow

            return result_of(run_flow(text, name, overrides, shards, ingestion))
        with prefect_for_one_run(meanwhile=_prepare):
            from kgeflow.flows.recording import run_and_record

            return run_and_record(text, name, overrides, shards, ingestion)


@contextmanager
def _as_text(source: Source) -> Iterator[str]:
    """Prefect stores a flow's parameters, so a table or a graph is passed as a file."""
    if isinstance(source, str | os.PathLike):
        yield os.fspath(source)
        return
    with TemporaryDirectory(prefix="kgeflow-source-") as scratch:
        file = Path(scratch, "table")
        write_object(source, file)
        yield str(file)


def _is_inside_a_flow() -> bool:
    if "prefect" not in sys.modules:
        return False
    from prefect.context import FlowRunContext, TaskRunContext

    return bool(FlowRunContext.get() or TaskRunContext.get())


def _prepare() -> None:
    """Import the libraries and open MLflow's store, which takes as long as a server's start."""
    from kgeflow.flows.recording import check_mlflow

    check_mlflow()
    import_module("kgeflow.reporting.charts")
