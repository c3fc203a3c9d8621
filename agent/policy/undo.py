"""The plans that take Pumice's changes back, as far as the situation calls for. None evicts."""

from collections.abc import Mapping
from dataclasses import replace

from agent.config.sections import Config, CpuLimits
from agent.model.entry import PodEntries
from agent.model.memo import remember_last
from agent.model.names import CLEANUP_ANNOTATION, MANAGED_LABEL, colocation_on
from agent.model.node import Stored
from agent.model.plan import NodeGoal, Plan, PodPlan, Setting, Yielding
from agent.model.snapshot import Snapshot
from agent.model.statement import EventReason, warning
from agent.policy import offer
from agent.policy.cgroup import limits, planner, readback
from agent.policy.cgroup.inputs import NodeInput, PodInput
from agent.policy.cpu import yielding as manners
from agent.policy.given import Given
from agent.policy.modes.base import Policy
from agent.policy.options import Feature, Options
from cgroups.knobs import Trait
from cgroups.model import TIERS_UID

_CLEANING_UP = f"Undoing everything, since the agent's pod has {CLEANUP_ANNOTATION}"


def everything(snapshot: Snapshot, options: Options) -> Plan:
    """Leaves the node as kubelet alone would have it.

    Where batch limits are supported, pods keep theirs for as long as they hold batch resources.
    """
    node = snapshot.node
    names = node.batch_resources(options.batch_names.values())
    # Volcano's agent, or one whose ledger is lost, may have left any of these. A minimum is not
    # among them, since it could as well be kubelet's own.
    found = planner.plan(planner.input_of(snapshot, Config(), frozenset(Feature)))
    cgroups = {}
    for uid, each in found.plans.items():
        strays = {key: s for key, s in each.settings.items() if not s.is_minimum} | each.strays
        cgroups[uid], given = PodPlan({}, strays), found.inputs.get(uid)
        if given and Feature.RESOURCES in options.supported and any(map(given.pod.uses, names)):
            cgroups[uid] = readback.made_safe(PodPlan(limits.settings(given, {}), strays), given)
    managed = bool(names) or (snapshot.has_local_changes and MANAGED_LABEL in node.labels)
    offers = {name: offer.withdrawal(snapshot, name) for name in names}
    goal = NodeGoal(node, managed, Stored(published=names), False, "Pumice is leaving", offers)
    told = warning(node.reference, EventReason.CLEANING_UP, _CLEANING_UP)
    return Plan(goal, cgroups, statements=(told,))


def all_but_batch_limits(snapshot: Snapshot, reason: str) -> Plan:
    """The live plan of a dry run, which can last for days. It changes only what is ours.

    Most settings are safe only while an agent keeps revising them. So all are undone, except those
    that hold running batch pods down.
    """
    node = snapshot.node
    names, is_opted_in = node.batch_resources(), colocation_on(node.labels)
    is_needed = is_opted_in or bool(names) or snapshot.has_local_changes
    goal = NodeGoal(
        node,
        managed=MANAGED_LABEL in node.labels and is_needed,
        stored=Stored(published=names),
        tainted=node.tainted and not node.stored.pressure,
        taint_reason=reason,
        offers={name: offer.withdrawal(snapshot, name) for name in names},
    )
    given = planner.input_of(snapshot, Config(), frozenset({Feature.RESOURCES}))
    batch = (pod.cgroup_uid for pod in snapshot.pods if pod.is_batch and is_opted_in)
    manner = manners.manner(snapshot.kernel.release, is_tuned=False)
    yielding = dict.fromkeys(snapshot.yielding.intersection(batch), Yielding(manner))
    return Plan(goal, _held_down(given, snapshot.recorded, is_opted_in), yielding)


def at_exit(given: Given, policy: Policy) -> Plan:
    """The plan of an agent that exits. It undoes what needs a running one, and all else stays.

    That is throttles, taken cores, a peak's weights and the host's tuning.
    """
    snapshot, config, _, active = given
    node = snapshot.node
    goal = NodeGoal(node, MANAGED_LABEL in node.labels, node.stored, node.tainted, "", {})
    planned = planner.plan(planner.input_of(snapshot, config, active, False, policy.cpu_limits))
    return Plan(goal, planned.plans, planned.yielding)


@remember_last
def _held_down(
    node: NodeInput, recorded: Mapping[str, PodEntries], is_opted_in: bool
) -> dict[str, PodPlan]:
    plans = {TIERS_UID: PodPlan({})} if TIERS_UID in recorded else {}
    for uid, given in planner.plan(replace(node, tiers=None)).inputs.items():
        if entries := recorded.get(given.pod.cgroup_uid):
            plans[uid] = readback.made_safe(_kept(given, entries, is_opted_in), given)
    return plans


def _kept(given: PodInput, entries: PodEntries, is_opted_in: bool) -> PodPlan:
    pod, declared = given.pod, limits.settings(given, {})
    kept = {key: each for key, each in declared.items() if key[1] in entries.get(key[0], ())}
    rounded = limits.of_kind(given, CpuLimits.WHOLE_CPUS)
    # An idle cgroup would refuse the weight that a resize writes.
    for group in given.cgroups.groups if pod.is_batch and is_opted_in and not pod.resizing else ():
        for knob, entry in entries.get(group.path, {}).items():
            current = group.values.get(knob)
            if Trait.RANK in knob.traits and current is not None and entry.is_ours(current):
                kept[group.path, knob] = Setting(current, "it is a BE pod", entry.before)
            # A pod that meets a tighter quota is a worse neighbour.
            elif (whole := rounded.get((group.path, knob))) and whole.value == current:
                kept[group.path, knob] = whole
    return PodPlan(kept)
