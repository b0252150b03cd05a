"""Fingerprints and digests, as the first release computed them. Never update these values.

If a fingerprint changed, every stored dataset would be made again after an upgrade, which only a
new READERS_VERSION may cause. If a digest changed, every scheduled run would train and register a
needless version.
"""

import numpy as np
import pyarrow as pa
import pytest

import kgeflow
from kgeflow.data.dataset import Dataset
from kgeflow.data.ingest.numbered import NumberedGraph

from support import REPOSITORY

ROWS = [f"e{i % 23},r{i % 3},é{i % 19},{1 + i % 4}\n" for i in range(300)]
EVERY_OPTION = {
    "columns": "tail,relation,head",
    "header": 1,
    "format": "text",
    "delimiter": "comma",
    "quotes": "literal",
    "encoding": "UTF8",
    "dictionaries": "ignore",
    "skip_bad_rows": True,
    "held_out": 0.2,
    "split_seed": 7,
}
RELEASED = REPOSITORY / "tests/released/v1"


@pytest.fixture(autouse=True)
def released_readers(monkeypatch):
    monkeypatch.setattr("kgeflow.data.ingest.stage.READERS_VERSION", 2)


def hashes(dataset):
    manifest = Dataset.open(dataset).manifest
    return manifest["fingerprint"][:16], manifest["digest"][:16]


@pytest.mark.parametrize(
    ("options", "released"),
    [
        ({}, ("77309e76dba4bf10", "76f8f3a72636cac7")),
        (
            {"split_seed": 0, "skip_bad_rows": False, "columns": None},
            ("77309e76dba4bf10", "76f8f3a72636cac7"),
        ),
        (EVERY_OPTION, ("6768c6626ee5314b", "d32bea157715d0f3")),
        ({"previous": RELEASED / "successor"}, ("ef3afc8e0497bca0", "4e7d06aa3035a315")),
        ({"previous": RELEASED / "model"}, ("c27c4cafb9019581", "98d24520702f63f4")),
    ],
    ids=["no option", "defaults spelled out", "every option", "after a dataset", "after a model"],
)
def test_a_file(tmp_path, options, released):
    source = tmp_path / "graph.csv"
    source.write_bytes("".join(["head,relation,tail,weight\n", *ROWS]).encode())
    assert hashes(kgeflow.ingest(source, tmp_path / "out", **options).path) == released


def test_a_folder_of_splits(tmp_path):
    demo = kgeflow.ingest("demo", tmp_path / "out").path
    assert hashes(demo) == ("9b96668bad416231", "000bf4d15f6ddfbe")


def test_a_graph_that_has_its_ids(tmp_path):
    splits = {
        "train": np.array([[2, 0, 1], [0, 0, 1]], "<i4"),
        "test": np.array([[1, 0, 0]], "<i4"),
    }
    weights = np.array([2, 0.5], "<f4")
    graph = NumberedGraph(pa.array(["c", "é", "a"]), pa.array(["r"]), splits, weights)
    assert hashes(graph.write_to(tmp_path / "out").path) == ("531a2d969de3ca77", "87396df76f4b0f4c")
