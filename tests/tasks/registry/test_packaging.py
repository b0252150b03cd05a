"""Another team's environment: mlflow, numpy, pandas and pyarrow, and only what those require."""

import json
import shlex
import subprocess
import sys
import sysconfig
import venv
from importlib.metadata import distribution
from pathlib import Path

import httpx
import mlflow.pyfunc
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from packaging.requirements import Requirement

import kgeflow
from kgeflow.models.definitions import MODELS
from kgeflow.tasks.registry import champions
from kgeflow.tasks.registry.addresses import tracking_uri
from kgeflow.tasks.registry.packaging import package
from kgeflow.tasks.registry.publishing import publish

from oracles import Oracle
from services import Service, free_port, program
from support import (
    TINY,
    demo_triples,
    examples,
    train_in_process,
    write_clustered_model,
    write_source,
)

GUIDE = "guides/downstream.md"
AWKWARD = [("007", "NA", "NA"), ("7", "NA", "null")]
EVERY_TASK = """
import importlib.util, json, sys
assert not any(map(importlib.util.find_spec, ["kgeflow", "torch", "numba", "duckdb", "prefect"]))
import mlflow.pyfunc, pandas
for folder in sys.argv[1:]:
    def ask(task, **row):
        return model.predict(pandas.DataFrame([row]), params={"task": task}).to_dict("records")[0]
    model = mlflow.pyfunc.load_model(folder)
    score = ask("score", head="007", relation="NA", tail="NA")["score"]
    heads = ask("complete", relation="NA", tail="null")["labels"]
    similar = ask("similar", entity="7")["labels"]
    print(json.dumps([score, heads, similar, ask("embed", entity="NA")]))
"""


def link_with_requirements(name, extras, site, linked):
    for extra in {"", *extras} - linked.setdefault(name.lower(), set()):
        linked[name.lower()].add(extra)
        installed = distribution(name)
        for top in {file.parts[0] for file in installed.files} - {"..", "__pycache__"}:
            if not (site / top).exists():
                (site / top).symlink_to(installed.locate_file(top))
        for needed in map(Requirement, installed.requires or ()):
            if not needed.marker or needed.marker.evaluate({"extra": extra}):
                link_with_requirements(needed.name, needed.extras, site, linked)


@pytest.fixture(scope="module")
def theirs(tmp_path_factory):
    """The options that run a command in it. Its packages are links, so nothing is downloaded."""
    folder = tmp_path_factory.mktemp("theirs")
    linked = {}
    venv.create(folder, symlinks=True)
    site = Path(sysconfig.get_path("purelib", vars={"base": folder}))
    for name in ("mlflow", "numpy", "pandas", "pyarrow"):
        link_with_requirements(name, (), site, linked)
    for script in ("mlflow", "uvicorn"):
        code = Path(sys.executable).with_name(script).read_text().partition("\n")[2]
        (folder / "bin" / script).write_text(f"#!{folder}/bin/python\n{code}")
        (folder / "bin" / script).chmod(0o755)
    environment = {
        "PATH": f"{folder}/bin:/usr/bin:/bin",
        "HOME": str(folder),
        "DO_NOT_TRACK": "true",
    }
    return {"cwd": folder, "env": environment}


def test_every_model_answers_every_task(theirs, tmp_path):
    dataset = kgeflow.ingest(write_source(tmp_path / "source", AWKWARD), tmp_path / "dataset").path
    for name in MODELS:
        train_in_process(dataset, tmp_path / name, TINY | {"model.name": name, "train.steps": 0})
        package(tmp_path / name, tmp_path / f"packaged {name}", known_triples=False)
    line = ["python", "-c", EVERY_TASK, *(tmp_path / f"packaged {name}" for name in MODELS)]
    printed = subprocess.check_output(line, text=True, **theirs).splitlines()
    for name, (score, heads, similar, embedded) in zip(
        MODELS, map(json.loads, printed), strict=True
    ):
        oracle = Oracle(tmp_path / name)
        assert_allclose(score, oracle.score("007", "NA", "NA"))
        ranked = [oracle.entities[i] for i in (-oracle.heads("NA", "null")).argsort()]
        assert heads == [label for label in ranked if label != "null"]
        assert sorted(similar) == ["007", "NA", "null"]
        assert embedded == {"embedding": oracle.entity[2].tolist(), "error": None}
    assert not list(tmp_path.rglob("*.pkl"))
    assert "torch" not in (tmp_path / "packaged RotatE/requirements.txt").read_text()


