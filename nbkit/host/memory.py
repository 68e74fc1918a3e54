"""How much more memory this process can take, under every limit that Linux puts on it."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from pathlib import PurePosixPath

Reader = Callable[[str], "str | None"]

# A limit's name in /proc/self/limits, and what counts against it in /proc/self/status.
_ULIMITS = {"Max address space": "VmSize", "Max data size": "VmData"}
# For each version of cgroups: the file of the limit, that of the use, and memory.stat's prefix.
_CGROUP_FILES = {
    "cgroup": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
    "cgroup2": ("memory.max", "memory.current", ""),
}
_UNLIMITED = 2**62  # version 1 spells "max" as a number above this


def free_memory(read: Reader) -> int | None:
    """The tightest bound in bytes, or None where the system states none."""
    bounds = [*_under_ulimits(read), *_under_cgroups(read)]
    if (available := _number("MemAvailable:", read("/proc/meminfo"))) is not None:
        bounds.append(available * 1024)
    return max(0, min(bounds)) if bounds else None


def _under_ulimits(read: Reader) -> Iterator[int]:
    limits, status = read("/proc/self/limits"), read("/proc/self/status")
    for name, use in _ULIMITS.items():
        if (limit := _number(name, limits)) is not None:
            yield limit - (_number(f"{use}:", status) or 0) * 1024


def _under_cgroups(read: Reader) -> Iterator[int]:
    for version, folder in _cgroups(read):
        limit_file, use_file, prefix = _CGROUP_FILES[version]
        limit = _number("", read(f"{folder}/{limit_file}"))
        if limit is not None and limit < _UNLIMITED:
            # The use includes cached files, which the kernel drops before it kills anything.
            stat = read(f"{folder}/memory.stat")
            cache = sum(_number(f"{prefix}{age}_file", stat) or 0 for age in ("active", "inactive"))
            yield limit - max(0, (_number("", read(f"{folder}/{use_file}")) or 0) - cache)


def _cgroups(read: Reader) -> Iterator[tuple[str, PurePosixPath]]:
    """This process's group and those above it: Slurm limits the job, and runs it further down."""
    memberships = read("/proc/self/cgroup") or ""
    paths = {
        "cgroup": re.search(r"^\d+:(?:[^:]*,)?memory(?:,[^:]*)?:(.*)$", memberships, re.MULTILINE),
        "cgroup2": re.search(r"^0::(.*)$", memberships, re.MULTILINE),
    }
    mount = r"^(?:\S+ ){3}(\S+) (\S+) .* - (cgroup2|cgroup(?= \S+ \S*\bmemory\b))"
    for root, point, version in re.findall(mount, read("/proc/self/mountinfo") or "", re.MULTILINE):
        if found := paths[version]:
            group = PurePosixPath(found[1])
            # A container mounts only its own part of the tree.
            inside = group.relative_to(root) if group.is_relative_to(root) else PurePosixPath()
            yield from ((version, point / level) for level in (inside, *inside.parents))


def _number(label: str, text: str | None) -> int | None:
    found = re.search(rf"^{label}[ \t]*(\d+)", text or "", re.MULTILINE)
    return int(found[1]) if found else None
