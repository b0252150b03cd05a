"""The entry point of a registered model. MLflow stores this file and runs it on loading.

It must not import kgeflow: the code that scores is the copy that was packaged with the tables.
"""

import math
import sys
import types
import uuid
from collections.abc import Callable, Iterable
from importlib import import_module
from typing import Any

import pandas as pd
from mlflow.models import set_model
from mlflow.pyfunc.model import PythonModel, PythonModelContext

Row = dict[str, str]  # the columns that have a value
Answer = dict[str, Any]
TRIPLE = ("head", "relation", "tail")


class Embeddings(PythonModel):
    def load_context(self, context: PythonModelContext) -> None:
        # Under a name of its own, so that models from different releases can share a process.
        engine = types.ModuleType(f"kgeflow_engine_{uuid.uuid4().hex}")
        engine.__path__ = [context.artifacts["engine"]]
        sys.modules[engine.__name__] = engine
        inference = import_module(".inference.model", engine.__name__)
        self._mistake: type[Exception] = inference.InputError
        self._model = inference.Model(inference.StoredModel.open(context.artifacts["model"]))

    def predict(
        self,
        context: PythonModelContext,
        model_input: pd.DataFrame,
        params: dict[str, Any] | None = None,
    ) -> pd.DataFrame:
        """One row for each row given. A row that cannot be answered says why in `error`."""
        options = {"task": "score", "top_k": 10} | (params or {})
        tasks: dict[object, tuple[Callable[[Row, Any], Answer], Answer]] = {
            "score": (self._score, {"score": math.nan}),
            "complete": (self._complete, {"labels": None, "scores": None}),
            "similar": (self._similar, {"labels": None, "scores": None}),
            "embed": (self._embed, {"embedding": None}),
        }
        if options["task"] not in tasks:
            raise ValueError(f"There is no task {options['task']!r}. Use one of {list(tasks)}.")
        answer, no_answer = tasks[options["task"]]

        if model_input.columns.empty:  # MLflow has dropped those that the signature lacks
            raise ValueError(
                "Give a DataFrame with some of the columns head, relation, tail, entity."
            )

        answers: list[Answer] = []
        errors: list[str | None] = []
        for values in model_input.to_numpy(object):
            try:
                answers.append(answer(self._row(model_input.columns, values), options["top_k"]))
                errors.append(None)
            except self._mistake as mistake:
                answers.append(no_answer)
                errors.append(str(mistake))
        result = pd.DataFrame(answers, index=model_input.index, columns=list(no_answer))
        return result.assign(error=pd.Series(errors, index=model_input.index, dtype=object))

    def _row(self, columns: Iterable[str], values: Iterable[object]) -> Row:
        row = {}
        for column, value in zip(columns, values, strict=True):
            if isinstance(value, str):
                row[column] = value
            elif pd.isna(value) is not True:
                raise self._mistake(f"{column} holds {value!r}. Give a DataFrame of text labels.")
        return {column: label for column, label in row.items() if label}

    def _score(self, row: Row, _: int) -> Answer:
        return {"score": float(self._model.score([self._needs(row, *TRIPLE)])[0])}

    def _complete(self, row: Row, top: int) -> Answer:
        found = self._model.predict(*map(row.get, TRIPLE), top=top)
        [missing] = (part for part in TRIPLE if part not in row)
        return {"labels": [getattr(p, missing) for p in found], "scores": [p.score for p in found]}

    def _similar(self, row: Row, top: int) -> Answer:
        found = self._model.similar(*self._needs(row, "entity"), top=top)
        return {"labels": [n.entity for n in found], "scores": [n.score for n in found]}

    def _embed(self, row: Row, _: int) -> Answer:
        return {"embedding": self._model.embed(row.get("entity"), row.get("relation")).tolist()}

    def _needs(self, row: Row, *columns: str) -> list[str]:
        if missing := [column for column in columns if column not in row]:
            raise self._mistake(f"This task needs a value in {' and '.join(missing)}.")
        return [row[column] for column in columns]


set_model(Embeddings())
