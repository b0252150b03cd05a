"""Writes the reference pages in this folder from the code. Run it with `make reference`.

A folder as the argument gets the pages in place of this one.

The pages are the same on every machine and Python version. So signatures come from the source
text, and usage lines are put together here and not by argparse, which wraps them to the terminal.
"""

import argparse
import ast
import dataclasses
import inspect
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from pathlib import Path
from textwrap import dedent
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints, is_typeddict

from pydantic.fields import FieldInfo

import kgeflow
import kgeflow.plugins
import kgeflow.tasks
import kgeflow.testing
from kgeflow.exporting import ExportReport
from kgeflow.flows.cli import dglke
from kgeflow.flows.cli.arguments import build_parser
from kgeflow.flows.compat.importing import ImportReport
from kgeflow.flows.compat.rotate.running import RotateReport
from kgeflow.flows.deployment.deploy import DeployReport
from kgeflow.flows.deployment.worker import PoolWorkerReport
from kgeflow.flows.pipeline import pipeline
from kgeflow.flows.search import search
from kgeflow.flows.serve.service import ServeReport
from kgeflow.models.definitions import MODELS
from kgeflow.settings.derived import GraphSize, resolve
from kgeflow.settings.recipes import Recipe
from kgeflow.settings.schema import FIELDS, Settings
from kgeflow.tasks.registry.champions import ChampionChange
from kgeflow.tasks.store.pruning import PruneReport

NOTICE = "<!-- Generated from the code by `make reference`. Edit the code, not this page. -->"
LINE_LENGTH = 100

# What each command prints with --json.
RESULTS: dict[str, Any] = {
    "run": kgeflow.RunResult,
    "search": kgeflow.SearchResult,
    "ingest": kgeflow.IngestReport,
    "plan": kgeflow.PlanReport,
    "train": kgeflow.TrainReport,
    "refine": kgeflow.RefineReport,
    "index": kgeflow.IndexReport,
    "extend": kgeflow.ExtendReport,
    "rules": list[kgeflow.Rule],
    "evaluate": kgeflow.EvaluationReport,
    "predict": list[kgeflow.Prediction],
    "similar": list[kgeflow.Neighbour],
    "score": list[kgeflow.Prediction],
    "recommend": kgeflow.RecommendReport,
    "export": ExportReport,
    "serve": ServeReport,
    "deploy": DeployReport,
    "worker": PoolWorkerReport,
    "promote": ChampionChange,
    "rollback": ChampionChange,
    "prune": PruneReport,
    "doctor": kgeflow.DoctorReport,
    "import": ImportReport,
    "rotate": RotateReport,
    "recipes": list[Recipe],
    "completion": str,
}
COMMON_FLAGS = ("--help", "--json", "--verbose")
JSON_TYPES = {
    bool: "boolean",
    int: "integer",
    float: "number",
    str: "string",
    Path: "path",
    NoneType: "null",
}

EXAMPLE_GRAPHS = {
    "UMLS": GraphSize(entities=135, train_triples=5_216, valid_triples=652),
    "FB15k-237": GraphSize(entities=14_541, train_triples=272_115, valid_triples=17_535),
}
ONE_CPU_WORKER = {"train.workers": 1, "train.device": "cpu"}

COMMANDS_INTRODUCTION = """\
Every `kgeflow` command also takes these flags. A flag may be shortened to any prefix that no other
flag of the command has. `kgeflow --version` prints the version.

| flag | meaning |
| --- | --- |
| `--json` | Print the result as one JSON value on standard output. |
| `--verbose` | Log more, with tracebacks and Prefect's log. |
| `-h`, `--help` | Print the command's help. |

Progress and logs go to standard error. The exit status is 2 for a mistake in the input, 3 for a
held version under `run --fail-if-held`, and 1 for any other failure. The keys for `--set` are in
[Settings](settings.md)."""

DGLKE_INTRODUCTION = """\
These programs have the names and the flags of DGL-KE's, so that its scripts run unchanged. Each
also takes `--verbose` and `--help`."""

TASKS_INTRODUCTION = """\
These are for Prefect flows of your own.
[Use kgeflow from Python](../guides/python.md#in-your-own-flow) has examples."""

SETTINGS_INTRODUCTION = """\
You need not set anything: kgeflow chooses values that suit the graph. For more accuracy, raise
`train.epochs` and `model.dim` first. For less time, lower `negatives.count`.

Settings come from `--recipe NAME`, then `--config FILE`, then each `--set key=value`, and the last
wins. In Python they are a mapping with dotted or nested keys. An unknown key is an error that names
the nearest one. A file for `--config` is TOML:

```toml
model.name = "RotatE"

[train]
epochs = 20
```

A setting that you give is used as given, and one that the model has no use for is accepted. Those
marked *derived* are filled in afterwards, to suit the model, the loss, the optimiser and the size
of the graph: see [the examples](#examples-of-derived-values). `train.workers` also follows the
cores and GPUs. Short trial runs (`train.trials`) may then change `regularizer.weight`, `model.dim`
and the length of the run. A model's `model.json` has every value that it was trained with."""


