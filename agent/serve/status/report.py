"""Makes the report from the last tick and from fresh readings of the pods' cgroups."""

import time
from collections.abc import Mapping, Set

from msgspec.structs import asdict, replace

from agent.config.sections import RESOURCES, Config
from agent.model.mode import Mode
from agent.model.names import CPU, MEMORY
from agent.model.statement import EventReason
from agent.model.workload import Workload
from agent.policy import floor, victims
from agent.policy.memory import reserve
from agent.policy.options import Feature
from agent.serve.insight import Insight
from agent.serve.status import model
from agent.serve.status.readings import Reading
from cgroups import cpus
from kube import logs
from netqos.model import Status


def build(
    insight: Insight,
    readings: Mapping[str, Reading],
    decisions: tuple[model.Decision, ...],
    node_millicores: int | None = None,
) -> model.Report:
    snapshot, state, config = insight.snapshot, insight.state, insight.situation.config or Config()
    active, network = insight.features, insight.network
    policy, explained = insight.situation.policy, insight.explanation
    use = {
        CPU: {uid: each.millicores or 0 for uid, each in readings.items()},
        MEMORY: {uid: each.memory_bytes or 0 for uid, each in readings.items()},
    }
    budget = state.throttle.budget
    work_s = {uid: each.work_s for uid, each in readings.items()} if policy.readings.work else None
    evicted_for = policy.thresholds(config) if Feature.EVICTION in active else {}
    uses = {r: _use(insight, r, use[r]) for r in RESOURCES}
    if node_millicores is not None:
        batch = sum(use[CPU].get(pod.uid, 0) for pod in snapshot.pods if pod.is_batch)
        online = max(0, node_millicores - batch)
        uses[CPU] = replace(uses[CPU], total=node_millicores, online=online)
    return model.Report(
        version=model.VERSION,
        time=logs.timestamp(time.time()),
        age_seconds=round(time.monotonic() - snapshot.now, 1),
        node=snapshot.node.reference.name,
        mode=insight.situation.mode.value,
        paused=config.mode.pause,
        cleaning_up=insight.situation.mode is Mode.CLEANING_UP,
        configured=insight.situation.config is not None,
        config_error=insight.observation.config_error,
        features=tuple(sorted(feature.value for feature in active)),
        policy=policy.name,
        use=uses,
        offers={r: _offer(insight, r, Feature.OVERSUBSCRIPTION in active) for r in RESOURCES},
        taint=explained.taint,
        throttle=None if budget is None else model.Throttle(budget, str(state.throttle.cause)),
        memory=_reserve(insight, config) if Feature.MEMORY_QOS in active else None,
        network=_network(insight, network) if Feature.NETWORK_QOS in active else None,
        pods=tuple(
            _pod(insight, pod, readings.get(pod.uid, Reading()), network, active)
            for pod in sorted(snapshot.pods, key=lambda pod: pod.reference.path)
            if not pod.gone_for_scheduler
        ),
        next_evictions={
            r: _victims(insight, config, r, use[r], work_s) if r in evicted_for else ()
            for r in RESOURCES
        },
        warnings=tuple(
            model.StandingWarning(str(each.subject), str(each.event), each.message)
            for each in insight.warnings()
        ),
        decisions=decisions,
        waits=_waits(insight, config),
    )


def _waits(insight: Insight, config: Config) -> model.Waits | None:
    waits, backed = insight.snapshot.waits, insight.state.back_off
    if waits is None:
        return None
    names, over = {pod.uid: pod.reference.path for pod in insight.snapshot.pods}, []
    for uid, cause in backed.causes.items():
        if uid in names and (wait := waits.pods.get(uid)):
            own = round(backed.own[uid].percent, 1) if uid in backed.own else None
            over.append(model.Waiting(names[uid], round(wait.percent, 1), cause.value, own))
    return model.Waits(
        max_percent=config.cpu_qos.max_wait_percent,
        over=tuple(over),
        checking=backed.changed_at == backed.measured_at,
        taken_cpus=cpus.listed(backed.cpus),
        taken_because=str(backed.cause) if backed.cpus else None,
    )


