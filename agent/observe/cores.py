"""Which cores pods share. kubelet's static CPU manager takes some away for Guaranteed pods."""

import contextlib
import math
from collections.abc import Iterable, Mapping
from itertools import islice

from agent.model.snapshot import Cores
from agent.model.workload import Workload
from cgroups import cpus
from cgroups.knobs import Knob
from cgroups.layout import container_id, subdirectories
from cgroups.tree import Tree

_TOPOLOGY_LIFE_S = 300
_WITNESSES = 3


class CoreReader:
    def __init__(self) -> None:
        self._domains: tuple[tuple[int, ...], ...] = ()
        self._read_at = -math.inf

    def read(
        self, now: float, tree: Tree, pods: Iterable[Workload], located: Mapping[str, str]
    ) -> Cores | None:
        """None where there is no cpuset controller.

        kubelet's own record is replaced and not rewritten, so the mounted one goes stale. But every
        container that has no cores of its own is given the shared ones.
        """
        try:
            usable = shared = tree.files.usable_cpus(tree.layout.kubepods)
            if now - self._read_at >= _TOPOLOGY_LIFE_S:
                self._domains, self._read_at = cpus.cache_domains(), now
        except (OSError, ValueError):
            return None
        witnesses = (
            f"{located[pod.uid]}/{name}"
            for pod in pods
            if not pod.is_batch and pod.qos_class != "Guaranteed" and pod.uid in located
            for name in subdirectories(f"{tree.layout.mounts['cpu']}/{located[pod.uid]}")
            if container_id(name) in pod.running_ids
        )
        for directory in islice(witnesses, _WITNESSES):
            with contextlib.suppress(OSError, ValueError):
                given = tree.files.settings(directory, {Knob.CPUS})[0].get(Knob.CPUS, shared)
                shared = shared & given or shared
        domains = (tuple(core & shared for core in each if core & shared) for each in self._domains)
        return Cores(usable, shared, tuple(filter(None, domains)))
