"""The flow that searches for settings, and may then register its winner as the pipeline would.

Stored deployments name this module, the flow and its parameters, so those names must stay.
"""

from typing import Any

from prefect.task_runners import ThreadPoolTaskRunner
from pydantic import PositiveFloat

from kgeflow import tasks
from kgeflow.data.ingest.options import IngestOptions
from kgeflow.flows.deployment import runs
from kgeflow.flows.deployment.form import Count, FormSettings, RecipeName
from kgeflow.flows.deployment.parameters import checked_flow
from kgeflow.flows.pipeline import FLOW_OPTIONS, make_version, running
from kgeflow.flows.result import SearchResult
from kgeflow.flows.run_page.progress import READING, SEARCHING, VERSION_STAGES
from kgeflow.flows.run_page.summary import show_search_summary
from kgeflow.searching.job import Search
from kgeflow.searching.options import MAX_PARALLEL, SearchOptions, Strategy
from kgeflow.searching.space import read_space
from kgeflow.settings.overrides import merge_overrides
from kgeflow.settings.recipes import recipe_settings
from kgeflow.tasks.registry.names import model_name
from kgeflow.tasks.searching import run_search

TRIAL_RUNNER: Any = ThreadPoolTaskRunner(max_workers=MAX_PARALLEL)


@checked_flow(name="kgeflow-search", task_runner=TRIAL_RUNNER, **FLOW_OPTIONS)
def search(
    source: str,
    name: str | None = None,
    space: str | dict[str, Any] | None = None,
    trials: Count | None = None,
    minutes: PositiveFloat | None = None,
    register_winner: bool = False,
    settings: FormSettings | None = None,
    recipe: RecipeName | None = None,
    parallel: Count | None = None,
    strategy: Strategy = "tpe",
    ingestion: IngestOptions | None = None,
    credentials: str | None = None,
) -> SearchResult:
    """Search for the settings that do best on a graph's validation triples.

    Args:
        source: The graph's triples: the path of a file, a folder, an archive or a pattern on the
            server, and not on your own computer. Or a URL, a benchmark's name, or "demo". Prefect
            stores it, so leave a URL's credentials out.
        name: The model's name in MLflow. By default, the source's.
        space: The settings to vary: a space file on the server, or JSON such as
            `{"train.lr": {"low": 0.01, "high": 1, "log": true}, "model.dim": [128, 256]}`. By
            default, those that matter most for the model.
        trials: Stop after this many trials. With no limit at all, it is 20. The same search goes
            on from its earlier trials, which count too.
        minutes: Stop after this many minutes.
        register_winner: Then train the winner, and register it through the gate.
        settings: These stay fixed, unless the space has them too. What is left empty is derived.
        recipe: A set of settings that suits a known graph or model. `settings` overrides it.
        parallel: How many trials run side by side. By default, as the cores or the GPUs allow.
        strategy: `tpe` learns from earlier trials and stops hopeless ones. `random` does neither.
        ingestion: How to read and split the source, where its content does not say.
        credentials: The name of a Secret block that holds the URL with its credentials.
    """
    name = model_name(source, name)
    overrides = merge_overrides(recipe_settings(recipe), settings)
    options = SearchOptions.parse(
        trials=trials, minutes=minutes, parallel=parallel, strategy=strategy
    )
    searched = read_space(space) if space else None
    runs.set_up_process()

    stages = [READING, SEARCHING, *VERSION_STAGES * register_winner]
    run = None
    with running(name, overrides, stages) as (lease, progress):
        ingested = tasks.ingest(source, lease, overrides, ingestion, credentials)
        progress.start(SEARCHING)
        outcome = run_search(Search.plan(ingested.dataset, overrides, searched, options), name)
        if register_winner:
            run = make_version(name, ingested, outcome.settings, None, lease, progress)
    result = SearchResult(
        outcome.trials, outcome.best, outcome.config, outcome.report, outcome.seconds, run
    )
    show_search_summary(name, result)
    return result