def _use(insight: Insight, resource: str, pod_use: Mapping[str, int]) -> model.Use:
    snapshot = insight.snapshot
    usage, online = snapshot.usage, None
    total = usage.node.get(resource) if usage else None
    if usage and total is not None:
        # The tick's own figure where it has one, so that the two are of the same moment.
        batch = (each.get(resource, pod_use.get(uid, 0)) for uid, each in usage.pods.items())
        online = max(0, total - (usage.batch_millicores if resource == CPU else sum(batch)))
    return model.Use(
        allocatable=snapshot.node.allocatable.get(resource),
        total=total,
        online=online,
        **asdict(insight.explanation.use[resource]),
    )


def _offer(insight: Insight, resource: str, is_on: bool) -> model.Offer:
    name = insight.situation.options.batch_names[resource]
    decided, explained = insight.offers.get(name), insight.explanation.offers[resource]
    no_offer = "use is not measured yet" if is_on else "oversubscription is off"
    return model.Offer(
        name=name,
        computed=explained.computed,
        arithmetic=explained.arithmetic,
        floor=floor.of(insight.snapshot, name),
        decided=decided.value if decided else None,
        published=insight.snapshot.node.allocatable.get(name),
        reason=decided.reason if decided else no_offer,
        **{insight.situation.policy.name: explained.terms},
    )


def _reserve(insight: Insight, config: Config) -> model.Reserve:
    snapshot = insight.snapshot
    return model.Reserve(
        reserve_bytes=reserve.reserve_bytes(snapshot.node, config.memory_qos),
        available_bytes=snapshot.memory.available_bytes if snapshot.memory else None,
        shortage=str(cause) if (cause := insight.state.shortage.cause) else None,
    )


def _network(insight: Insight, network: Status) -> model.Network:
    return model.Network(dict(network.cap_bps), dict(network.online_bps), _network_problem(insight))


def _network_problem(insight: Insight) -> str | None:
    warnings = insight.warnings(EventReason.NETWORK_QOS_UNAVAILABLE)
    return str(warnings[0].why) if warnings else None


def _why_not_shaped(insight: Insight, pod: Workload, active: Set[Feature]) -> str:
    if Feature.NETWORK_QOS not in active:
        return "network QoS is off"
    for warning in insight.warnings(EventReason.NETWORK_QOS_SKIPPED):
        if warning.subject == pod.reference:
            return str(warning.why)
    if problem := _network_problem(insight):
        return problem
    if insight.situation.mode is Mode.DRY_RUN:
        return "this is a dry run"
    return "it has ended" if pod.finished else "its interface has not been found yet"


def _pod(
    insight: Insight, pod: Workload, reading: Reading, network: Status, active: Set[Feature]
) -> model.Pod:
    clamp, shaped = insight.state.shortage.clamps.get(pod.uid), pod.uid in network.shaped
    wait = insight.snapshot.waits.pods.get(pod.uid) if insight.snapshot.waits else None
    return model.Pod(
        cpu_wait_percent=round(wait.percent, 1) if wait else None,
        namespace=pod.reference.namespace,
        name=pod.reference.name,
        level=pod.level.value,
        leaving=not insight.snapshot.is_live(pod),
        cpu_millicores=reading.millicores,
        memory_bytes=reading.memory_bytes,
        cpu_limit_millicores=reading.limit_millicores,
        memory_limit_bytes=reading.limit_bytes,
        burst_millicores=reading.burst_millicores,
        throttled=reading.throttled,
        cpu_cap_millicores=insight.state.throttle.caps.get(pod.uid),
        memory_clamp_bytes=clamp.limit_bytes if clamp else None,
        frozen=bool(clamp and clamp.frozen),
        holds=tuple(
            model.Hold(str(each.kind), each.message)
            for each in insight.statements
            if each.ending and each.subject == pod.reference
        ),
        shaped=shaped,
        not_shaped_because=(
            _why_not_shaped(insight, pod, active) if pod.is_batch and not shaped else None
        ),
    )


def _victims(
    insight: Insight,
    config: Config,
    resource: str,
    use: Mapping[str, int],
    work_s: Mapping[str, float] | None,
) -> tuple[model.Victim, ...]:
    pods = insight.snapshot.roster.live_batch
    priorities = {pod.uid: pod.priority for pod in pods}
    return tuple(
        model.Victim(victim.reference.path, priorities[victim.reference.uid], victim.frees)
        for victim in victims.ranked(
            pods, use, config.evicting.max_grace_period_s, work_s, resource
        )
    )
