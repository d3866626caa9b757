"""The processors and memory that this process may use: its container's, not its host's."""

import contextlib
import math
import os
import sys
from collections.abc import Iterator
from pathlib import Path

_OWN_GROUPS = Path("/proc/self/cgroup")
_MOUNT = Path("/sys/fs/cgroup")


def cores() -> int:
    """Return how many threads can run at once without being throttled."""
    return max(1, int(min(visible_cores(), *_cpu_quotas(), math.inf)))


def visible_cores() -> int:
    """Return how many cores there seem to be, which is what libraries size their pools by."""
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def memory() -> int:
    """Return how many bytes there are before the kernel kills the process."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for group in _groups("memory"):
        for name in ("memory.max", "memory.limit_in_bytes"):
            limits += _numbers(group / name)
    return min(limits)


def _cpu_quotas() -> Iterator[float]:
    for group in _groups("cpu"):
        cgroup_v1 = _numbers(group / "cpu.cfs_quota_us") + _numbers(group / "cpu.cfs_period_us")
        match _numbers(group / "cpu.max") or cgroup_v1:
            case [quota, period] if period:
                yield quota / period


def _groups(controller: str) -> Iterator[Path]:
    """Give the process's control group and those above it, in either version of cgroups.

    A container may see its own group at the root while being told its path on the host.
    """
    with contextlib.suppress(OSError):
        for line in _OWN_GROUPS.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                relative = Path(path.lstrip("/"))
                yield from (_MOUNT / controllers / each for each in (relative, *relative.parents))


def _numbers(path: Path) -> list[int]:
    """Read a cgroup file's numbers, skipping the "max" or -1 that means no limit."""
    try:
        return [int(word) for word in path.read_text().split() if word.isdecimal()]
    except OSError:
        return []