# Markdown


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    def line(cells: Sequence[str]) -> str:
        return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"

    return "\n".join(map(line, [header, ["---"] * len(header), *rows]))


def code_block(language: str, text: str) -> str:
    return f"```{language}\n{text}\n```"


def link_to(heading: str) -> str:
    return f"[`{heading}`](#{heading.replace(' ', '-')})"


def format_value(value: object) -> str:
    if value is None:
        return "unset"
    if isinstance(value, bool):
        return f"`{str(value).lower()}`"
    return f"`{value:.4g}`" if isinstance(value, float) else f"`{value}`"


def one_line(text: str) -> str:
    return " ".join(text.split())


# Docstrings, in Google's style


def syntax_of(definition: Any) -> Any:
    """The syntax tree of a function or a class."""
    return ast.parse(dedent(inspect.getsource(definition))).body[0]


def split_docstring(node: Any) -> list[tuple[str, str]]:
    """The parts of a docstring as (title, text), as in ("Args", ...). Prose has no title."""
    section = r"(?m)^([A-Z][a-z]+):\n((?:    .*\n|\n(?=    ))+)"
    first, *rest = re.split(section, (ast.get_docstring(node) or "") + "\n")
    parts = [("", first)]
    for title, body, prose in zip(rest[::3], rest[1::3], rest[2::3], strict=True):
        parts += [(title, dedent(body)), ("", prose)]
    return [(title, text.strip("\n")) for title, text in parts if text.strip()]


def parse_entries(text: str) -> dict[str, str]:
    """The `name: meaning` entries of a section, whose further lines are indented."""
    entries = (entry.partition(":") for entry in re.split(r"\n(?=\S)", text))
    return {name: one_line(meaning) for name, _, meaning in entries}


def attribute_meanings(cls: type) -> dict[str, str]:
    """What a class and its bases say of each attribute: in a docstring, or in a comment."""
    meanings = {}
    for base in reversed(cls.__mro__):
        if base.__module__.startswith("kgeflow"):
            meanings |= re.findall(r"(?m)^    (\w+): .*?  # (.+)$", inspect.getsource(base))
            for title, text in split_docstring(syntax_of(base)):
                if title == "Attributes":
                    for names, meaning in parse_entries(text).items():
                        meanings |= dict.fromkeys(names.split(", "), meaning)
    return meanings


def describe_docstring(node: Any) -> Iterator[str]:
    """All but the attributes, which `describe_class` lists with their types."""
    for title, text in split_docstring(node):
        if title in ("Args", "Raises"):
            rows = [[f"`{name}`", meaning] for name, meaning in parse_entries(text).items()]
            yield table(["argument" if title == "Args" else "raises", "meaning"], rows)
        elif title.startswith("Example"):
            yield code_block("python", text)
        elif title != "Attributes":
            yield f"**{title}:** {text}" if title else text


# commands.md


def actions_of(parser: argparse.ArgumentParser) -> list[argparse.Action]:
    """The arguments that the help shows. argparse has no public way to list them."""
    return [action for action in parser._actions if action.help != argparse.SUPPRESS]


def spell(action: argparse.Action) -> str:
    """An argument as it is typed."""
    value = str(action.metavar or action.dest.upper())
    if not action.option_strings:
        return f"[{value}]" if action.nargs == "?" else value
    flags = ", ".join(action.option_strings)
    if action.nargs == 0:
        return flags
    return f"{flags} {value}..." if action.nargs == "+" else f"{flags} {value}"


def describe_argument(action: argparse.Action) -> list[str]:
    meaning = (action.help or "").replace("%%", "%").replace("*", r"\*")
    if action.choices:
        meaning += f". One of {', '.join(map(format_value, action.choices))}"
    return [f"`{spell(action)}`", meaning]


def describe_parser(name: str, parser: argparse.ArgumentParser) -> Iterator[str]:
    actions = [a for a in actions_of(parser) if set(a.option_strings).isdisjoint(COMMON_FLAGS)]
    positional = [spell(a) for a in actions if not a.option_strings]
    required = [spell(a) for a in actions if a.option_strings and a.required]
    yield f"### {name}"
    yield code_block("text", " ".join([name, *positional, *required, "[OPTIONS]"]))
    yield parser.description or ""
    if actions:
        yield table(["argument", "meaning"], map(describe_argument, actions))
    if parser.epilog:
        yield parser.epilog


