"""The commands that use a trained model. A command's docstring is its help."""

import logging
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import kgeflow
from kgeflow.data.ingest.options import IngestOptions
from kgeflow.display import escape
from kgeflow.errors import InputError
from kgeflow.flows.cli.text import Outcome

if TYPE_CHECKING:
    from kgeflow.inference.predictor import BatchPredictor, Options, Ranking
    from kgeflow.inference.resolver import LabelResolver

Row = dict[str, Any]
TRIPLE = ("head", "relation", "tail")


def predict(arguments: Namespace) -> Outcome:
    """Complete a triple: give two of its head, relation and tail, and get the third.

    It prints a tab-separated line for each answer, best first. A higher score is more plausible.
    A refined model adds a `probability`, and may put an answer with a lower score first.

    With `--queries`, each row starts with the number of its `query`, and a query with an unknown
    label gets one row with an `error`. Names, from the model or from `--names`, are added as
    `head_name` and so on.
    """
    from kgeflow.data.ingest.readers.label_lists import read_queries

    single = [getattr(arguments, part) for part in TRIPLE]
    if arguments.queries and single.count(None) < len(TRIPLE):
        raise InputError("Give either --queries, or two of --head, --relation and --tail.")
    queries = read_queries(arguments.queries, TRIPLE) if arguments.queries else [single]
    options = _search_options(arguments)._replace(
        exclude_known=arguments.exclude_known,
        allow_self=arguments.allow_self,
        embeddings_only=arguments.embeddings_only,
        min_probability=arguments.min_probability,
        explain=arguments.explain,
        any_type=arguments.any_type,
        exact=arguments.exact,
    )
    predictor = _open_predictor(arguments, arguments.device)
    answers = predictor.completions(queries, options)
    templates = [dict(zip(TRIPLE, query, strict=True)) for query in queries]
    _warn(predictor.warning(templates, answers))
    return _answer_rows(templates, answers, predictor.resolver, is_batch=bool(arguments.queries))


def similar(arguments: Namespace) -> Outcome:
    """List the entities whose embeddings are nearest to an entity's, by cosine.

    It prints a tab-separated line for each, best first. With `--queries`, each row starts with the
    number of its `query` and the entity that it is `near`, and an unknown label gets one row with
    an `error`. A name is added as `entity_name`.
    """
    from kgeflow.data.ingest.readers.label_lists import read_labels

    if (arguments.entity is None) == (arguments.queries is None):
        raise InputError("Give either an ENTITY, or a file of them as --queries.")
    entities = read_labels(arguments.queries) if arguments.queries else [arguments.entity]
    options = _search_options(arguments)
    predictor = _open_predictor(arguments, arguments.device)
    answers = predictor.neighbours(entities, options)
    _warn(predictor.warning([{"entity": entity} for entity in entities], answers))
    templates: list[Row] = [{"entity": None}]
    if arguments.queries:
        templates = [{"near": entity, "entity": None} for entity in entities]
    return _answer_rows(templates, answers, predictor.resolver, is_batch=bool(arguments.queries))


def score(arguments: Namespace) -> Outcome:
    """Say how plausible each triple in a file is.

    It prints a tab-separated line for each, in the file's order. A higher score is more plausible.
    A model that was refined with `--false` adds a `plausibility`, from 0 to 1. A triple with an
    unknown label gets no score, and an `error`. Names are added as `head_name` and so on.
    """
    from kgeflow.data.ingest.stage import list_triples

    triples = list_triples(arguments.file, **ingest_options(arguments))
    if not triples:
        raise InputError(f"{arguments.file} holds no triples. Put one on each line.")
    predictor = _open_predictor(arguments, "cpu")
    scores = predictor.judgements(triples)
    errors = [each for each in scores if isinstance(each, InputError)]
    if len(errors) == len(scores):
        raise InputError(f"No triple of {arguments.file} can be scored. {errors[0]}")
    queries = [dict(zip(TRIPLE, triple, strict=True)) for triple in triples]
    _warn(predictor.warning(queries, scores))
    _warn(errors and f"{len(errors):,} of {len(scores):,} triples have no score. {errors[0]}")
    resolver = predictor.resolver
    return _outcome([_row(*each, resolver) for each in zip(queries, scores, strict=True)], resolver)


def recommend(arguments: Namespace) -> Outcome:
    """Write the best new links, or the nearest neighbours, of every entity to a file.

    Each entity gets the links that `predict --exclude-known` gives it, in the columns `head`,
    `relation`, `tail`, `rank`, `score` and, from a refined model, `probability`. With `--similar`
    the columns are `entity`, `neighbour`, `rank` and `score`.
    """
    from kgeflow.data.ingest.readers.label_lists import read_labels

    report = kgeflow.recommend(
        arguments.model,
        arguments.out,
        arguments.relation,
        similar=arguments.similar,
        side=arguments.side,
        top=arguments.top,
        entities=read_labels(arguments.queries) if arguments.queries else None,
        candidates=read_labels(arguments.candidates) if arguments.candidates else None,
        allow_self=arguments.allow_self,
        keep_known=arguments.keep_known,
        embeddings_only=arguments.embeddings_only,
        min_probability=arguments.min_probability,
        type=arguments.type,
        any_type=arguments.any_type,
        exact=arguments.exact,
        names=_read_names(arguments),
        device=arguments.device,
    )
    return report, f"Wrote {report.rows:,} rows for {report.queries:,} queries to {report.path}"


