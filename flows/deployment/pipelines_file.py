"""Reading and validating the TOML file of `kgeflow serve --config`, which lists pipelines."""

import os
from pathlib import Path
from typing import Any

from prefect.client.schemas.schedules import CronSchedule
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from kgeflow.data.ingest.options import IngestOptions
from kgeflow.data.ingest.sources.benchmarks import BENCHMARKS
from kgeflow.data.ingest.sources.credentials import CREDENTIALS_VARIABLE, Url, strip_credentials
from kgeflow.data.ingest.sources.locating import DEMO, STANDARD_INPUT, check_exists
from kgeflow.errors import InputError, check_known, invalid_value
from kgeflow.io.folders import Json, absolute
from kgeflow.runtime.progress import log
from kgeflow.settings.derived import check_consistent
from kgeflow.settings.overrides import merge_overrides, nest, read_config, read_toml
from kgeflow.settings.recipes import recipe_settings
from kgeflow.tasks.registry.names import model_name

EXAMPLE = 'Start each pipeline with [[pipelines]], then lines such as name = "products"'
# The keys that make the schedule, each with what to write in it. Most others are flow parameters.
SCHEDULE_KEYS = {
    "cron": 'Write minute, hour, day, month and weekday, as in "0 2 * * *"',
    "timezone": 'Write a name such as "Europe/Berlin"',
}


class Pipeline(BaseModel):
    """One [[pipelines]] entry: the flow's parameters, and when to run it."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    name: str
    source: str
    cron: str | None = None
    timezone: str = "UTC"
    config: str | None = None  # a file of settings, which `settings` overrides
    settings: dict[str, Any] = {}
    shards: int | None = Field(None, ge=1)
    recipe: str | None = None
    ingestion: dict[str, Any] | None = None
    credentials: str | None = None

    @property
    def parameters(self) -> Json:
        return self.model_dump(exclude={*SCHEDULE_KEYS, "config"}, exclude_defaults=True)

    @property
    def schedules(self) -> list[CronSchedule]:
        return [CronSchedule(cron=self.cron, timezone=self.timezone)] if self.cron else []


def read_pipelines(file: Path | None) -> list[Pipeline | None]:
    """Read the pipelines to deploy. Without a file there is one, None, with no parameter preset."""
    if file is None:
        return [None]
    content = read_toml(file, EXAMPLE)
    entries = content.pop("pipelines", None)
    if content:
        raise InputError(f"{file} has the unknown key {next(iter(content))!r}. {EXAMPLE}.")
    if not entries or not isinstance(entries, list):
        raise InputError(f"{file} lists no pipelines. {EXAMPLE}.")
    pipelines: dict[str, Pipeline] = {}
    for number, entry in enumerate(entries, 1):
        try:
            pipeline = _resolve(_parse(entry), absolute(file).parent)
            if pipeline.name in pipelines:
                raise InputError(f"An earlier one is called {pipeline.name!r} too. Rename one.")
        except InputError as error:
            raise InputError(f"{file}, pipeline {number}: {error}") from error
        pipelines[pipeline.name] = pipeline
    return list(pipelines.values())


def _parse(entry: object) -> Pipeline:
    """Validate an entry's keys, their types and its schedule."""
    if not isinstance(entry, dict):
        raise InputError(f"It has no keys. {EXAMPLE}.")
    for key in entry:
        check_known("key", key, Pipeline.model_fields)
    try:
        pipeline = Pipeline.model_validate(entry)
        # A time zone is validated even if there is no schedule.
        cron = "* * * * *" if pipeline.cron is None else pipeline.cron
        CronSchedule(cron=cron, timezone=pipeline.timezone)
    except ValidationError as error:
        problem = error.errors()[0]
        key = str(problem["loc"][0])
        if key not in entry:
            raise InputError(f"It has no {key}. {EXAMPLE}.") from error
        if key in SCHEDULE_KEYS:
            raise InputError(
                f"Its {key} cannot be {entry[key]!r}. {SCHEDULE_KEYS[key]}."
            ) from error
        raise invalid_value(f"Its {key}", entry[key], problem) from error
    return pipeline


def _resolve(pipeline: Pipeline, folder: Path) -> Pipeline:
    """Validate what a run would, and resolve relative paths from the file's `folder`."""
    model_name(pipeline.source, pipeline.name)
    from_file = read_config(absolute(pipeline.config, folder)) if pipeline.config else None
    settings = merge_overrides(from_file, pipeline.settings)
    any_device = {"train.device": None}  # the run may be on another machine
    check_consistent(merge_overrides(recipe_settings(pipeline.recipe), settings, any_device))
    if (encoder := settings.get("text.encoder")) and (folder / encoder).is_dir():
        settings["text.encoder"] = str(folder / encoder)
    if false := settings.get("negatives.known_false"):
        settings["negatives.known_false"] = str(absolute(false, folder))
    changes: Json = {
        "source": _resolve_source(pipeline.source, folder),
        "settings": nest(settings),  # as Prefect's run form shows them
    }
    if pipeline.ingestion:
        options = IngestOptions.parse(**pipeline.ingestion)
        ingestion = options.model_dump(exclude_defaults=True)
        if options.previous:
            ingestion["previous"] = str(folder / options.previous)
        if options.entities:
            ingestion["entities"] = _resolve_source(options.entities, folder)
        changes["ingestion"] = ingestion
    return pipeline.model_copy(update=changes)


def _resolve_source(source: str, folder: Path) -> str:
    """Make a path absolute, and leave a URL or a graph's name. It need not exist until a run."""
    if source.strip() in ("", STANDARD_INPUT):
        raise InputError(f"Its source cannot be {source!r}. Give a file, a folder or a URL.")
    if strip_credentials(source) != source:
        raise InputError(
            f"Its source has a password or a query, which Prefect would store. Write "
            f"{strip_credentials(source)}, and put the whole URL in {CREDENTIALS_VARIABLE} or in a "
            "`credentials` block."
        )
    path = folder / os.path.expanduser(source)  # noqa: PTH111 - Path's raises on ~nobody
    data_folder = os.environ.get("KGEFLOW_DATA")
    is_named = (
        source == DEMO
        or source.lower() in BENCHMARKS
        or (data_folder and Path(data_folder, source).exists())
    )
    if Url.parse(source) or (is_named and not path.exists()):
        return source
    try:
        check_exists(str(path))
    except InputError as error:
        log.warning("%s", error)
    return str(path)