def is_record(kind: Any) -> bool:
    return dataclasses.is_dataclass(kind) or is_typeddict(kind)


def json_type(kind: Any) -> str:
    origin = get_origin(kind)
    if origin in (Union, UnionType):
        return " or ".join(map(json_type, get_args(kind)))
    if origin is Literal:
        return ", ".join(f'`"{choice}"`' for choice in get_args(kind))
    return "list" if origin in (list, tuple) else JSON_TYPES.get(kind, "object")


def json_keys(kind: Any, path: str = "") -> Iterator[list[str]]:
    """A row for each key of the records in a type. `a[].b` is in a list, and `a.*.b` in a map."""
    origin = get_origin(kind)
    if origin is list:
        yield from json_keys(get_args(kind)[0], path and f"{path}[]")
    elif origin is dict:
        yield from json_keys(get_args(kind)[1], f"{path}.*")
    elif origin in (Union, UnionType):
        yield from json_keys(get_args(kind)[0], path)
    elif path and is_record(kind) and kind in RESULTS.values():
        command = next(name for name, result in RESULTS.items() if result is kind)
        yield [f"`{path}.*`", "", f"The keys of {link_to(f'kgeflow {command}')}."]
    elif is_record(kind):
        meanings = attribute_meanings(kind)
        hints = get_type_hints(kind)
        for name in hints if is_typeddict(kind) else [f.name for f in dataclasses.fields(kind)]:
            key = f"{path}.{name}".removeprefix(".")
            yield [f"`{key}`", json_type(hints[name]), meanings.get(name, "")]
            yield from json_keys(hints[name], key)


def commands_page() -> Iterator[str]:
    [subcommands] = [action for action in actions_of(build_parser()) if action.choices]
    parsers: Any = subcommands.choices
    summaries = [
        [link_to(f"kgeflow {name}"), parser.description.partition("\n")[0]]
        for name, parser in parsers.items()
    ]
    yield from ["# Commands", table(["command", "what it does"], summaries)]
    yield from ["## kgeflow", COMMANDS_INTRODUCTION]
    for name, parser in parsers.items():
        yield from describe_parser(f"kgeflow {name}", parser)
        result = RESULTS[name]
        if result is str:
            yield "With `--json`, it prints the same text as one string."
            continue
        shape = "a list of objects" if get_origin(result) is list else "an object"
        yield f"With `--json`, it prints {shape} with these keys:"
        rows = list(json_keys(result))
        if any(meaning for *_, meaning in rows):
            yield table(["key", "type", "meaning"], rows)
        else:
            yield table(["key", "type"], [row[:2] for row in rows])
    yield from ["## DGL-KE's programs", DGLKE_INTRODUCTION]
    for name, program in vars(dglke).items():
        if isinstance(program, dglke.Program):
            yield from describe_parser(f"dglke_{name}", program.build_parser())


# python.md


def format_signature(name: str, function: ast.FunctionDef) -> str:
    def parameter(argument: ast.arg, default: ast.expr | None = None, stars: str = "") -> str:
        text = stars + argument.arg
        if argument.annotation:
            text += f": {ast.unparse(argument.annotation)}"
        return f"{text} = {ast.unparse(default)}" if default else text

    declared = function.args
    defaults = [None] * (len(declared.args) - len(declared.defaults)) + declared.defaults
    parameters = list(map(parameter, declared.args, defaults))
    if declared.vararg:
        parameters.append(parameter(declared.vararg, stars="*"))
    elif declared.kwonlyargs:
        parameters.append("*")
    parameters += map(parameter, declared.kwonlyargs, declared.kw_defaults)
    if declared.kwarg:
        parameters.append(parameter(declared.kwarg, stars="**"))
    parameters = [each for each in parameters if each != "self"]

    returns = f" -> {ast.unparse(function.returns)}" if function.returns else ""
    signature = f"{name}({', '.join(parameters)}){returns}"
    if len(signature) <= LINE_LENGTH:
        return signature
    return "\n".join([f"{name}(", *(f"    {each}," for each in parameters), f"){returns}"])


def describe_function(name: str, node: ast.FunctionDef) -> Iterator[str]:
    yield code_block("python", format_signature(name, node))
    yield from describe_docstring(node)


