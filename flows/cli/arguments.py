"""Declares the `kgeflow` commands, with their arguments and help.

argparse accepts any unambiguous prefix of a flag, and users' scripts may rely on one. So a new flag
that shares a prefix with a released one needs that prefix added as a hidden flag.
tests/flows/cli/test_arguments.py checks.
"""

import inspect
from argparse import SUPPRESS, ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable, Iterable
from importlib.metadata import version
from pathlib import Path
from typing import Literal, get_args, get_origin

from kgeflow.data.ingest.options import ENTITY_OPTIONS, READING_OPTIONS, IngestOptions, flag
from kgeflow.flows.cli import commands, lookups, operations
from kgeflow.flows.cli.exits import QUIET
from kgeflow.flows.cli.text import Outcome
from kgeflow.flows.compat.flags import add_flags
from kgeflow.flows.compat.rotate.flags import RUN
from kgeflow.searching.options import DEFAULT_TRIALS, Strategy

# Adds a command, given its function and the help of each positional argument.
AddCommand = Callable[..., ArgumentParser]

SOURCE = (
    "the triples: a file, a folder, an archive, a pattern, a URL, a benchmark's name, 'demo' for "
    "a small built-in graph, or - for standard input"
)
DATASET = "a folder that `kgeflow ingest` wrote"
MODEL = "a model folder, or a registered version such as models:/NAME/3 or models:/NAME@champion"
ENCODER_EXAMPLE = "text.encoder=sentence-transformers/all-MiniLM-L6-v2"
PATH_METAVARS = {"SOURCE", "DATASET", "MODEL", "FOLDER", "FILE", "K|FILE", "PATH", "CHECKPOINT"}
# Abbreviations of the ingestion options that a later flag would have made ambiguous.
RELEASED_PREFIXES = {
    "encoding": ["--e", "--en"],
    "format": ["--f"],
    "previous": ["--p", "--pr", "--pre", "--prev", "--previ"],
    "table": ["--t", "--ta"],
}


def build_parser() -> ArgumentParser:
    parser = ArgumentParser(
        prog="kgeflow",
        description="Turn (head, relation, tail) triples into versioned knowledge-graph "
        "embeddings, and use them to predict missing links.",
        epilog="Try: kgeflow run demo",
    )
    parser.add_argument("--version", action="version", version=f"kgeflow {version('kgeflow')}")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def add(command: Callable[[Namespace], object], **positional: str) -> ArgumentParser:
        description = inspect.getdoc(command) or ""
        summary = description.partition("\n")[0]
        name = command.__name__.rstrip("_")
        subparser = subparsers.add_parser(name, help=summary, description=description)
        subparser.set_defaults(command=command, prefect_level=QUIET, is_service=False)
        for dest, meaning in positional.items():
            subparser.add_argument(dest, metavar=dest.upper(), help=meaning)
        subparser.add_argument(
            "--json", action="store_true", help="print the result as one JSON value"
        )
        add_verbose(subparser)
        return subparser

    _add_stages(add)
    _add_lookups(add)
    _add_operations(add)
    _add_compat(add)

    add(operations.doctor)
    recipes = add(commands.recipes)
    recipes.add_argument("name", nargs="?", metavar="NAME", help="print this recipe's settings")
    add(completion).add_argument("shell", choices=["bash", "zsh"], help="the shell that you use")
    return parser


def completion(arguments: Namespace) -> Outcome:
    """Print a script that makes the Tab key complete kgeflow's commands.

    For bash, add `eval "$(kgeflow completion bash)"` to `~/.bashrc`. For zsh, add
    `eval "$(kgeflow completion zsh)"` to `~/.zshrc`, after `compinit`.
    """
    import shtab

    from kgeflow.settings.recipes import all_recipes

    def add_hints(parser: ArgumentParser) -> None:
        for action in parser._actions:  # argparse has no public way to list them
            if action.metavar in PATH_METAVARS:
                vars(action)["complete"] = shtab.FILE
            elif action.dest == "recipe":
                action.choices = list(all_recipes())
            elif isinstance(action.choices, dict):
                for subparser in action.choices.values():
                    # zsh shows it beside the command's name, where only a line fits.
                    subparser.description = subparser.description.partition("\n")[0]
                    add_hints(subparser)

    parser = build_parser()
    add_hints(parser)
    script = shtab.complete(parser, arguments.shell)
    return script, script


