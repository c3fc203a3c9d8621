"""Brings about what each of the agent's events is for, and collects the events that are told."""

import errno
from unittest.mock import patch

from agent.apply.audit import Audit
from agent.apply.evictor import Evictor
from agent.apply.token_bucket import TokenBucket
from agent.model.snapshot import Kernel, Memory
from cgroups.model import MemoryUse
from tests.unit.builders import GIB, FakeClockNode, batch_pod, config, node, pod
from tests.unit.host_node import HostNode
from tests.unit.test_api_writer import ScriptedApi


def every_reason(kernel):
    return {each.event for each in (*_of_the_policies(), *_of_the_tick(kernel))}


def _of_the_policies():
    pods = [
        batch_pod(),
        batch_pod("wrong-unit", "200m", hostNetwork=True),
        pod("odd", "BEST", annotations={"volcano.sh/colocation-config": "{"}),
        pod("critical", "LC"),
    ]
    facts = {
        "kernel": Kernel(has_burst=False, shows_processes=False),
        "misplaced_pods": frozenset({"p"}),
        "stuck_containers": frozenset({"main"}),
        "short": Memory(2**20, {"p": MemoryUse(GIB, GIB, 0)}),
    }
    told = []
    for view in (node(), node(annotations={"volcano.sh/network-bandwidth-rate": "1000"})):
        plan = FakeClockNode(view, pods, config(memoryQosV2Config={"enable": True})).run(1, **facts)
        told += plan.statements
    evictor = Evictor(ScriptedApi(), Audit([told.append]), TokenBucket(6))
    evictor.carry_out(plan.evictions[0], lambda: True)
    return told


def _of_the_tick(kernel):
    host = HostNode(kernel, [batch_pod("aa")])
    host.tick()  # It finds no cgroups yet.
    kernel.make("kubepods/besteffort/podaa", "kubepods/burstable")
    host.restart()
    refusal = OSError(errno.EIO, "it is broken")
    with (
        patch("cgroups.files.CgroupFiles.write", side_effect=refusal),
        patch("agent.store.statefile.save", side_effect=refusal),
    ):
        host.tick(30)
    host.config = "{"
    host.tick()
    host.tick(is_cleaning_up=True)
    return host.decisions