def describe_class(cls: type) -> Iterator[str]:
    node = syntax_of(cls)
    if bases := [name for name in map(ast.unparse, node.bases) if name != "ShownAsFacts"]:
        yield f"A subclass of {', '.join(f'`{name}`' for name in bases)}."
    yield from describe_docstring(node)

    meanings = attribute_meanings(cls)
    attributes = []
    methods = []
    for member in node.body:
        if isinstance(member, ast.AnnAssign):
            attributes.append((ast.unparse(member.target), member.annotation, None))
        elif isinstance(member, ast.FunctionDef) and not member.name.startswith("_"):
            decorators = " ".join(map(ast.unparse, member.decorator_list))
            if "property" in decorators:
                attributes.append((member.name, member.returns, ast.get_docstring(member)))
            elif not decorators:  # class methods are how kgeflow itself makes the object
                methods.append(member)
    if attributes:
        rows = [
            [f"`{name}`", f"`{ast.unparse(kind)}`", one_line(own or meanings.get(name, ""))]
            for name, kind, own in attributes
        ]
        yield table(["attribute", "type", "meaning"], rows)
    for method in methods:
        name = f"{cls.__name__}.{method.name}"
        yield f"#### {name}"
        yield from describe_function(name, method)


def python_page() -> Iterator[str]:
    public = {name: getattr(kgeflow, name) for name in kgeflow.__all__}
    classes = {name: each for name, each in public.items() if inspect.isclass(each)}
    yield from ["# Python API", inspect.cleandoc(kgeflow.__doc__ or ""), "## Functions"]
    for name, function in public.items():
        if name not in classes:
            yield f"### {name}"
            yield from describe_function(f"kgeflow.{name}", syntax_of(function))
    for heading, are_errors in {"Classes": False, "Errors": True}.items():
        yield f"## {heading}"
        for name, cls in classes.items():
            if issubclass(cls, Exception) == are_errors:
                yield f"### {name}"
                yield from describe_class(cls)
    yield from ["## For a model of your own", inspect.cleandoc(kgeflow.plugins.__doc__ or "")]
    yield from ["### plugins.Definition", *describe_class(kgeflow.plugins.Definition)]
    numbers = kgeflow.plugins.Numbers
    members = [[f"`{name}`", meaning] for name, meaning in attribute_meanings(numbers).items()]
    yield from ["### plugins.Numbers", table(["member", "meaning"], members)]
    yield "### testing.check_model"
    check = syntax_of(kgeflow.testing.check_model)
    yield from describe_function("kgeflow.testing.check_model", check)


# tasks.md


def tasks_page() -> Iterator[str]:
    yield from ["# The flows and their tasks", TASKS_INTRODUCTION, "## The flows"]
    for flow in (pipeline.fn, search.fn):
        yield f"### {flow.__name__}"
        yield from describe_function(f"{flow.__module__}.{flow.__name__}", syntax_of(flow))
    yield from ["## The tasks", (kgeflow.tasks.__doc__ or "").partition("\n\n")[2].strip()]
    for name in kgeflow.tasks.__all__:
        public = getattr(kgeflow.tasks, name)
        yield f"### {name}"
        yield from describe_function(f"tasks.{name}", syntax_of(getattr(public, "fn", public)))


# settings.md


def describe_setting(key: str, field: FieldInfo) -> list[str]:
    default = "*derived*" if field.is_required() else format_value(field.default)
    meaning = field.description or ""
    if get_origin(field.annotation) is Literal:
        meaning = f"One of {', '.join(map(format_value, get_args(field.annotation)))}. {meaning}"
    return [f"`{key}`", default, meaning]


def derived_examples() -> str:
    columns = {
        f"{model} on {name}": resolve({"model.name": model} | ONE_CPU_WORKER, graph).flat()
        for model in ("ComplEx", "RotatE")
        for name, graph in EXAMPLE_GRAPHS.items()
    }
    rows = [
        [f"`{key}`", *(format_value(column[key]) for column in columns.values())]
        for key, field in FIELDS.items()
        if field.is_required()
    ]
    return table(["with one CPU worker", *columns], rows)


def settings_page() -> Iterator[str]:
    yield from ["# Settings", SETTINGS_INTRODUCTION]
    for section, keys in groupby(FIELDS, key=lambda key: key.partition(".")[0]):
        yield f"## {section}"
        yield from describe_docstring(syntax_of(Settings.model_fields[section].annotation))
        yield table(["key", "default", "meaning"], [describe_setting(k, FIELDS[k]) for k in keys])
    models = [[model.name, model.formula, model.paper] for model in MODELS.values()]
    yield from ["## The models", table(["name", "score of (h, r, t)", "paper"], models)]
    yield from ["## Examples of derived values", derived_examples()]


PAGES = {
    "commands.md": commands_page,
    "python.md": python_page,
    "settings.md": settings_page,
    "tasks.md": tasks_page,
}


def main() -> None:
    folder = Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parent
    for name, page in PAGES.items():
        text = NOTICE + "\n" + "\n\n".join(page()) + "\n"
        (folder / name).write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main()
