"""The example package, installed with pip: its model in kgeflow, and in folders without it."""

import json
import os
import shutil
import subprocess
import sys

import mlflow.pyfunc
import numpy as np
import pandas as pd
import pytest

import kgeflow
from kgeflow import InputError
from kgeflow.settings import installed_models
from kgeflow.settings.fingerprint import request_fingerprint
from kgeflow.tasks.registry.packaging import package
from kgeflow.testing import check_model

from oracles import FORMULAS, Oracle
from processes import cli_json, with_scripts
from support import REPOSITORY, TINY, examples, read_split, train_in_process, write_triples

EXAMPLE = REPOSITORY / "docs/examples/kgeflow-hole"
GUIDE = "guides/own-models.md"
SETTINGS = TINY | {"model.name": "hole", "train.epochs": 10}


def hole(h, r, t, *_):
    return sum(r[..., k] * (h * np.roll(t, -k, -1)).sum(-1) for k in range(r.shape[-1]))


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A folder into which the example is installed."""
    folder = tmp_path_factory.mktemp("plugin")
    shutil.copytree(EXAMPLE, folder / "source")
    options = ["--quiet", "--no-deps", "--no-build-isolation", "--no-index"]
    install = [sys.executable, "-m", "pip", "install", *options, "--target", folder / "site"]
    subprocess.run([*install, folder / "source"], check=True)
    return folder / "site"


def with_package(site):
    return with_scripts() | {"PYTHONPATH": f"{site}{os.pathsep}{os.environ['PYTHONPATH']}"}


@pytest.fixture
def edited(site, tmp_path, monkeypatch):
    """Installs the example in this process, with one piece of its source replaced."""
    own = shutil.copytree(site, tmp_path / "site", ignore=shutil.ignore_patterns("__pycache__"))
    monkeypatch.syspath_prepend(own)

    def forget():
        sys.modules.pop("kgeflow_hole", None)
        installed_models._load_installed.cache_clear()

    def edit(old="", new=""):
        (own / "kgeflow_hole.py").write_text(
            (site / "kgeflow_hole.py").read_text().replace(old, new)
        )
        forget()

    yield edit
    forget()


def test_the_guide_shows_the_example_and_its_commands_run(site, tmp_path):
    for block, file in zip(
        examples(GUIDE, "Write the model", "python"),
        ("kgeflow_hole.py", "test_hole.py"),
        strict=False,
    ):
        assert block in (EXAMPLE / file).read_text()
    options = {"cwd": tmp_path, "env": with_package(site), "text": True}
    script = examples(GUIDE, "Use it", "sh")[0]
    assert "located_in\tcountry/7" in subprocess.check_output(["sh", "-ec", script], **options)


def test_it_passes_the_checks_of_the_built_in_models(edited):
    edited()
    check_model("HolE", hole)


@pytest.mark.parametrize(
    ("old", "new", "problem"),
    [
        (".conj()", "", "the head_query does not give the formula's scores"),
        ("=DOT,", "=DOT, relation_query=convolve,", "the relation_query does not give"),
    ],
)
def test_the_checks_find_a_wrong_operator(edited, old, new, problem):
    edited(old, new)
    with pytest.raises(AssertionError, match=problem):
        check_model("HolE", hole)


def test_a_built_in_model_passes_them_too():
    check_model("TransE_l1", lambda h, r, t: FORMULAS["TransE_l1"](h, r, t, 0, None))


@pytest.mark.parametrize("backend", ["numba", "torch"])
def test_its_folder_needs_the_package_no_longer(site, demo, tmp_path, backend, monkeypatch):
    model = tmp_path / "model"
    settings = SETTINGS | {"train.backend": backend}
    cli_json("train", demo, "--out", model, settings=settings, env=with_package(site))
    with pytest.raises(InputError, match="If a package adds it, install that"):
        kgeflow.train(demo, tmp_path / "again", settings)

    monkeypatch.setitem(FORMULAS, "HolE", hole)
    oracle = Oracle(model)
    known = [triple for split in ("train", "valid", "test") for triple in read_split(demo, split)]
    test = [triple for triple in read_split(demo, "test") if triple[1] == "lives_in"]
    metrics = kgeflow.evaluate(model, demo, relations=["lives_in"])
    assert metrics.mrr == pytest.approx((1 / oracle.ranks(test, known)).mean())
    assert kgeflow.evaluate(model, demo).mrr > 0.15
    if backend == "torch":
        return

    refined = kgeflow.refine(model, demo, tmp_path / "refined").path
    new = write_triples(tmp_path / "new.tsv", [("newcomer", "lives_in", "town/07")])
    extended = kgeflow.extend(refined, new, tmp_path / "extended").path
    assert kgeflow.load_model(extended).predict(head="newcomer", relation="citizen_of")
    package(refined, tmp_path / "packaged", known_triples=True)
    served = mlflow.pyfunc.load_model(tmp_path / "packaged")
    [score] = served.predict(pd.DataFrame(test[:1], columns=["head", "relation", "tail"]))["score"]
    assert score == pytest.approx(oracle.score(*test[0]))
    assert "kgeflow_hole" not in sys.modules


def test_opening_a_folder_imports_no_package_even_if_it_is_installed(edited, demo, tmp_path):
    edited()
    model = train_in_process(demo, tmp_path / "model", SETTINGS | {"train.epochs": 0}).path
    edited("HOLE =", "raise SystemExit\nHOLE =")
    assert kgeflow.load_model(model).predict(head="town/07", relation="located_in")

    manifest = json.loads((model / "model.json").read_text())
    del manifest["definition"]
    (model / "model.json").write_text(json.dumps(manifest))
    with pytest.raises(
        InputError, match="describes a HolE model, which this kgeflow does not have"
    ):
        kgeflow.load_model(model)


def test_a_changed_operator_is_another_model_and_a_changed_remark_is_not(edited, demo, tmp_path):
    settings = TINY | {"model.name": "HolE", "train.steps": 2}
    seen = []
    for old, new in [("", ""), ("Nickel et al.", "Nickel"), ("return irfft", "return 2 * irfft")]:
        edited(old, new)
        model = train_in_process(demo, tmp_path / "model", settings).path
        fingerprint = json.loads((model / "model.json").read_text())["fingerprint"]
        seen.append({fingerprint, request_fingerprint("graph", settings)})
    assert seen[0] == seen[1]
    assert seen[1].isdisjoint(seen[2])


@pytest.mark.parametrize(
    ("old", "new", "problem"),
    [
        ("import DOT,", "import DOTS,", "cannot be imported: ImportError"),
        ('    "HolE",', '    "Hole",', "must be a kgeflow.plugins.Definition with the name 'HolE'"),
        ("=DOT", "=max", "must take its comparator and transform from kgeflow.plugins"),
    ],
)
def test_a_faulty_package_is_named_and_harms_no_other_model(edited, demo, old, new, problem):
    edited(old, new)
    with pytest.raises(InputError, match=f"which is kgeflow_hole:HOLE, {problem}"):
        kgeflow.plan(demo, SETTINGS, timed=False)
    assert kgeflow.plan(demo, timed=False).problem is None
