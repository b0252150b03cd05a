import numpy as np
import psutil
import pytest

from kgeflow import arrays
from kgeflow.runtime.linux import IS_LINUX


@pytest.mark.skipif(not IS_LINUX, reason="only Linux says what each mapping holds")
def test_a_scan_leaves_a_mapped_table_out_of_memory_and_keeps_its_changes(tmp_path, monkeypatch):
    monkeypatch.setattr(arrays, "MIN_RELEASED_BYTES", 0)
    file = tmp_path / "table.npy"
    table = np.asarray(np.lib.format.open_memmap(file, "w+", np.float32, (10_000, 1001)))[3:]

    def resident():
        return sum(own.rss for own in psutil.Process().memory_maps() if own.path == str(file))

    for rows in arrays.scan_rows(table):
        table[rows] = 7
        assert 0 < resident() < table.nbytes / 4
    assert (table == 7).all()
    assert resident() >= table.nbytes


def test_a_scan_leaves_a_table_in_memory_alone(monkeypatch):
    monkeypatch.setattr(arrays, "MIN_RELEASED_BYTES", 0)
    table = np.ones((5000, 1000), np.float32)
    assert sum(len(table[rows]) for rows in arrays.scan_rows(table)) == 5000
    assert table.all()
