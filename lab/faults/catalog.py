"""Every fault. Each changes the desired state while it lasts, and returns as it ends."""

from collections.abc import Callable

from lab.faults import of_the_agent as agent
from lab.faults import of_the_api as api
from lab.faults import of_the_node as node
from lab.faults.scene import Scene

Fault = Callable[[Scene], None]

GROUPS: dict[str, tuple[Fault, ...]] = {
    "refusals": (
        api.api_answers_429,
        api.api_answers_403,
        api.writes_get_429,
        api.writes_get_409,
        api.writes_race_with_others,
        api.watches_return_last,
        node.every_victim_protected,
    ),
    "outages": (
        api.api_unreachable,
        api.api_slow,
        api.watches_get_410,
        api.watches_hang,
        api.token_rotated,
        api.restart_during_outage,
    ),
    "agent": (
        agent.state_directory_corrupt,
        agent.state_directory_full,
        agent.two_agents,
        agent.clock_jumps,
        agent.killed_at_random,
    ),
    "node": (
        node.cgroups_vanish,
        node.counters_reset,
        node.cgroups_read_only,
        node.node_recreated,
        node.containerd_restart,
        node.victim_stuck,
        node.kubelet_restart,
    ),
}
# kubelet and the controllers take a minute to get over this one, so tests that share a lab omit it.
ALL = (*(fault for group in GROUPS.values() for fault in group), api.api_server_down)


def play(scene: Scene, fault: Fault) -> float:
    """Seconds from the end of the fault until the node is as it should be."""
    scene.add_others_mark()
    fault(scene)
    return scene.settle()
