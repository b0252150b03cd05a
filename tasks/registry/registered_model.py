"""The entry point of a registered model. MLflow stores this file and runs it on loading.

It must not import kgeflow: the code that predicts is the copy that was packaged with the tables.
"""

import json
import os
import sys
import types
import uuid
from collections.abc import Callable, Iterable
from importlib import import_module
from typing import Any

import pandas as pd
from mlflow.models import set_model
from mlflow.pyfunc.model import PythonModel, PythonModelContext

Query = dict[str, str | None]  # an input row's labels, by column
Cells = dict[str, Any]  # an output row's values, by column
Answer = Cells | Exception

INPUT_COLUMNS = {
    "score": ["head", "relation", "tail"],
    "complete": ["head", "relation", "tail"],
    "similar": ["entity"],
    "embed": ["entity", "relation"],
}
OUTPUT_COLUMNS = {
    "score": ["score"],
    "complete": ["labels", "scores"],
    "similar": ["labels", "scores"],
    "embed": ["embedding"],
}
# A row may describe its own entity, which is the first of these that it has and the model lacks.
DESCRIBED_ROLES = ("entity", "head", "tail")
TRIPLES_EXAMPLE = '[["new_customer", "bought", "tent"]]'
SERVING_VARIABLE = "__pyfunc_model_path__"  # set by `mlflow models serve`


class Embeddings(PythonModel):
    """An MLflow model that scores and completes triples, and looks up entities, by label."""

    def load_context(self, context: PythonModelContext) -> None:
        # The packaged code gets a name of its own, so that models from different releases, and
        # kgeflow itself, can share a process.
        package = types.ModuleType(f"kgeflow_engine_{uuid.uuid4().hex}")
        package.__path__ = [context.artifacts["engine"]]
        sys.modules[package.__name__] = package
        self._engine = import_module(".inference.predictor", package.__name__)
        self._extender = import_module(".inference.extension.extender", package.__name__)
        self._inputs = import_module(".inference.extension.inputs", package.__name__)
        model = self._engine.StoredModel.open(context.artifacts["model"])
        self._predictor = self._engine.BatchPredictor(model)
        self._predictor.warm_up()
        self._model = model
        self._is_served = SERVING_VARIABLE in os.environ
        if self._is_served:
            _patch_csv_parser()

    def predict(
        self,
        context: PythonModelContext,
        model_input: pd.DataFrame,
        params: dict[str, Any] | None = None,
    ) -> pd.DataFrame:
        """Return one row for each row given. One that cannot be answered says why in `error`.

        If a row asks about an untrained label, there is a column `warning` too. The
        columns `triples` and `description` add new entities, for this call alone.
        """
        params = params or {}
        task = params.get("task", "score")
        if task not in OUTPUT_COLUMNS:
            raise ValueError(f"There is no task {task!r}. Use one of {list(OUTPUT_COLUMNS)}.")
        if model_input.columns.empty:  # MLflow has dropped those that the signature lacks
            raise ValueError(
                "Give a DataFrame with some of the columns head, relation, tail, entity."
            )
        parsed = [_parse_row(model_input.columns, row) for row in model_input.to_numpy(object)]
        parsed, predictor = self._with_new_entities(parsed)
        queries = [_select(row, task) for row in parsed if isinstance(row, dict)]
        answered = zip(queries, self._answer(predictor, task, params, queries), strict=True)

        rows = []
        for row in parsed:
            query, answer = next(answered) if isinstance(row, dict) else ({}, row)
            if isinstance(answer, Exception):
                rows.append({"error": str(answer)})
            else:
                rows.append(answer | {"warning": predictor.warning([query], [answer])})
        has_warnings = any(row.get("warning") for row in rows)
        columns = [
            *self._output_columns(predictor, task, params),
            "error",
            *["warning"] * has_warnings,
        ]
        cells = [list(map(row.get, columns)) for row in rows]
        result = pd.DataFrame(cells, model_input.index, columns, dtype=object)
        if task == "score" and not self._is_served:  # JSON has no NaN, so over HTTP it stays null
            return result.astype(
                dict.fromkeys(self._output_columns(predictor, task, params), float)
            )
        return result

    def _with_new_entities(
        self, rows: list[Query | Exception]
    ) -> tuple[list[Query | Exception], Any]:
        """Return the rows or their errors, and a predictor that knows what they describe."""
        checked: list[Query | Exception] = []
        triples: list[Any] = []
        described: dict[str, Query] = {}
        for row in rows:
            try:
                if isinstance(row, dict):
                    own = self._read_triples(row)
                    described |= self._read_description(row)
                    triples += own
                checked.append(row)
            except self._engine.InputError as error:
                checked.append(error)
        if not (triples or described):
            return checked, self._predictor
        entities = self._inputs.entities_table(described.values())
        extension = self._extender.extend_model(self._model, triples, entities, fit_untrained=True)
        return checked, self._engine.BatchPredictor(extension.model)

    def _read_triples(self, row: Query) -> list[Any]:
        try:
            triples = json.loads(row.get("triples") or "[]")
        except (ValueError, RecursionError):
            triples = None
        if not isinstance(triples, list):
            raise self._engine.InputError(f"Write `triples` as JSON, as in {TRIPLES_EXAMPLE}.")
        return list(self._inputs.labelled_triples(self._model, triples))

    def _read_description(self, row: Query) -> dict[str, Query]:
        if "description" not in row:
            return {}
        resolver = self._predictor.resolver
        labels = map(resolver.label_of, filter(None, map(row.get, DESCRIBED_ROLES)))
        new = [label for label in labels if not resolver.has_trained(label)]
        if len(new) > 1:
            raise self._engine.InputError("Describe one new entity in a row, and not two.")
        return {label: {"id": label, "description": row["description"]} for label in new}

    def _output_columns(self, predictor: Any, task: str, params: dict[str, Any]) -> list[str]:
        is_refined = self._model.is_refined and not params.get("embeddings_only")
        further = {
            "names": "labels" in OUTPUT_COLUMNS[task]
            and predictor.resolver.name_columns(["entity"]),
            "plausibility": task == "score" and self._model.has_plausibility,
            "probabilities": task == "complete" and is_refined,
            "reasons": task == "complete" and params.get("explain"),
        }
        return [*OUTPUT_COLUMNS[task], *filter(further.get, further)]

    def _answer(
        self, predictor: Any, task: str, params: dict[str, Any], queries: list[Query]
    ) -> list[Answer]:
        options = self._engine.Options(
            top=params.get("top_k", 10),
            candidates=params.get("candidates") or None,
            exclude_known=params.get("exclude_known", False),
            allow_self=params.get("allow_self", False),
            embeddings_only=params.get("embeddings_only", False),
            min_probability=params.get("min_probability", 0.0),
            explain=params.get("explain", False),
            type=params.get("type") or None,
            any_type=params.get("any_type", False),
            exact=params.get("exact", False),
        )
        labels = [tuple(query.values()) for query in queries]
        try:
            if task == "score":
                return list(predictor.judgements(labels))
            if task == "complete":
                return _to_cells(predictor.completions(labels, options), _split_ranking)
            if task == "similar":
                entities = [entity for [entity] in labels]
                return _to_cells(predictor.neighbours(entities, options), _split_ranking)
            embeddings = predictor.embeddings(labels)
            return _to_cells(embeddings, lambda row: {"embedding": row.tolist()})
        except self._engine.InputError as error:  # a mistake in the params fails every row
            return [error] * len(queries)


