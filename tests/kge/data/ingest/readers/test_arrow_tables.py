import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import kgeflow
from kgeflow import InputError

from support import AWKWARD, read_split, write_source

TRIPLES = [("PAR1", "NA", "007"), ("7", "NA", "1.10")]
COLUMNS = dict(zip(("head", "relation", "tail"), zip(*TRIPLES, strict=True), strict=True))


def ingest(folder, train):
    folder.mkdir()
    for split, columns in {"train": train, "valid": COLUMNS, "test": COLUMNS}.items():
        pq.write_table(pa.table(columns), folder / f"{split}.parquet")
    return kgeflow.ingest(folder, folder / "dataset")


def test_parquet_gives_the_same_dataset_as_text(tmp_path):
    text = kgeflow.ingest(write_source(tmp_path / "text", *[TRIPLES] * 3), tmp_path / "dataset")
    assert ingest(tmp_path / "parquet", COLUMNS).digest == text.digest


def test_integers_are_labels_and_weights_are_kept(tmp_path):
    report = ingest(tmp_path / "source", COLUMNS | {"head": [1, 2], "weight": [1, 3]})
    assert report.weighted
    assert read_split(report.path, "train") == [("1", "NA", "007"), ("2", "NA", "1.10")]


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"tail": ["a", None]}, ":2: the tail is empty"),
        ({"head": [" ", "b"]}, ":1: the head is empty"),
        ({"head": [1.1, 1.10]}, "type double in its head column"),
        ({"head": [[1], [2]]}, "type list.* in its head column"),
        ({"weight": [1, float("nan")]}, ":2: the weight 'nan' is not a number"),
    ],
)
def test_a_fault_is_named(tmp_path, columns, message):
    with pytest.raises(InputError, match=message):
        ingest(tmp_path / "source", COLUMNS | columns)


@pytest.mark.parametrize("kind", [pl.DataFrame, pl.LazyFrame])
def test_a_polars_frame_is_a_source(ingested, kind):
    schema = {"subject": pl.String, "predicate": pl.Categorical, "object": pl.String}
    assert ingested(kind(AWKWARD, schema, orient="row")).triples == AWKWARD