def _add_stages(add: AddCommand) -> None:
    run = add(commands.run, source=SOURCE)
    _add_model_name(run)
    run.add_argument(
        "--fail-if-held",
        action="store_true",
        help="exit with status 3 if the gate holds the version, so that cron or CI notices",
    )
    _add_settings(run)
    _add_shards(run)
    _add_ingest_options(run)

    _add_search(add)

    ingest = add(commands.ingest, source=SOURCE)
    outcome = ingest.add_mutually_exclusive_group(required=True)
    outcome.add_argument("--out", metavar="DATASET", help="the folder to write")
    outcome.add_argument(
        "--preview",
        action="store_true",
        help="only show how the first rows are read, and write nothing",
    )
    _add_ingest_options(ingest)

    plan = add(commands.plan, dataset=DATASET)
    plan.add_argument(
        "--out",
        default=".",
        metavar="MODEL",
        help="where the model would go, to check the free disk there (default: here)",
    )
    plan.add_argument("--no-timing", action="store_true", help="do not estimate the time")
    _add_settings(plan)

    train = add(commands.train, dataset=DATASET)
    _add_out(train, "MODEL")
    train.add_argument(
        "--resume",
        action="store_true",
        help="go on from the last checkpoint, if there is one; a greater length trains further",
    )
    train.add_argument(
        "--warm-start",
        metavar="MODEL",
        help=f"begin from an earlier model's embeddings, which takes less training: {MODEL}",
    )
    _add_settings(train)

    refine = add(commands.refine, model=MODEL, dataset="the dataset that it was trained on")
    _add_out(refine, "MODEL")
    refine.add_argument(
        "--false",
        metavar="FILE",
        help="triples that are known to be false, so that `score` can give a plausibility",
    )
    refine.add_argument(
        "--seed",
        type=int,
        default=0,
        metavar="N",
        help="seeds the samples and the trees (default: 0)",
    )
    _add_settings(refine, ENCODER_EXAMPLE)

    add(commands.index, model="a model folder")

    extend = add(commands.extend, model=MODEL)
    _add_optional(extend, "triples", "triples about the new entities, in any format of `ingest`")
    _add_out(extend, "MODEL")
    extend.add_argument(
        "--fit-untrained",
        action="store_true",
        help="also fit the model's own entities, if they were in no training triple",
    )
    extend.add_argument(
        "--register", metavar="NAME", help="also register it, for `kgeflow promote` to put to use"
    )
    _add_settings(extend, ENCODER_EXAMPLE)
    _add_ingest_options(extend, (*ENTITY_OPTIONS, *READING_OPTIONS))

    evaluate = add(commands.evaluate, model=MODEL, dataset=DATASET)
    evaluate.add_argument(
        "--split", default="test", help="the triples to rank: train, valid or test (default: test)"
    )
    evaluate.add_argument(
        "--by-relation", action="store_true", help="also print each relation's metrics"
    )
    evaluate.add_argument("--b", dest="by_relation", action="store_true", help=SUPPRESS)
    _add_relation(evaluate, "rank only this relation's triples")
    evaluate.add_argument(
        "--baseline",
        action="store_true",
        help="also rank by popularity: by how often train has an entity on that side of the "
        "relation",
    )
    _add_embeddings_only(evaluate)
    _add_shards(evaluate)
    _add_device(evaluate, "auto")
    _add_ranking_options(evaluate)


def _add_search(add: AddCommand) -> None:
    search = add(commands.search, source=SOURCE)
    _add_model_name(search)
    search.add_argument(
        "--space",
        type=Path,
        metavar="FILE",
        help="a TOML file of the settings to vary, with their ranges or choices (default: those "
        "that matter most for the model)",
    )
    search.add_argument(
        "--trials",
        type=_parse_count,
        metavar="N",
        help=f"stop after this many trials (default: {DEFAULT_TRIALS}, unless you give --minutes)",
    )
    search.add_argument("--minutes", type=float, metavar="M", help="stop after this many minutes")
    search.add_argument(
        "--parallel",
        type=_parse_count,
        metavar="N",
        help="run this many trials side by side (default: as the cores or the GPUs allow)",
    )
    search.add_argument(
        "--strategy",
        choices=get_args(Strategy),
        default="tpe",
        help="tpe, the default, learns from earlier trials and stops hopeless ones; random does "
        "neither",
    )
    search.add_argument(
        "--register",
        action="store_true",
        help="then train the winner and register it through the gate, as `kgeflow run` does",
    )
    _add_settings(search)
    _add_ingest_options(search)


