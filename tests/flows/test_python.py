"""`kgeflow.run`, the notebook and the flows in docs/examples."""

import asyncio
import os
import runpy
import shutil
import subprocess
import sys

import nbclient
import nbformat
import pandas as pd
import pytest
from prefect import flow, get_client

import kgeflow
from kgeflow import InputError
from kgeflow.tasks.registry.client import mlflow_client

from processes import eventually
from services import create_registry
from support import REPOSITORY, TINY

EXAMPLES = REPOSITORY / "docs/examples"
LEAVES_NO_TRACE = """
import prefect.settings
assert prefect.settings.get_current_settings().api.url is None
assert "PREFECT_API_URL" not in __import__("os").environ
assert not [p for p in __import__("psutil").Process().children() if p.status() != "zombie"]
"""


@pytest.fixture
def shop(tmp_path):
    file = tmp_path / "shop.csv"
    file.write_bytes(subprocess.check_output([sys.executable, REPOSITORY / "docs/shop.py"]))
    return str(file)


def test_the_notebook_runs_and_shows_tables(shared_prefect, home, tmp_path, monkeypatch):
    create_registry()
    (home / "prefect").symlink_to(shared_prefect.home / "prefect")  # its database is slow to create
    monkeypatch.setenv("HOME", str(tmp_path))
    shutil.copy(REPOSITORY / "docs/shop.py", tmp_path)
    (tmp_path / "examples").mkdir()
    notebook = nbformat.read(EXAMPLES / "shop.ipynb", as_version=4)
    notebook.cells.append(nbformat.v4.new_code_cell(LEAVES_NO_TRACE))
    nbclient.NotebookClient(notebook).execute(cwd=str(tmp_path / "examples"))

    cells = [cell for cell in notebook.cells[:-1] if cell.cell_type == "code"]
    _, run, one, batch, *_ = (cell.outputs[-1]["data"]["text/html"] for cell in cells)
    assert "models:/shop/1 is now the champion" in run
    assert "by popularity" in run
    assert "<td>backpack</td>" in one
    assert "The model has no entity 'campr_07'" in batch
    log = "".join(output.get("text", "") for output in cells[1].outputs)
    assert "100%|" in log  # a bar, and not the lines that a log file gets
    assert "Warning" not in log
    assert "Task run" not in str(cells[1].outputs)


@pytest.mark.usefixtures("pipeline", "no_worker_processes")
def test_the_pipeline_is_a_subflow_whose_table_is_an_artifact_of_the_version(shop, capsys):
    nightly = runpy.run_path(str(EXAMPLES / "own_flows.py"))["nightly"]
    own = nightly(shop, return_state=True)
    own.result()
    assert "Delivered 720 recommendations" in capsys.readouterr().out
    with mlflow_client() as client:
        version = client.get_model_version_by_alias("shop", "champion")
        run = client.get_run(version.run_id)
    with get_client(sync_client=True) as prefect:
        parent_task = prefect.read_flow_run(run.data.tags["prefect_flow_run_id"]).parent_task_run_id
        assert (
            eventually(lambda: prefect.read_task_run(parent_task)).flow_run_id
            == own.state_details.flow_run_id
        )

    table = pd.read_parquet(version.tags["recommendations"])
    assert table.merge(pd.read_csv(shop)).empty
    assert table.groupby("head")["rank"].agg(list).tolist() == [[1, 2, 3]] * 240
    metrics = run.data.metrics
    assert metrics["test_target_mrr"] == metrics["test_target_relation/bought/mrr"]
    assert metrics["test_target_mrr"] > metrics["test_target_baseline_mrr"]


@pytest.mark.usefixtures("pipeline", "no_worker_processes")
def test_a_flow_of_the_public_tasks_publishes_only_what_passes_its_rule(shop, capsys):
    publish_if_good = runpy.run_path(str(EXAMPLES / "own_flows.py"))["publish_if_good"]
    with pytest.raises(ValueError, match="not good enough"):
        publish_if_good(shop, "careful", least_hits=1.1)
    with pytest.raises(InputError, match="has no model 'careful'"):
        kgeflow.load_model("models:/careful@champion")
    publish_if_good(shop, "careful", least_hits=0.5)
    assert "models:/careful/1 is now the champion" in capsys.readouterr().out


@pytest.mark.usefixtures("no_worker_processes")
def test_asking_for_another_table_trains_nothing_and_a_typo_is_found_first(pipeline, shop):
    settings = TINY | {"train.steps": 5, "recommend.relations": "bought"}
    with pytest.raises(InputError, match="no relation 'bougth'"):
        pipeline(shop, settings=settings | {"recommend.relations": "bougth"})
    first = pipeline(shop, settings=settings)
    written = first.recommendations_path.stat().st_mtime_ns
    assert pipeline(shop, settings=settings).recommendations_path.stat().st_mtime_ns == written

    other = pipeline(shop, settings=settings | {"recommend.side": "head", "recommend.top": 1})
    with mlflow_client() as client:
        address = client.get_model_version("shop", "1").tags["recommendations"]
    assert (other.version, len(pd.read_parquet(address))) == (1, 48)


@pytest.mark.usefixtures("pipeline", "no_worker_processes")
def test_an_async_flow_gets_the_result_and_the_error(shop):
    @flow
    async def own(**options):
        return kgeflow.run(shop, settings=TINY | {"train.steps": 1}, **options).version

    assert asyncio.run(own()) == 1
    with pytest.raises(InputError, match="buyer"):
        asyncio.run(own(columns="buyer,relation,tail"))


def test_a_setting_among_the_options_is_pointed_to_its_place():
    with pytest.raises(InputError, match=r"Give settings=\{'train.epochs'"):
        kgeflow.run("demo", epochs=5)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([pd.DataFrame({"head": ["a"], "tail": ["b"]})], "Give one, as name="),
        ([None, "shop"], "cannot be a source"),
        (["demo", "shop", "model.dim=8"], "Give a dict"),
        (["no-such-file"], "does not exist"),
    ],
)
def test_a_mistaken_call_starts_no_server(home, arguments, message):
    with pytest.raises(InputError, match=message):
        kgeflow.run(*arguments)
    assert not (home / "prefect").exists()
    assert "PREFECT_API_URL" not in os.environ
