import os

from kgeflow import machine


def test_a_containers_limits_count(tmp_path, monkeypatch):
    monkeypatch.setattr(machine, "CGROUP", tmp_path)
    (tmp_path / "cpu.max").write_text("150000 100000\n")
    (tmp_path / "memory.max").write_text("1048576\n")
    assert (machine.usable_cores(), machine.usable_memory()) == (1, 2**20)


def test_a_container_without_limits_has_the_whole_machine(tmp_path, monkeypatch):
    monkeypatch.setattr(machine, "CGROUP", tmp_path)
    (tmp_path / "cpu.max").write_text("max 100000\n")
    (tmp_path / "memory.max").write_text("max\n")
    assert machine.usable_cores() == len(os.sched_getaffinity(0))
    assert machine.usable_memory() > 2**28
