"""The default budgets follow the tightest control group above the process."""

import math

import pytest

from matfuse.support import cgroups, settings

VERSION_2 = {
    "cgroup": "0::/jobs/7/step\n",
    "fs/memory.max": "max\n",
    "fs/jobs/memory.max": "9000\n",
    "fs/jobs/7/memory.max": "4000\n",
    "fs/jobs/7/step/memory.max": "max\n",
    "fs/jobs/cpu.max": "50000 100000\n",
    "fs/jobs/7/cpu.max": "max 100000\n",
}
VERSION_1_IN_A_CONTAINER = {  # it is told the host's path, but sees its own group as the root
    "cgroup": "5:memory:/docker/ab\n4:cpu,cpuacct:/docker/ab\n",
    "fs/memory/memory.limit_in_bytes": "4000\n",
    "fs/cpu/cpu.cfs_quota_us": "50000\n",
    "fs/cpu/cpu.cfs_period_us": "100000\n",
}
UNLIMITED = {"cgroup": "4:cpu:/\n", "fs/cpu/cpu.cfs_quota_us": "-1\n", "fs/cpu/cpu.cfs_period_us": "100000\n"}


@pytest.fixture
def system(tmp_path, monkeypatch):
    def describe(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)

    monkeypatch.setattr(cgroups, "MEMBERSHIPS", str(tmp_path / "cgroup"))
    monkeypatch.setattr(cgroups, "HIERARCHY", str(tmp_path / "fs"))
    monkeypatch.setattr(cgroups, "cpu_limit", cgroups.cpu_limit.__wrapped__)
    monkeypatch.setattr(settings, "machine_memory", settings.machine_memory.__wrapped__)
    return describe


@pytest.mark.parametrize("files", [VERSION_2, VERSION_1_IN_A_CONTAINER])
def test_limited(system, files):
    system(files)
    assert (settings.Settings().threads, settings.Settings().memory) == (1, 2800)


@pytest.mark.parametrize("files", [UNLIMITED, {}])
def test_unlimited(system, files):
    system(files)
    assert cgroups.cpu_limit() == cgroups.memory_limit() == math.inf
