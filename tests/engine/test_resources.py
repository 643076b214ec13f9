"""The limits of containers and Slurm jobs."""

import pytest

from qloom._utils import resources

MEGABYTE = 1 << 20


@pytest.fixture(autouse=True)
def large_host(tmp_path, monkeypatch):
    monkeypatch.setattr(resources, "CGROUP_LIST", tmp_path / "cgroup")
    monkeypatch.setattr(resources, "CGROUP_ROOT", tmp_path)
    monkeypatch.setattr("os.process_cpu_count", lambda: 64)
    monkeypatch.setattr("os.environ", {})
    caches = (resources.get_memory_limit, resources._read_quotas)
    for cached in caches:
        cached.cache_clear()
    yield
    for cached in caches:
        cached.cache_clear()


@pytest.mark.parametrize(
    "files",
    [
        {
            "cgroup": "0::/job/step\n",
            "job/memory.max": f"{100 * MEGABYTE}\n",
            "job/cpu.max": "250000 100000\n",
            "job/step/memory.max": "max\n",
            "job/step/cpu.max": "max 100000\n",
        },
        {
            "cgroup": "4:memory:/docker/id\n2:cpu,cpuacct:/job\n1:pids:/\n",
            "memory/memory.limit_in_bytes": f"{100 * MEGABYTE}\n",
            "cpu/cpu.cfs_quota_us": "-1\n",
            "cpu/cpu.cfs_period_us": "100000\n",
            "cpu/job/cpu.cfs_quota_us": "300000\n",
            "cpu/job/cpu.cfs_period_us": "100000\n",
        },
    ],
    ids=["version 2", "version 1"],
)
def test_limits_follow_control_groups(files, tmp_path):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert resources.get_memory_limit() == 80 * MEGABYTE
    assert resources.get_thread_count(None) == 3


@pytest.mark.parametrize(
    "memory",
    [{"SLURM_MEM_PER_NODE": "100"}, {"SLURM_MEM_PER_CPU": "25", "SLURM_CPUS_ON_NODE": "4"}],
)
def test_limits_follow_slurm(memory, monkeypatch):
    monkeypatch.setattr("os.environ", memory | {"SLURM_CPUS_PER_TASK": "4"})
    assert resources.get_memory_limit() == 80 * MEGABYTE
    assert resources.get_thread_count(None) == 4


def test_thread_count_prefers_argument_then_openmp_variable(monkeypatch):
    assert resources.get_thread_count(None) == 64
    monkeypatch.setattr("os.environ", {"OMP_NUM_THREADS": "5"})
    assert (resources.get_thread_count(None), resources.get_thread_count(2)) == (5, 2)
