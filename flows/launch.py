"""`kgeflow.run` and `kgeflow.search`: running a flow in this process, on some Prefect server."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, cast

from kgeflow.data.ingest.options import IngestOptions
from kgeflow.data.ingest.sources.locating import Source, check_exists
from kgeflow.data.ingest.sources.objects import write_object
from kgeflow.errors import InputError
from kgeflow.flows.serve.embedding import prefect_for_one_run
from kgeflow.io.folders import Json, PathLike
from kgeflow.searching.options import SearchOptions, Strategy
from kgeflow.settings.derived import check_consistent
from kgeflow.settings.overrides import GivenSettings, merge_overrides
from kgeflow.settings.recipes import recipe_settings
from kgeflow.settings.synonyms import settings_called
from kgeflow.tasks.registry.names import TABLE_FOLDER_PREFIX, model_name

if TYPE_CHECKING:
    from kgeflow.flows.result import RunResult, SearchResult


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
    overrides = merge_overrides(recipe_settings(recipe), settings)
    parameters = {"settings": overrides, "shards": shards}
    return cast("RunResult", _launch("pipeline", source, name, options, parameters))


def search(
    source: Source,
    name: str | None = None,
    settings: GivenSettings = None,
    *,
    space: Mapping[str, Any] | PathLike | None = None,
    trials: int | None = None,
    minutes: float | None = None,
    register: bool = False,
    recipe: str | None = None,
    parallel: int | None = None,
    strategy: Strategy = "tpe",
    **options: Any,
) -> SearchResult:
    """Do what `kgeflow search` does: find the settings that do best on the validation split.

    It is a Prefect flow, as `run` is. Calling it again goes on from the same search's trials.

    Args:
        source: What `ingest` takes, such as a file, a URL or a pandas DataFrame.
        name: The model's name in MLflow. By default, the source's. A DataFrame has none.
        settings: These stay fixed, unless the space has them too.
        space: The settings to vary: a space file, or a mapping such as
            `{"train.lr": {"low": 0.01, "high": 1, "log": True}, "model.dim": [128, 256]}`. By
            default, those that matter most for the model.
        trials: Stop after this many trials. With no limit at all, it is 20.
        minutes: Stop after this many minutes.
        register: Then train the winner, and register it through the gate.
        recipe: The name of a set of settings to start from. `settings` overrides it.
        parallel: How many trials run side by side. By default, as the cores or the GPUs allow.
        strategy: "tpe" learns from earlier trials and stops hopeless ones. "random" does neither.
        options: The options of `ingest`, as in `columns="drug,effect,gene"` or `time="date"`.

    Raises:
        InputError: If the source, the name, the space or a setting is wrong.
        TrainingError: If every trial failed.
    """
    from kgeflow.searching.space import describe_space, read_space  # Optuna is slow to import

    limits = SearchOptions.parse(
        trials=trials, minutes=minutes, parallel=parallel, strategy=strategy
    )
    parameters = limits.model_dump() | {
        "settings": merge_overrides(recipe_settings(recipe), settings),
        "space": None if space is None else describe_space(read_space(space)),
        "register_winner": register,
    }
    return cast("SearchResult", _launch("search", source, name, options, parameters))


def _launch(flow: str, source: Source, name: str | None, options: Json, parameters: Json) -> object:
    """Run the flow of that name. It is imported only once its server's address is known."""
    # The quick checks come first, so that a typo does not wait for Prefect to start.
    check_consistent(parameters["settings"])
    for option in options.keys() - IngestOptions.model_fields.keys():
        for key in settings_called(option):
            raise InputError(f"{option} is no option for reading. Give settings={{{key!r}: …}}.")
    if name is None and not isinstance(source, str | os.PathLike):
        raise InputError('A table or a graph has no name to register. Give one, as name="…".')
    listed = options.get("entities")
    with _as_text(source) as text, _as_text("" if listed is None else listed) as entities:
        ingestion = IngestOptions.parse(**options | {"entities": entities or None})
        parameters = parameters | {"name": model_name(text, name)}
        check_exists(text)
        if entities:
            check_exists(entities)
        if _is_inside_a_flow():
            from kgeflow.flows.recording import result_of, run_flow

            return result_of(run_flow(_import_flow(flow), text, ingestion, parameters))
        with prefect_for_one_run(meanwhile=partial(_prepare, flow)):
            from kgeflow.flows.recording import run_and_record

            return run_and_record(_import_flow(flow), text, ingestion, parameters)


def _import_flow(name: str) -> Any:
    return getattr(import_module(f"kgeflow.flows.{name}"), name)


@contextmanager
def _as_text(source: Source) -> Iterator[str]:
    """Prefect stores a flow's parameters, so a table or a graph is passed as a file."""
    if isinstance(source, str | os.PathLike):
        yield os.fspath(source)
        return
    with TemporaryDirectory(prefix=TABLE_FOLDER_PREFIX) as scratch:
        file = Path(scratch, "table")
        write_object(source, file)
        yield str(file)


def _is_inside_a_flow() -> bool:
    if "prefect" not in sys.modules:
        return False
    from prefect.context import FlowRunContext, TaskRunContext

    return bool(FlowRunContext.get() or TaskRunContext.get())


def _prepare(flow: str) -> None:
    """Import the libraries and open MLflow's store, which takes as long as a server's start."""
    from kgeflow.flows.recording import check_mlflow

    _import_flow(flow)
    check_mlflow()
    import_module("kgeflow.reporting.charts")
