import os
import shutil
import subprocess
import sys
import zipfile
from importlib.metadata import requires

from packaging.requirements import Requirement

import kgeflow

from processes import cli_json
from support import REPOSITORY

PACKAGES = {"kge": "kgeflow", "tasks": "kgeflow/tasks", "flows": "kgeflow/flows"}


def test_the_wheel_holds_every_file_and_runs_the_demo_outside_the_checkout(tmp_path):
    """Its kernels are compiled anew, so it is also the run without Linux's and x86's features."""
    checkout, site = tmp_path / "checkout", tmp_path / "site"
    for folder in PACKAGES:
        ignored = shutil.ignore_patterns("__pycache__")
        shutil.copytree(REPOSITORY / folder, checkout / folder, ignore=ignored)
    for file in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(REPOSITORY / file, checkout)
    expected = {
        f"{package}/{file.relative_to(checkout / folder)}"
        for folder, package in PACKAGES.items()
        for file in (checkout / folder).rglob("*")
        if file.is_file()
    }

    build = "from setuptools.build_meta import build_wheel; build_wheel('dist')"
    subprocess.run([sys.executable, "-c", build], cwd=checkout, capture_output=True, check=True)
    with zipfile.ZipFile(next(checkout.glob("dist/*.whl"))) as wheel:
        assert {name for name in wheel.namelist() if ".dist-info/" not in name} == expected
        wheel.extractall(site)

    variables = {"PYTHONPATH": str(site), "KGEFLOW_PORTABLE": "1", "NUMBA_CPU_NAME": "generic"}
    elsewhere = {"cwd": tmp_path, "env": os.environ | variables}
    where = [sys.executable, "-c", "import kgeflow.flows.cli as cli; print(cli.__file__)"]
    assert subprocess.check_output(where, text=True, **elsewhere).startswith(str(site))
    found = cli_json("run", "demo", settings={"train.steps": 200}, **elsewhere)
    assert found["model_uri"] == "models:/demo/1"
    assert found["metrics"]["mrr"] > 2 * found["metrics"]["baseline"]["mrr"]


def test_the_constraints_pin_every_dependency_within_its_range():
    lines = (REPOSITORY / "constraints.txt").read_text().splitlines()
    pins = dict(line.lower().split("==") for line in lines if not line.startswith("#"))
    for requirement in map(Requirement, requires("kgeflow")):
        assert pins[requirement.name.lower()] in requirement.specifier


def test_every_public_name_resolves():
    for name in kgeflow.__all__:
        assert getattr(kgeflow, name).__name__ == name
