"""Each function does its job on Linux, and so does its portable twin."""

import os
import tempfile

import pytest

from kgeflow.runtime import linux

from processes import eventually


@pytest.fixture(autouse=True, params=["Linux", "portable"])
def system(request, monkeypatch, tmp_path):
    monkeypatch.setattr(linux, "IS_LINUX", linux.IS_LINUX and request.param == "Linux")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))


def test_a_memory_file_has_zeros_and_no_name(tmp_path, monkeypatch):
    monkeypatch.delattr("os.memfd_create", raising=False)  # as in conda's Python
    with os.fdopen(linux.memory_file("table", 100, tmp_path), "rb") as file:
        assert (file.read(), list(tmp_path.iterdir())) == (bytes(100), [])
        assert not os.get_inheritable(file.fileno())


def test_the_clock_rises_with_work():
    clock = linux.thread_clock()
    start = clock()
    assert eventually(lambda: clock() > start)


def test_a_pipe_is_opened_by_its_path_and_ends_with_its_writer():
    path, writer = linux.pipe_with_path()
    reader = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    with pytest.raises(BlockingIOError):
        os.read(reader, 1)
    os.close(writer)
    assert os.read(reader, 1) == b""
    os.close(reader)