def rules(arguments: Namespace) -> Outcome:
    """List the best rules that a refined model has mined: those that are confident and short.

    It prints a tab-separated line for each: its relation, the rule, its confidence and its support.
    """
    predictor = _open_predictor(arguments, "cpu")
    found = predictor.rules(arguments.relation, arguments.top)
    return _outcome(list(map(asdict, found)), predictor.resolver)


def export(arguments: Namespace) -> Outcome:
    """Write a model's embeddings, with their labels, in a format that other tools read."""
    from kgeflow import exporting
    from kgeflow.flows.compat.dglke.folder import export_format
    from kgeflow.loading import model_folder

    misplaced = arguments.names if arguments.format == "dglke" else arguments.dataset
    if misplaced:
        raise InputError("Only --format dglke takes --dataset, and only the others take --names.")
    names = _read_names(arguments)
    formats = exporting.FORMATS | {"dglke": export_format(arguments.dataset or "kgeflow")}
    folder = model_folder(arguments.model)
    report = exporting.export(folder, arguments.out, arguments.format, names, formats)
    return report, f"Wrote {', '.join(report.files)} to {report.path}"


def ingest_options(arguments: Namespace) -> dict[str, Any]:
    """Those of the options of ingestion that the command has, and that were given."""
    options = {name: getattr(arguments, name, None) for name in IngestOptions.model_fields}
    return {name: value for name, value in options.items() if value is not None}


def _open_predictor(arguments: Namespace, device: str) -> "BatchPredictor":
    from kgeflow.inference.predictor import BatchPredictor
    from kgeflow.loading import open_model, search_device_for

    names = _read_names(arguments)
    return BatchPredictor(open_model(arguments.model).with_names(names), search_device_for(device))


def _search_options(arguments: Namespace) -> "Options":
    from kgeflow.data.ingest.readers.label_lists import read_labels
    from kgeflow.inference.predictor import Options

    candidates = read_labels(arguments.candidates) if arguments.candidates else None
    return Options(arguments.top, candidates, type=arguments.type)


def _warn(warning: object) -> None:
    if warning:
        logging.getLogger("kgeflow").warning("warning: %s", warning)


def _read_names(arguments: Namespace) -> dict[str, str]:
    from kgeflow.data.ingest.readers.label_lists import read_names

    return read_names(arguments.names)


def _answer_rows(
    templates: Sequence[Row],
    answers: Sequence["Ranking | InputError"],
    resolver: "LabelResolver",
    is_batch: bool,
) -> Outcome:
    """Make a row for each answer, by putting its label where its query's template has None.

    In a batch, a query with a mistake gets a row with the error, and the others are answered.
    """
    rows = []
    for number, (template, answer) in enumerate(zip(templates, answers, strict=True), 1):
        query = {"query": number} if is_batch else {}
        if isinstance(answer, InputError):
            if not is_batch:
                raise answer
            rows.append(query | _row(template, answer, resolver))
            continue
        for found in answer:
            labels = {key: found.label if own is None else own for key, own in template.items()}
            rows.append(query | _row(labels, found.figures, resolver))
    return _outcome(rows, resolver)


def _row(labels: Row, figures: Row | InputError, resolver: "LabelResolver") -> Row:
    labels = resolver.to_labels(labels)
    if isinstance(figures, InputError):
        return labels | {"score": None, "error": str(figures)}
    # The probability comes last in a line, so that a script finds the other cells in their places.
    return labels | {"score": figures["score"]} | resolver.names_of(labels) | figures


def _outcome(rows: list[Row], resolver: "LabelResolver") -> Outcome:
    lines = []
    for row in rows:
        cells = [_format_cell(key, value) for key, value in row.items() if key != "reasons"]
        lines.append("\t".join(cells))
        for reason in row.get("reasons", ()):
            lines += _describe_reason(reason, resolver)
    return rows, "\n".join(lines)


def _describe_reason(reason: Row, resolver: "LabelResolver") -> list[str]:
    confidence = "" if reason["confidence"] is None else f" (confidence {reason['confidence']:.2f})"
    triples = map(resolver.in_words, reason["triples"])
    return [f"  {escape(reason['rule'])}{confidence}", *(f"    {escape(each)}" for each in triples)]


def _format_cell(key: str, value: object) -> str:
    if value is None:
        return ""
    if isinstance(value, float):
        return f"{value:.4f}"
    return str(value) if key == "error" else escape(str(value))  # an error has quoted its labels
