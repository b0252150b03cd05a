"""The commands' arguments and help."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Any, get_args

from kgeflow.data.options import IngestOptions, flag
from kgeflow.flows.cli import commands

SOURCE = (
    "a file, a folder, an archive, a pattern, a URL, a benchmark's name, 'demo', or - for stdin"
)
DATASET = "a folder that `kgeflow ingest` wrote"
MODEL = "a model folder, or a registered version such as models:/NAME@champion"


def build_parser() -> ArgumentParser:
    parser = ArgumentParser(
        prog="kgeflow",
        description="From a file of triples to versioned knowledge-graph embeddings.",
        epilog="Try: kgeflow run demo",
    )
    parser.add_argument("--version", action="version", version=f"kgeflow {version('kgeflow')}")
    subcommands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def add(command: Callable[[Namespace], commands.Outcome], **positional: str) -> ArgumentParser:
        summary = command.__doc__
        sub = subcommands.add_parser(command.__name__, help=summary, description=summary)
        sub.set_defaults(command=command)
        for name, meaning in positional.items():
            sub.add_argument(name, metavar=name.upper(), help=meaning)
        sub.add_argument("--json", action="store_true", help="print the result as one JSON value")
        sub.add_argument("--verbose", action="store_true", help="log more, with tracebacks")
        return sub

    run = add(commands.run, source=SOURCE)
    run.add_argument("--name", help="the model's name in the registry (default: the source's)")
    _add_settings(run)
    _add_shards(run)
    _add_ingest_options(run)

    ingest = add(commands.ingest, source=SOURCE)
    ingest.add_argument("--out", required=True, metavar="DATASET", help="the folder to write")
    _add_ingest_options(ingest)

    plan = add(commands.plan, dataset=DATASET)
    plan.add_argument("--out", default=".", metavar="MODEL", help="where the model would go")
    _add_settings(plan)

    train = add(commands.train, dataset=DATASET)
    train.add_argument("--out", required=True, metavar="MODEL", help="the folder to write")
    train.add_argument(
        "--resume", action="store_true", help="go on from the last checkpoint, if there is one"
    )
    _add_settings(train)

    evaluate = add(commands.evaluate, model=MODEL, dataset=DATASET)
    evaluate.add_argument("--split", default="test", help="train, valid or test (the default)")
    evaluate.add_argument("--by-relation", action="store_true", help="print a line per relation")
    _add_shards(evaluate)
    _add_device(evaluate, "auto")
    _add_protocol(evaluate)

    predict = add(commands.predict, model=MODEL)
    for part in ("head", "relation", "tail"):
        predict.add_argument(f"--{part}", metavar=part[0].upper(), help=f"the {part}'s label")
    for search in (predict, add(commands.similar, model=MODEL, entity="an entity's label")):
        _add_top(search)
        _add_device(search, "cpu")  # one search does not repay copying the table

    recipes = add(commands.recipes)
    recipes.add_argument("name", nargs="?", metavar="NAME", help="print this one's settings")
    return parser


def _add_ingest_options(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("reading and splitting the source", IngestOptions.__doc__)
    for name, field in IngestOptions.model_fields.items():
        choices = [c for kind in get_args(field.annotation) for c in get_args(kind)] or None
        takes: dict[str, Any] = (
            {"action": "store_true"} if field.annotation is bool else {"choices": choices}
        )
        group.add_argument(flag(name), help=field.description, **takes)


def _add_settings(parser: ArgumentParser) -> None:
    parser.add_argument("--recipe", metavar="NAME", help="settings that `kgeflow recipes` lists")
    parser.add_argument("--config", type=Path, metavar="FILE", help="settings in TOML")
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="one setting, as in model.name=RotatE; repeat it for more, and the last wins",
    )


def _add_shards(parser: ArgumentParser) -> None:
    meaning = "how many shards to rank side by side (default: one for each core)"
    parser.add_argument("--shards", type=_count, metavar="N", help=meaning)


def _add_device(parser: ArgumentParser, default: str) -> None:
    meaning = f"auto, cpu, cuda, or GPUs by number, as in 0,1 (default: {default})"
    parser.add_argument("--device", default=default, help=meaning)


def _add_protocol(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--candidates", type=_count, metavar="K", help="rank against K sampled entities, not all"
    )
    parser.add_argument("--unfiltered", action="store_true", help="let known answers compete")
    parser.add_argument(
        "--share", type=float, default=1.0, metavar="F", help="rank this share of the triples"
    )
    parser.add_argument(
        "--auc-pr",
        type=Path,
        metavar="FILE",
        help="add the AUC-PR over the tails in FILE, one on each line, such as Countries' regions",
    )


def _add_top(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--top", type=_count, default=10, metavar="K", help="how many (default: 10)"
    )


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise ArgumentTypeError(f"expected a whole number from 1 up, not {text!r}")
    return int(text)
