import numpy as np
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal

from kgeflow import InputError
from kgeflow.exporting import export

from oracles import Oracle
from processes import cli_json
from support import deactivate, write_model


def test_parquet_has_every_row_beside_its_label(trained, tmp_path):
    out = export(trained, tmp_path / "out", "parquet").path
    oracle = Oracle(trained)
    entities, relations = (
        pq.read_table(out / f"{kind}.parquet").to_pydict() for kind in ("entities", "relations")
    )
    assert (entities["label"], relations["label"]) == (oracle.entities, oracle.relations)
    assert_array_equal(entities["embedding"], oracle.entity)
    for table in oracle.tables.keys() & {"relation", "projection"}:
        column = "embedding" if table == "relation" else table
        assert_array_equal(relations[column] + relations[f"inverse_{column}"], oracle.tables[table])


@pytest.mark.slow
def test_the_projector_gets_one_line_for_each_active_entity(tmp_path):
    labels = ["007", "two\nlines\tand a tab", "gone", "é"]
    rows = np.arange(8).reshape(4, 2) / 3
    model = write_model(tmp_path / "m", "DistMult", rows, rows[:1], labels, ["r"])
    deactivate(model / "entities.parquet", {"gone"})
    (tmp_path / "names").write_text("007\tBond\n")
    out = tmp_path / "out"
    cli_json("export", model, "--format", "projector", "--out", out, "--names", tmp_path / "names")
    shown = [line.split("\t")[:2] for line in (out / "metadata.tsv").read_text().splitlines()]
    assert shown == [
        ["label", "entity"],
        ["Bond", "007"],
        [r"two\nlines\tand a tab"] * 2,
        ["é", "é"],
    ]
    assert_array_equal(np.loadtxt(out / "vectors.tsv", np.float32), np.float32(rows[[0, 1, 3]]))
    assert 'tensor_path: "vectors.tsv"' in (out / "projector_config.pbtxt").read_text()

    with pytest.raises(InputError, match="no format 'csv'"):
        export(model, out, "csv")
    with pytest.raises(InputError, match="will not be replaced"):
        export(model, model, "parquet")