def _add_lookups(add: AddCommand) -> None:
    predict = add(lookups.predict, model=MODEL)
    for part in lookups.TRIPLE:
        predict.add_argument(
            f"--{part}", metavar=part[0].upper(), help=f"the {part}'s label or name, unless sought"
        )
    predict.add_argument(
        "--exclude-known",
        action="store_true",
        help="leave out the triples that the graph has already, in train, valid or test",
    )
    predict.add_argument("--e", "--ex", dest="exclude_known", action="store_true", help=SUPPRESS)
    predict.add_argument(
        "--explain",
        action="store_true",
        help="give the rules that support each answer, with the triples that satisfy them",
    )
    _add_link_options(predict)
    _add_search_options(
        predict,
        "answer many queries; each line has a head, a relation and a tail, with ? for the one to "
        "predict",
    )

    similar = add(lookups.similar, model=MODEL)
    _add_optional(similar, "entity", "an entity's label or name, unless you give --queries")
    _add_search_options(similar, "answer many queries; each line has an entity's label")
    similar.add_argument("--t", dest="top", type=_parse_count, default=SUPPRESS, help=SUPPRESS)

    score = add(lookups.score, model=MODEL, file="the triples, in any format that `ingest` reads")
    _add_names(score)
    _add_ingest_options(score, READING_OPTIONS)

    recommend = add(lookups.recommend, model=MODEL)
    recommend.add_argument(
        "--out", required=True, metavar="FILE", help="the table to write: a .parquet or a .csv file"
    )
    _add_relation(recommend, "the relation whose links to recommend")
    recommend.add_argument(
        "--similar", action="store_true", help="in place of links, find each entity's neighbours"
    )
    recommend.add_argument(
        "--side",
        choices=["tail", "head"],
        default="tail",
        help="recommend tails for each head (the default), or heads for each tail",
    )
    recommend.add_argument(
        "--keep-known", action="store_true", help="also offer triples that the graph has already"
    )
    _add_link_options(recommend)
    _add_search_options(
        recommend,
        "the entities to recommend for, one on each line (default: each that the relation has on "
        "the side that is given, in any split, and each of a type that it has there)",
        device="auto",
    )

    rules = add(lookups.rules, model=MODEL)
    _add_relation(rules, "list only this relation's rules")
    rules.add_argument(
        "--top",
        type=_parse_count,
        default=5,
        metavar="K",
        help="how many rules to list for each relation (default: 5)",
    )
    _add_names(rules)

    export = add(lookups.export, model=MODEL)
    export.add_argument(
        "--format",
        required=True,
        help="parquet; projector (or tensorboard) for TensorBoard's embedding projector; or dglke",
    )
    export.add_argument(
        "--dataset",
        metavar="NAME",
        help="for --format dglke, what the files' names start with (default: kgeflow)",
    )
    _add_out(export, "FOLDER")
    _add_names(export)


