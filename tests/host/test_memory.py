"""The free memory is the tightest of the machine's, the ulimits' and the cgroups'."""

import sys

import pytest

from support import shell
from support.machines import SimulatedHost

GB = 2**30
V1 = "40 36 0:36 {} /sys/fs/cgroup/memory rw,relatime shared:9 - cgroup cgroup rw,memory\n"
V2 = "46 36 0:42 {} /sys/fs/cgroup rw,relatime - cgroup2 cgroup2 rw,memory_recursiveprot\n"
CPU = "37 36 0:33 / /sys/fs/cgroup/cpu rw,relatime - cgroup cgroup rw,cpu\n"


def v1(folder, limit, used=0, cache=0):
    stat = f"inactive_file 1\ntotal_inactive_file {cache // 2}\ntotal_active_file {cache // 2}\n"
    files = {"limit_in_bytes": limit, "usage_in_bytes": used, "stat": stat}
    return {f"/sys/fs/cgroup/memory{folder}/memory.{n}": f"{text}\n" for n, text in files.items()}


def v2(folder, limit, used=0, cache=0):
    stat = f"anon 7\ninactive_file {cache // 2}\nactive_file {cache // 2}\n"
    files = {"max": limit, "current": used, "stat": stat}
    return {f"/sys/fs/cgroup{folder}/memory.{n}": f"{text}\n" for n, text in files.items()}


NO_LIMIT = 9223372036854771712
CASES = {
    "no limit": ("4:memory:/\n0::/", V1.format("/"), v1("", NO_LIMIT, GB), 64),
    "Slurm on v1": (
        "5:cpu:/other\n4:memory:/slurm/job_7/step_0\n0::/",
        CPU + V1.format("/"),
        {**v1("/slurm/job_7", 8 * GB, 3 * GB, GB), **v1("/slurm/job_7/step_0", NO_LIMIT, GB)},
        6,
    ),
    "Slurm on v2": (
        "0::/slurm/job_7/step_0/task_0",
        V2.format("/"),
        {
            **v2("/slurm/job_7", 8 * GB, 7 * GB, 2 * GB),
            **v2("/slurm/job_7/step_0", 6 * GB, GB),
            **v2("/slurm/job_7/step_0/task_0", "max", GB),
        },
        3,
    ),
    "Docker on v1": ("4:memory:/docker/ab", V1.format("/docker/ab"), v1("", 4 * GB, GB), 3),
    "Docker on v2": ("0::/", V2.format("/"), v2("", 4 * GB, GB), 3),
    "over the limit": ("0::/", V2.format("/"), v2("", GB, 2 * GB), 0),
    "a limit above the machine's": ("0::/", V2.format("/"), v2("", 100 * GB), 64),
}


@pytest.mark.parametrize("case", CASES)
def test_every_cgroup_above_the_process_limits_it(case):
    groups, mounts, files, expected = CASES[case]
    system = {
        "/proc/meminfo": f"MemFree: 1 kB\nMemAvailable:   {64 * 2**20} kB\n",
        "/proc/self/limits": "Max address space   unlimited   unlimited   bytes\n",
        "/proc/self/cgroup": groups,
        "/proc/self/mountinfo": mounts,
    }
    assert SimulatedHost(files={**system, **files}).free_memory() == expected * GB


def test_a_system_that_states_nothing_gives_none():
    assert SimulatedHost().free_memory() is None


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux states its limits")
@pytest.mark.parametrize("limit", ["RLIMIT_AS", "RLIMIT_DATA"])
def test_under_a_ulimit_what_is_free_can_be_allocated_and_no_more(limit):
    program = f"""
import mmap, resource
from nbkit.host import Host
resource.setrlimit(resource.{limit}, (2**28, 2**28))
free = Host().free_memory()
mmap.mmap(-1, free - 2**22, mmap.MAP_PRIVATE).close()
print("fits")
mmap.mmap(-1, free + 2**22, mmap.MAP_PRIVATE)
"""
    done = shell(sys.executable, "-c", program)
    assert (done.stdout, "Cannot allocate memory" in done.stderr) == ("fits\n", True)
