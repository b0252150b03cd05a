import os

import pytest

from kgeflow.runtime import machine


@pytest.fixture
def limits(tmp_path, monkeypatch):
    def under(membership, files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")
        monkeypatch.setattr(machine, "CGROUP_ROOT", tmp_path)
        monkeypatch.setattr(machine.linux, "cgroup_membership", membership.splitlines)
        return machine.usable_cores(), machine.usable_memory()

    return under


def test_a_containers_limits_count(limits):
    assert limits("0::/", {"cpu.max": "150000 100000", "memory.max": 2**20}) == (1, 2**20)


def test_the_tightest_group_above_a_job_counts(limits):
    files = {"jobs/memory.max": 2**20, "jobs/7/memory.max": 2**30, "other/memory.max": 1}
    assert limits("0::/jobs/7", files)[1] == 2**20


@pytest.mark.parametrize("mounted_at", ["", "docker/7/"])
def test_control_groups_of_version_1_count(limits, mounted_at):
    files = {
        f"memory/{mounted_at}memory.limit_in_bytes": 2**20,
        f"cpu/{mounted_at}cpu.cfs_quota_us": 50_000,
        f"cpu/{mounted_at}cpu.cfs_period_us": 100_000,
    }
    assert limits("4:memory:/docker/7\n1:cpu,cpuacct:/docker/7", files) == (1, 2**20)


def test_a_container_without_limits_has_the_whole_machine(limits):
    files = {"cpu.max": "max 100000", "memory.max": "max"}
    cores, memory = limits("0::/", files | {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 1})
    assert cores == len(os.sched_getaffinity(0))
    assert memory > 2**28