def _add_operations(add: AddCommand) -> None:
    serve = add(operations.serve)
    serve.set_defaults(prefect_level="INFO", is_service=True)  # its output is the log of the runs
    _add_pipelines_file(serve)
    for server, port in {"Prefect": 4200, "MLflow": 5000}.items():
        serve.add_argument(
            f"--{server.lower()}-port",
            type=_parse_port,
            default=port,
            metavar="P",
            help=f"{server}'s port, on loopback only; 0 takes a free one (default: {port})",
        )

    deploy = add(operations.deploy)
    _add_pipelines_file(deploy)
    deploy.add_argument("--pool", required=True, help="the work pool that runs the pipelines")
    deploy.add_argument(
        "--training-pool", metavar="POOL", help="another work pool, to run only the training"
    )
    deploy.add_argument(
        "--store",
        metavar="FOLDER",
        help="a folder for datasets and models that every worker mounts (default: KGEFLOW_STORE)",
    )

    worker = add(operations.worker)
    worker.set_defaults(prefect_level="INFO", is_service=True)
    worker.add_argument("--pool", required=True, help="the work pool to take runs from")
    worker.add_argument(
        "--limit", type=int, default=1, metavar="N", help="the most runs at once (default: 1)"
    )
    worker.add_argument(
        "--with-healthcheck",
        action="store_true",
        help="answer /health at PREFECT_WORKER_WEBSERVER_HOST and PREFECT_WORKER_WEBSERVER_PORT",
    )

    promote = add(operations.promote, model="a version, as in models:/NAME/3, or only its name")
    _add_optional(promote, "version", "the version's number, if MODEL is only a name")
    add(operations.rollback, name="the model's name in the registry")

    prune = add(operations.prune)
    prune.add_argument(
        "--keep-days",
        type=_parse_days,
        default=7.0,
        metavar="N",
        help="keep the files of a stopped or unpublished run for this many days, so that it can "
        "still be resumed (default: 7)",
    )
    prune.add_argument(
        "--models",
        action="store_true",
        help="also delete model folders of which the registry has a whole copy",
    )
    prune.add_argument("--dry-run", action="store_true", help="only list what would be deleted")


def _add_compat(add: AddCommand) -> None:
    importing = add(commands.import_, folder="a run's folder, with config.json and the embeddings")
    _add_out(importing, "MODEL")
    importing.add_argument(
        "--register", metavar="NAME", help="also put the model in the registry, under this name"
    )
    importing.add_argument(
        "--mappings",
        type=Path,
        metavar="FOLDER",
        help="the folder with the files that map ids to names, if they are neither beside the "
        "embeddings nor in the data folder that config.json names",
    )
    importing.add_argument(
        "--trained-on",
        type=Path,
        metavar="DATASET",
        help="the graph and the split that the model was trained on, so that the gate can compare "
        "later versions with it",
    )

    rotate = add(commands.rotate)
    add_flags(rotate, RUN)
    add_assignments(rotate, "train.seed=1")


def _add_ingest_options(parser: ArgumentParser, names: Iterable[str] = ()) -> None:
    """Add the options with these names, or by default all."""
    parser.add_argument("--j", dest="json", action="store_true", help=SUPPRESS)
    group = parser.add_argument_group(
        "reading the triples", "What you leave unset is worked out from the content."
    )
    for name in names or IngestOptions.model_fields:
        field = IngestOptions.model_fields[name]
        if field.annotation is bool:
            group.add_argument(flag(name), action="store_true", help=field.description)
        else:
            literals = [kind for kind in get_args(field.annotation) if get_origin(kind) is Literal]
            choices = [value for literal in literals for value in get_args(literal)]
            group.add_argument(flag(name), choices=choices or None, help=field.description)
            if prefixes := RELEASED_PREFIXES.get(name):
                group.add_argument(*prefixes, dest=name, choices=choices or None, help=SUPPRESS)


def _add_settings(parser: ArgumentParser, example: str = "model.name=RotatE") -> None:
    parser.add_argument(
        "--recipe", metavar="NAME", help="a named set of settings; `kgeflow recipes` lists them"
    )
    parser.add_argument(
        "--config", type=Path, metavar="FILE", help="a TOML file of settings, over the recipe's"
    )
    add_assignments(parser, example)


def add_assignments(parser: ArgumentParser, example: str) -> None:
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help=f"one setting, as in {example}; repeat it for more, and the last wins",
    )


def add_verbose(parser: ArgumentParser) -> None:
    parser.add_argument("--verbose", action="store_true", help="log more, with tracebacks")


def _add_model_name(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--name", help="the model's name in the registry (default: the source's name)"
    )


def _add_out(parser: ArgumentParser, metavar: str) -> None:
    parser.add_argument("--out", required=True, metavar=metavar, help="the folder to write")


def _add_shards(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--shards",
        type=_parse_count,
        metavar="N",
        help="split the evaluation into this many parts, which run side by side and do not "
        "change the result (default: one for each core)",
    )


def _add_device(parser: ArgumentParser, default: str) -> None:
    parser.add_argument(
        "--device",
        default=default,
        help=f"where to compute: auto, cpu, cuda, or GPU numbers, as in 0,1 (default: {default})",
    )


