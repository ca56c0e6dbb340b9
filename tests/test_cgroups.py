"""Limits as Docker, Slurm and systemd write them, in a made-up /sys/fs/cgroup."""

import psutil
import pytest
import torch

from nanoinfer import LLM, cgroups

GB = 10**9
CONTAINER = "0::/\n", {"memory.max": GB, "cpu.max": "150000 100000"}
SLURM = (
    "0::/slurm/job_7/step_0\n",
    {
        "slurm/job_7/step_0/memory.max": "max",
        "slurm/job_7/step_0/cpu.max": "max 100000",
        "slurm/job_7/memory.max": GB,
        "slurm/cpu.max": "50000 100000",
    },
)
VERSION_1 = (
    "5:memory:/docker/abc\n3:cpu,cpuacct:/docker/abc\n1:name=systemd:/docker/abc\n",
    {
        "memory/memory.limit_in_bytes": GB,
        "cpu,cpuacct/cpu.cfs_quota_us": 100000,
        "cpu,cpuacct/cpu.cfs_period_us": 100000,
    },
)


@pytest.fixture
def confine(tmp_path, monkeypatch):
    def confine(memberships, files):
        for name, content in {"cgroup": memberships, **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(str(content))
        monkeypatch.setattr(cgroups, "MEMBERSHIPS", tmp_path / "cgroup")
        monkeypatch.setattr(cgroups, "TREES", tmp_path)

    return confine


@pytest.mark.parametrize("group", [CONTAINER, SLURM, VERSION_1], ids=["docker", "slurm", "v1"])
def test_the_tightest_limit_of_any_group_above_us_counts(confine, group, monkeypatch):
    confine(*group)
    used = psutil.Process().memory_info()._replace(rss=GB // 4)
    monkeypatch.setattr(psutil.Process, "memory_info", lambda _: used)
    assert (cgroups.free_memory(), cgroups.cpu_quota()) == (3 * GB // 4, 1)


def test_a_group_with_no_quota_has_none(confine):
    confine("3:cpu:/\n", {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100000})
    assert cgroups.cpu_quota() is None


def test_the_threads_and_the_cache_are_sized_from_the_limits(
    confine, tiny_model, set_threads, monkeypatch
):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    limit = psutil.Process().memory_info().rss + GB // 2
    confine("0::/\n", {"memory.max": limit, "cpu.max": "100000 100000"})
    set_threads(4)
    cache = LLM(tiny_model, device="cpu", max_num_seqs=100_000).engine.runner.kv_cache
    assert torch.get_num_threads() == 1
    assert cache.total_blocks * cache.bytes_per_block < GB // 4