def test_the_guide_and_labels_over_http(theirs, tmp_path):
    source = write_source(tmp_path / "source", demo_triples() + AWKWARD)
    dataset = kgeflow.ingest(source, tmp_path / "dataset")
    model = train_in_process(dataset.path, tmp_path / "model", TINY | {"train.epochs": 15}).path
    champions.promote(publish("demo", model, "request", dataset.path).uri)
    theirs = theirs | {"env": theirs["env"] | {"MLFLOW_TRACKING_URI": tracking_uri()}}

    script = examples(GUIDE, "In Python")[0]
    port = free_port()
    serve, curl = (s.replace("5001", str(port)) for s in examples(GUIDE, "Over HTTP", "sh"))
    with Service(shlex.split(serve), tmp_path / "log", **theirs) as served:
        printed = subprocess.check_output(["python", "-c", script], text=True, **theirs)
        assert "no entity 'twon/07'. Did you mean 'town/07'?" in printed
        served.until_listening(port)

        def post(**body):
            answer = httpx.post(
                f"http://127.0.0.1:{port}/invocations", trust_env=False, timeout=60, **body
            )
            return json.loads(answer.text, parse_constant=pytest.fail)["predictions"]

        rows = [AWKWARD[0], ("07", "NA", "NA"), AWKWARD[1], ("7", "NA", None)]
        columns = ["head", "relation", "tail"]
        oracle = Oracle(model)
        expected = [oracle.score(*AWKWARD[0]), None, oracle.score(*AWKWARD[1]), None]
        csv = "\n".join(",".join(cell or "" for cell in row) for row in [columns, *rows])
        for found in (
            post(json={"dataframe_split": {"columns": columns, "data": rows}}),
            post(json={"dataframe_records": [dict(zip(columns, r, strict=True)) for r in rows]}),
            post(content=csv, headers={"Content-Type": "text/csv"}),
        ):
            assert [row["score"] for row in found] == pytest.approx(expected)
            assert "'07'" in found[1]["error"]
            assert "value in tail" in found[3]["error"]

        query = {"head": "007", "relation": "NA"}
        params = {"task": "complete", "candidates": ["007", "7", "NA"], "exclude_known": True}
        for allow_self, offered in {False: {"7"}, True: {"7", "007"}}.items():
            body = {"dataframe_records": [query], "params": params | {"allow_self": allow_self}}
            assert set(post(json=body)[0]["labels"]) == offered

        program("curl")
        [answer] = json.loads(subprocess.check_output(["sh", "-c", curl], **theirs))["predictions"]
        assert (
            answer["labels"][0] == oracle.entities[oracle.tails("person/0042", "lives_in").argmax()]
        )


def test_an_index_ships_with_the_model_and_without_faiss_the_answers_are_exact(theirs, tmp_path):
    model = write_clustered_model(tmp_path / "model")
    index = kgeflow.index(model).path
    package(model, tmp_path / "packaged", known_triples=False)
    assert (tmp_path / "packaged/artifacts/model/index.npz").samefile(index)

    # Entities in no cluster are unlike the measured queries, so the two searches differ on them.
    queries = {"head": [f"e{number}" for number in range(5000, 5020)], "relation": "near"}
    ours = mlflow.pyfunc.load_model(tmp_path / "packaged")
    indexed, exact = (
        ours.predict(pd.DataFrame(queries), {"task": "complete", "exact": exact})["labels"].tolist()
        for exact in (False, True)
    )
    assert indexed != exact
    code = (
        "import json, sys, mlflow.pyfunc, pandas\n"
        "model = mlflow.pyfunc.load_model(sys.argv[1])\n"
        f"found = model.predict(pandas.DataFrame({queries}), {{'task': 'complete'}})\n"
        "print(json.dumps(found['labels'].tolist()))"
    )
    line = ["python", "-c", code, tmp_path / "packaged"]
    assert json.loads(subprocess.check_output(line, **theirs)) == exact