def _parse_row(columns: Iterable[str], values: Iterable[object]) -> Query | Exception:
    """Return a row's labels, without the empty and missing ones, or else what is wrong with it."""
    query = {}
    for column, value in zip(columns, values, strict=True):
        if isinstance(value, str):
            query[column] = value
        elif pd.isna(value) is not True:  # for a list, it returns an array
            return ValueError(f"{column} holds {value!r}. Give a DataFrame of text labels.")
    return {column: label for column, label in query.items() if label}


def _select(row: Query, task: str) -> Query:
    return {column: row.get(column) for column in INPUT_COLUMNS[task]}


def _to_cells(results: list[Any], convert: Callable[[Any], Cells]) -> list[Answer]:
    return [result if isinstance(result, Exception) else convert(result) for result in results]


def _split_ranking(ranking: list[Any]) -> Cells:
    figures = [answer.figures for answer in ranking]
    return {
        "labels": [answer.label for answer in ranking],
        "names": [answer.name or answer.label for answer in ranking],
        "scores": [own["score"] for own in figures],
        "probabilities": [own.get("probability") for own in figures],
        "reasons": [own.get("reasons") for own in figures],
    }


def _patch_csv_parser() -> None:
    """Make MLflow's scoring server keep labels such as NA and null in a text/csv request.

    There is no other way. The server calls `pandas.read_csv` with only the signature's dtypes, and
    has no option or hook for it. By the time `predict` is called, those labels and empty cells
    have all become the same missing value. Only a process that serves this model is patched.
    """

    def parse_csv_input(csv_input: Any, schema: object = None) -> pd.DataFrame:
        return pd.read_csv(csv_input, dtype="string", keep_default_na=False)

    vars(import_module("mlflow.pyfunc.scoring_server"))["parse_csv_input"] = parse_csv_input


set_model(Embeddings())
