"""Refusing work that cannot fit: the system would grant the memory, and then kill the process that uses it."""

from __future__ import annotations

import os
from contextlib import suppress
from functools import cache
from pathlib import Path

CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


@cache
def capacity() -> float:
    """The bytes that the machine, its container or `ulimit -v` allows; infinite where that cannot be found."""
    limits = [float("inf")]
    with suppress(AttributeError, ValueError, OSError):
        limits.append(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
    with suppress(ImportError):
        import resource

        if (allowed := resource.getrlimit(resource.RLIMIT_AS)[0]) != resource.RLIM_INFINITY:
            limits.append(allowed)
    for path in CONTAINER_LIMITS:
        with suppress(ValueError, OSError):
            limits.append(int(Path(path).read_text()))
    return min(limits)


def require_memory(needed: float) -> None:
    if needed > capacity():
        raise MemoryError(f"about {needed / 1e9:,.1f} GB are needed, and there are {capacity() / 1e9:,.1f} GB")
