"""Which CPUs share memory, and how many threads each such group gets."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from tensorplan.cpus import usable_cpus

_NODES = Path("/sys/devices/system/node")  # only Linux has it


class Team(NamedTuple):
    threads: int
    cpus: frozenset[int] | None = None  # None: wherever the system puts them


def numa_nodes(folder: Path = _NODES) -> list[set[int]]:
    """The CPUs of each node. A node of memory alone has none."""
    lists = {int(p.parent.name.removeprefix("node")): p for p in folder.glob("node*/cpulist")}
    return [_listed(lists[node].read_text()) for node in sorted(lists)]


def _listed(text: str) -> set[int]:
    """Reads `0-3,8,10-11`."""
    spans = (part.split("-") for part in text.replace(",", " ").split())
    return {cpu for span in spans for cpu in range(int(span[0]), int(span[-1]) + 1)}


def teams(threads: int | None, nodes: Iterable[Iterable[int]]) -> list[Team]:
    """Shares threads among nodes by the CPUs that this process may use. None is one a CPU."""
    threads = threads or usable_cpus()
    if not hasattr(os, "sched_getaffinity"):
        return [Team(threads)]
    allowed = frozenset(os.sched_getaffinity(0))
    usable = [cpus for node in nodes if (cpus := allowed.intersection(node))]
    if len(usable) < 2:
        return [Team(threads)]
    shares = [0] * len(usable)
    for _ in range(threads):
        shares[min(range(len(usable)), key=lambda node: shares[node] / len(usable[node]))] += 1
    return [Team(share, cpus) for share, cpus in zip(shares, usable, strict=True) if share]
