"""The commands that make a model or judge one. A command's docstring is its help."""

from argparse import Namespace
from dataclasses import replace
from pathlib import Path
from typing import Any

import kgeflow
from kgeflow.flows.cli import text
from kgeflow.flows.cli.exits import EXIT_HELD, OutcomeError
from kgeflow.flows.cli.lookups import ingest_options
from kgeflow.flows.cli.text import Outcome


def run(arguments: Namespace) -> Outcome:
    """Do it all: read triples, train, evaluate and register a model.

    The stages run as a Prefect flow, and the model goes into MLflow's registry. The first version
    of a name becomes its champion. A later one starts from the champion's embeddings, and replaces
    it only if its data looks sound and it is about as good; otherwise it is held. Running again
    with the same triples and settings trains nothing, and a run that was stopped goes on from where
    it was.
    """
    result = kgeflow.run(
        arguments.source,
        arguments.name,
        _read_overrides(arguments),
        shards=arguments.shards,
        **ingest_options(arguments),
    )
    outcome = result, text.describe_run(result)
    if result.held and arguments.fail_if_held:
        problem = f"{result.model_uri} is held, and version {result.champion} is the champion."
        raise OutcomeError(problem, outcome, EXIT_HELD)
    return outcome


def search(arguments: Namespace) -> Outcome:
    """Search for the settings that do best on the validation split.

    Each trial trains a model, and a hopeless one is stopped early. The settings that you give stay
    fixed, unless the space has them too. The winner is written as a file for `--config`. Running
    the same search again goes on from its trials, up to the new `--trials` or `--minutes`.
    """
    result = kgeflow.search(
        arguments.source,
        arguments.name,
        _read_overrides(arguments),
        space=arguments.space,
        trials=arguments.trials,
        minutes=arguments.minutes,
        parallel=arguments.parallel,
        strategy=arguments.strategy,
        register=arguments.register,
        **ingest_options(arguments),
    )
    return result, text.describe_search(result)


def ingest(arguments: Namespace) -> Outcome:
    """Read files of triples into a dataset, split into train, valid and test.

    The dataset is a folder in which every entity and relation has an integer id.
    """
    from kgeflow.data.ingest.report import describe, list_warnings

    if arguments.preview:
        from kgeflow.data.ingest.preview import ROWS, preview

        report = preview(arguments.source, **ingest_options(arguments))
        ending = f"This is a preview of up to {ROWS:,} rows of each file. Nothing was written."
        return report, describe(report, "\n".join([*list_warnings(report), ending]))
    report = kgeflow.ingest(arguments.source, arguments.out, **ingest_options(arguments))
    return report, describe(report)


def plan(arguments: Namespace) -> Outcome:
    """Print how much time, memory and disk a training will need, without running it.

    To estimate the time, it trains on a small random graph for a few seconds.
    """
    report = kgeflow.plan(
        arguments.dataset,
        _read_overrides(arguments),
        out=arguments.out,
        timed=not arguments.no_timing,
    )
    return report, text.describe_plan(report)


def train(arguments: Namespace) -> Outcome | None:
    """Learn embeddings from a dataset, and write them as a model folder.

    With no settings, they are chosen to suit the graph. If the folder holds a model of the same
    triples and settings already, it is left as it is.
    """
    report = kgeflow.train(
        arguments.dataset,
        arguments.out,
        _read_overrides(arguments),
        resume=arguments.resume,
        warm_start=arguments.warm_start,
        distributed=True,
    )
    return _on_first_rank(report, text.describe_training(report))


def refine(arguments: Namespace) -> Outcome:
    """Add a second stage to a model, for better answers with probabilities and reasons.

    It mines rules from the training triples, and fits trees that rank what the rules and the
    embeddings propose. The trees are kept only if they beat the embeddings on validation triples
    that they were not fitted on. The embeddings do not change. Of the settings, only
    `text.encoder` has an effect: with it, the stage reads the entities' descriptions too.
    """
    report = kgeflow.refine(
        arguments.model,
        arguments.dataset,
        arguments.out,
        false=arguments.false,
        seed=arguments.seed,
        settings=_read_overrides(arguments),
    )
    return report, f"Mined {report.rules:,} rules. {report.reason}\nModel: {report.path}"


def index(arguments: Namespace) -> Outcome:
    """Add an approximate index to a model, so that `predict` and `recommend` are quicker.

    It is used only for the relations where it finds at least 0.95 of the exact top ten. `train` and
    `run` add one to a large model by themselves. It needs the extra `index`.
    """
    report = kgeflow.index(arguments.model)
    return report, f"{report.summary}\nIndex: {report.path}"


def extend(arguments: Namespace) -> Outcome:
    """Add new entities to a model in seconds, without training it again.

    Each gets a row that is fitted to its triples. One that has only a description, in `--entities`,
    gets a row from the entities with the most similar texts. No row that the model has changes. Of
    the settings, only `text.encoder` has an effect.
    """
    from kgeflow.tasks.registry.names import model_name

    name = None if arguments.register is None else model_name("", arguments.register)
    report = kgeflow.extend(
        arguments.model,
        arguments.triples,
        arguments.out,
        fit_untrained=arguments.fit_untrained,
        settings=_read_overrides(arguments),
        **ingest_options(arguments),
    )
    if name:
        report = replace(report, model_uri=_register(name, report.path)[0])
    return report, text.describe_extension(report)


def evaluate(arguments: Namespace) -> Outcome | None:
    """Measure how well a model predicts held-out triples.

    Each triple's head and then its tail is hidden, and the true answer is ranked among all
    entities, without the other known answers. MRR is the mean of 1 / rank, MR the mean rank, and
    Hits@k the fraction of the ranks that are k or better. Metrics from `--candidates`,
    `--typed`, `--unfiltered` or `--share` cannot be compared with the usual ones.
    """
    from kgeflow.data.ingest.readers.label_lists import read_labels

    candidates = arguments.candidates
    report = kgeflow.evaluate(
        arguments.model,
        arguments.dataset,
        arguments.split,
        arguments.shards,
        relations=arguments.relation,
        baseline=arguments.baseline,
        embeddings_only=arguments.embeddings_only,
        typed=arguments.typed,
        candidates=read_labels(candidates) if isinstance(candidates, Path) else candidates,
        plus_by_degree=arguments.plus_by_degree,
        filtered=not arguments.unfiltered,
        share=arguments.share,
        auc_pr_tails=read_labels(arguments.auc_pr) if arguments.auc_pr else None,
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
        uri, is_champion = _register(name, report.path)
        report = replace(report, model_uri=uri, champion=is_champion)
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


def _register(name: str, model: Path) -> tuple[str, bool]:
    """Return the new version's URI, and whether it is the champion, as a name's first one is."""
    from kgeflow.models.folder import MODEL
    from kgeflow.tasks.registry import champions, publishing

    published = publishing.publish(name, model, MODEL.read_manifest(model)["fingerprint"])
    return published.uri, champions.set_champion_if_none(published.uri)


def _on_first_rank(result: object, description: str) -> Outcome | None:
    """Under torchrun every rank has the result, and only the first may print it."""
    from kgeflow.distributed.env import DistributedEnv

    env = DistributedEnv.detect()
    return None if env and env.rank else (result, description)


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