def _add_ranking_options(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--candidates",
        type=_parse_count_or_file,
        metavar="K|FILE",
        help="rank against K sampled entities and not all, which is faster and flatters the model; "
        "or against the labels in FILE, one on each line, and leave out a query whose answer it "
        "lacks",
    )
    parser.add_argument(
        "--plus-by-degree",
        type=_parse_count,
        default=0,
        metavar="K",
        help="with sampled candidates, add K more, drawn in proportion to their training triples",
    )
    parser.add_argument(
        "--typed",
        action="store_true",
        help="rank only among the entities whose type suits the relation",
    )
    parser.add_argument(
        "--unfiltered",
        action="store_true",
        help="let a query's other known answers count against the one that is ranked",
    )
    parser.add_argument(
        "--share",
        type=float,
        default=1.0,
        metavar="F",
        help="rank only this fraction of the triples, as in 0.1",
    )
    parser.add_argument(
        "--auc-pr",
        type=Path,
        metavar="FILE",
        help="also report the area under the precision-recall curve over the tails in FILE, one "
        "on each line, such as the Countries benchmark's regions",
    )


def _add_relation(parser: ArgumentParser, meaning: str) -> None:
    parser.add_argument(
        "--relation", action="append", metavar="R", help=f"{meaning}; repeat it for more"
    )


def _add_embeddings_only(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--embeddings-only", action="store_true", help="do not use a refined model's second stage"
    )


def _add_link_options(parser: ArgumentParser) -> None:
    _add_embeddings_only(parser)
    parser.add_argument(
        "--min-probability",
        type=float,
        default=0.0,
        metavar="P",
        help="leave out a refined model's answers whose probability is below this, as in 0.2",
    )
    parser.add_argument(
        "--any-type",
        action="store_true",
        help="also offer entities whose types the relation does not have in train",
    )
    parser.add_argument(
        "--exact", action="store_true", help="score every entity, even if the model has an index"
    )
    parser.add_argument(
        "--allow-self",
        action="store_true",
        help="offer an entity as its own answer, even if the relation never does so in train",
    )


def _add_search_options(parser: ArgumentParser, queries: str, device: str = "cpu") -> None:
    """The device is the CPU by default, as a few searches do not repay copying a table to a GPU."""
    parser.add_argument("--queries", type=Path, metavar="FILE", help=queries)
    parser.add_argument(
        "--candidates",
        type=Path,
        metavar="FILE",
        help="choose the answers only among these labels, one on each line",
    )
    parser.add_argument(
        "--top",
        type=_parse_count,
        default=10,
        metavar="K",
        help="how many answers to give to each query (default: 10)",
    )
    parser.add_argument(
        "--type",
        action="append",
        metavar="T",
        help="offer only entities of this type; repeat it for more",
    )
    _add_device(parser, device)
    _add_names(parser)


def _add_names(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--names",
        type=Path,
        action="append",
        default=[],
        metavar="FILE",
        help="add readable names, from a file with a label and its name on each line; repeat it "
        "for more files",
    )


def _add_pipelines_file(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--config",
        type=Path,
        metavar="FILE",
        help="a TOML file of pipelines and schedules (default: one deployment, to trigger by hand)",
    )


def _add_optional(parser: ArgumentParser, name: str, meaning: str) -> None:
    """Add a positional argument that may be left out. With nargs="?", it could not follow flags."""
    action = parser.add_argument(name, metavar=f"[{name.upper()}]", help=meaning)
    action.required = False


def _parse_count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise ArgumentTypeError(f"expected a whole number from 1 up, not {text!r}")
    return int(text)


def _parse_count_or_file(text: str) -> int | Path:
    return _parse_count(text) if text.lstrip("-").replace(".", "").isdecimal() else Path(text)


def _parse_port(text: str) -> int:
    if not text.isdecimal() or int(text) > 65_535:
        raise ArgumentTypeError(f"expected a port from 0 to 65535, not {text!r}")
    return int(text)


def _parse_days(text: str) -> float:
    if not text.replace(".", "", 1).isdecimal():
        raise ArgumentTypeError(f"expected a number of days, not {text!r}")
    return float(text)
