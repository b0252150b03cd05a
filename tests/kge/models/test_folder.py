import numpy as np
import pytest

from kgeflow import InputError, load_model

from support import write_model


@pytest.fixture
def folder(tmp_path):
    tables = np.ones((3, 4)), np.ones((1, 4))
    return write_model(tmp_path / "model", "DistMult", *tables, ["a", "b", "c"], ["r"])


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        (np.ones((2, 4)), r"shape is \(2, 4\).*\(3, 4\)"),
        (np.array([[1] * 4, [1, np.nan, 1, 1], [1] * 4]), "row 1 .* not finite"),
        (np.full((3, 4), np.inf), "row 0 .* not finite"),
        (np.full((3, 4), None), "objects"),
    ],
)
def test_a_bad_table_is_refused(folder, table, cause):
    np.save(folder / "entity.npy", table)
    with pytest.raises(InputError, match=rf"entity\.npy.*{cause}"):
        load_model(folder)


@pytest.mark.parametrize("name", ["model.json", "relation.npy", "entities.parquet"])
@pytest.mark.parametrize("keep", [None, 0, 0.9])
def test_a_missing_or_cut_file_is_named(folder, name, keep):
    content = (folder / name).read_bytes()
    (folder / name).unlink()
    if keep is not None:
        (folder / name).write_bytes(content[: int(keep * len(content))])
    with pytest.raises(InputError, match=name):
        load_model(folder)
