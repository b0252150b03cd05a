"""The commands that make a model or judge one. A command's docstring is its help."""

from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import kgeflow
from kgeflow.data.ingest.options import IngestOptions
from kgeflow.flows.cli import text
from kgeflow.flows.cli.exits import HeldError
from kgeflow.flows.cli.lookups import model_folder
from kgeflow.flows.cli.text import Outcome


def run(arguments: Namespace) -> Outcome:
    """Do it all: read triples, train, evaluate and register a model.

    The stages run as a Prefect flow, and the model goes into MLflow's registry. The first version
    of a name becomes its champion. A later one starts from the champion's embeddings, and replaces
    it only if its data looks sound and it is about as good; otherwise it is held. Running again
    with the same triples and settings trains nothing, and a run that was stopped goes on from where
    it was.
    """
    from kgeflow.data.ingest.sources.locating import check_exists
    from kgeflow.flows.serve.servers import embedded_prefect, is_prefect_embedded
    from kgeflow.tasks.registry.addresses import tracking_uri, without_credentials
    from kgeflow.tasks.registry.names import model_name

    # The quick checks come first, so that a typo does not wait for Prefect to start.
    name = model_name(arguments.source, arguments.name)
    overrides = _read_overrides(arguments)
    options = IngestOptions.parse(**_ingest_options(arguments))
    check_exists(arguments.source)
    with embedded_prefect() if is_prefect_embedded() else nullcontext():
        from kgeflow.flows.launch import launch

        result = launch(arguments.source, name, overrides, arguments.shards, options)
    outcome = result, text.describe_run(result, without_credentials(tracking_uri()))
    if result.held and arguments.fail_if_held:
        arguments.print(outcome)
        raise HeldError(
            f"{result.model_uri} is held, and version {result.champion} is the champion."
        )
    return outcome


def ingest(arguments: Namespace) -> Outcome:
    """Read files of triples into a dataset, split into train, valid and test.

    The dataset is a folder in which every entity and relation has an integer id.
    """
    from kgeflow.data.ingest.report import describe

    report = kgeflow.ingest(arguments.source, arguments.out, **_ingest_options(arguments))
    return report, describe(report)


def plan(arguments: Namespace) -> Outcome:
    """Print how much memory and disk a training will need, without running it."""
    report = kgeflow.plan(arguments.dataset, _read_overrides(arguments), out=arguments.out)
    return report, text.describe_plan(report)


def train(arguments: Namespace) -> Outcome | None:
    """Learn embeddings from a dataset, and write them as a model folder.

    With no settings, they are chosen to suit the graph. If the folder holds a model of the same
    triples and settings already, it is left as it is.
    """
    overrides = _read_overrides(arguments)
    with _warm_start_folder(arguments.warm_start) as warm_start:
        report = kgeflow.train(
            arguments.dataset,
            arguments.out,
            overrides,
            resume=arguments.resume,
            warm_start=warm_start,
            distributed=True,
        )
    return _on_first_rank(report, text.describe_training(report))


def evaluate(arguments: Namespace) -> Outcome | None:
    """Measure how well a model predicts held-out triples.

    Each triple's head and then its tail is hidden, and the true answer is ranked among all
    entities, without the other known answers. MRR is the mean of 1 / rank, MR the mean rank, and
    Hits@k the fraction of the ranks that are k or better. Metrics from `--candidates`,
    `--unfiltered` or `--share` cannot be compared with the usual ones.
    """
    from kgeflow.data.ingest.readers.label_lists import read_labels

    tails = read_labels(arguments.auc_pr) if arguments.auc_pr else None
    with model_folder(arguments.model) as model:
        report = kgeflow.evaluate(
            model,
            arguments.dataset,
            arguments.split,
            arguments.shards,
            candidates=arguments.candidates,
            plus_by_degree=arguments.plus_by_degree,
            filtered=not arguments.unfiltered,
            share=arguments.share,
            auc_pr_tails=tails,
            device=arguments.device,
            distributed=True,
        )
    return _on_first_rank(report, text.describe_evaluation(report, arguments.by_relation))


def import_(arguments: Namespace) -> Outcome:
    """Turn a model that DGL-KE or the RotatE reference code saved into a kgeflow model."""
    from kgeflow.flows.compat.importing import import_model
    from kgeflow.tasks.registry.names import model_name

    name = None if arguments.register is None else model_name("", arguments.register)
    report = import_model(
        Path(arguments.folder), Path(arguments.out), arguments.mappings, arguments.trained_on
    )
    if name:
        from kgeflow.models.folder import MODEL
        from kgeflow.tasks.registry import champions, publishing

        request = MODEL.read_manifest(report.path)["fingerprint"]
        published = publishing.publish(name, report.path, request)
        is_champion = champions.set_champion_if_none(published.uri)
        report = replace(report, model_uri=published.uri, champion=is_champion)
    return report, text.describe_import(report)


def rotate(arguments: Namespace) -> Outcome:
    """Train and evaluate with the flags of the RotatE reference code's run.py.

    It writes the files that run.py would. In the JSON, `metrics` has each split's metrics, under
    run.py's names.
    """
    from kgeflow.flows.compat.rotate.running import run

    report = run(arguments)
    return report, text.describe_rotate(report)


def recipes(arguments: Namespace) -> Outcome:
    """List the named sets of settings, with their accuracy and training time.

    With a name, it prints that recipe's settings as a file for `--config`, or with `--json` as one
    object.
    """
    from kgeflow.settings.recipes import all_recipes, find_recipe

    if arguments.name:
        recipe = find_recipe(arguments.name)
        return recipe, text.describe_recipe(recipe)
    listed = list(all_recipes().values())
    return listed, text.describe_recipes(listed)


def _on_first_rank(result: object, description: str) -> Outcome | None:
    """Under torchrun every rank has the result, and only the first may print it."""
    from kgeflow.distributed.env import DistributedEnv

    env = DistributedEnv.detect()
    return None if env and env.rank else (result, description)


def _ingest_options(arguments: Namespace) -> dict[str, Any]:
    options = {name: getattr(arguments, name) for name in IngestOptions.model_fields}
    return {name: value for name, value in options.items() if value is not None}


def _read_overrides(arguments: Namespace) -> dict[str, Any]:
    """Merge --recipe, --config and --set, in that order, and check that they go together."""
    from kgeflow.settings.derived import check_consistent
    from kgeflow.settings.overrides import merge_overrides, parse_assignment, read_config
    from kgeflow.settings.recipes import recipe_settings

    config = read_config(arguments.config) if arguments.config else None
    overrides = merge_overrides(
        recipe_settings(arguments.recipe), config, *map(parse_assignment, arguments.set)
    )
    check_consistent(overrides)
    return overrides


@contextmanager
def _warm_start_folder(model: str | None) -> Iterator[Path | str | None]:
    """Yield the folder of the model that --warm-start names, if any.

    A registered version is downloaded into the store, where a resumed run finds it again.
    """
    if not (model and model.startswith("models:")):
        yield model
        return
    from kgeflow.tasks.registry import versions
    from kgeflow.tasks.registry.client import mlflow_client
    from kgeflow.tasks.store import leases

    with leases.take_lease() as lease:
        with mlflow_client() as client:
            folder = versions.ensure_local_model(client, versions.version_at(client, model), lease)
        yield folder
