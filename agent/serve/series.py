"""The gauges that show what the last tick saw and decided."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping

from prometheus_client.core import GaugeMetricFamily

from agent.config.sections import POLICIES, RESOURCES
from agent.model.causes import HOLD_CAUSES, Cause
from agent.model.mode import Mode
from agent.model.names import CPU
from agent.model.statement import EventReason
from agent.policy import floor
from agent.policy.cpu.back_off import Blame
from agent.serve.insight import Insight
from netqos.directions import DIRECTIONS

_Samples = Mapping[tuple[str, ...], float | None]


def of(insight: Insight, node_name: str) -> Iterator[GaugeMetricFamily]:
    snapshot, state, names = insight.snapshot, insight.state, insight.situation.options.batch_names
    node, budget = snapshot.node, state.throttle.budget
    yield _gauge(
        "volcano_agent_oversubscription_resource_quantity",
        "Batch resources published on the node: millicores of cpu, bytes of memory",
        ("node", "resource"),
        {(node_name, r): node.allocatable.get(name, 0) for r, name in names.items()},
    )
    yield _gauge(
        "pumice_mode",
        "1 for the mode in force; only an active agent evicts",
        ("mode",),
        {
            (mode.value,): mode is insight.situation.mode
            for mode in Mode
            if mode is not Mode.EXITING
        },
    )
    yield _gauge(
        "pumice_offer_enabled",
        "1 if the node is set up to offer this resource, and is not paused or in a dry run",
        ("resource",),
        {(r,): r in insight.sold_resources for r in RESOURCES},
    )
    yield from _ratios(insight)
    yield from _waits(insight)
    yield from _network(insight)
    for name, meaning, value in (
        (
            "config_valid",
            "1 if the latest ConfigMap was accepted",
            insight.observation.config_error is None,
        ),
        ("allocatable_cpu_cores", "The node's CPU for pods", node.allocatable.get(CPU, 0) / 1000),
        ("node_tainted", "1 while the node has the eviction taint", node.tainted),
        ("batch_pods", "BE pods that run or will run", len(snapshot.roster.live_batch)),
        (
            "batch_cpu_budget_cores",
            "What BE pods may use together; NaN without throttling",
            budget and budget / 1000,
        ),
        (
            "memory_available_bytes",
            "Until kubelet evicts; NaN without BE pods",
            snapshot.memory.available_bytes if snapshot.memory else None,
        ),
        ("memory_clamped_pods", "BE pods that may not grow", len(state.shortage.clamps)),
    ):
        yield _gauge(f"pumice_{name}", meaning, (), {(): value})
    held = Counter(
        each.why.label
        for each in insight.statements
        if each.subject and each.ending and isinstance(each.why, Cause)
    )
    by_cause: _Samples = {(cause.label,): held[cause.label] for cause in HOLD_CAUSES}
    yield _gauge(
        "pumice_held_pods", "BE pods that are held back, by the cause", ("cause",), by_cause
    )
    if insight.situation.config:
        in_force: _Samples = {(name,): name == insight.situation.policy.name for name in POLICIES}
        yield _gauge("pumice_policy", "1 for the offer's policy in force", ("policy",), in_force)
        uses = insight.explanation.use
        yield _gauge(
            "pumice_watermark_ratio",
            "The use from which the policy evicts (high), and at which the node opens again (low)",
            ("resource", "level"),
            {
                (r, level): percent and percent / 100
                for r, use in uses.items()
                for level, percent in (("low", use.low_percent), ("high", use.high_percent))
            },
        )
        yield _gauge(
            "pumice_high_usage_checks",
            "Checks in a row at or above the use from which the policy evicts",
            ("resource",),
            {(r,): use.high_checks for r, use in uses.items()},
        )


def _ratios(insight: Insight) -> Iterator[GaugeMetricFamily]:
    snapshot, offer, names = (
        insight.snapshot,
        insight.state.offer,
        insight.situation.options.batch_names,
    )
    allocatable = snapshot.node.allocatable
    decided = insight.offers
    shares: dict[str, tuple[str, Mapping[str, int]]] = {
        "usage": ("Use", snapshot.usage.node if snapshot.usage else {}),
        "online_usage": ("Use by all but BE pods, at the offer's last sample", offer.online),
        "predicted_peak": (
            "The online use that the policy leaves room for",
            {
                r: o.predicted
                for r, o in insight.explanation.offers.items()
                if o.predicted is not None
            },
        ),
        "batch_offer": (
            "The offer that was decided, also in a dry run",
            {r: (decided[n].value or 0) if n in decided else 0 for r, n in names.items()},
        ),
        "batch_requested": (
            "The batch resources that live pods request",
            {r: floor.of(snapshot, name) for r, name in names.items()},
        ),
    }
    for name, (meaning, amounts) in shares.items():
        yield _gauge(
            f"pumice_{name}_ratio",
            f"{meaning}, as a share of allocatable; NaN while unknown",
            ("resource",),
            {
                (r,): amounts[r] / allocatable[r] if r in amounts and allocatable.get(r) else None
                for r in RESOURCES
            },
        )


def _waits(insight: Insight) -> Iterator[GaugeMetricFamily]:
    waits, backed = insight.snapshot.waits, insight.state.back_off
    noticeable = [w.percent for w in waits.pods.values() if w.is_noticeable] if waits else []
    yield _gauge(
        "pumice_online_cpu_wait_ratio",
        "The largest share of an online pod's runnable time that it waited for others",
        (),
        {(): max(noticeable, default=0) / 100 if waits else None},
    )
    causes = list(backed.causes.values())
    yield _gauge(
        "pumice_online_pods_waiting",
        "Online pods whose wait for a CPU is over the bound, by its cause; NaN while unknown",
        ("cause",),
        {(cause.value,): causes.count(cause) if waits else None for cause in Blame},
    )
    meaning = "CPUs that BE pods may not use, because they made a service wait"
    yield _gauge("pumice_batch_cpus_taken", meaning, (), {(): backed.cpus.bit_count()})


def _network(insight: Insight) -> Iterator[GaugeMetricFamily]:
    status, is_dry = insight.network, insight.situation.requested is Mode.DRY_RUN
    skipped = 0 if is_dry else len(insight.warnings(EventReason.NETWORK_QOS_SKIPPED))
    counts: _Samples = {("shaped",): len(status.shaped), ("skipped",): skipped}
    yield _gauge("pumice_network_pods", "BE pods by the state of their cap", ("state",), counts)
    yield _gauge(
        "pumice_network_cap_bytes_per_second",
        "The cap that BE pods share; NaN while none is in force",
        ("direction",),
        {(each.name,): status.cap_bps.get(each.name, math.nan) / 8 for each in DIRECTIONS},
    )


def _gauge(
    name: str, meaning: str, labels: tuple[str, ...], samples: _Samples
) -> GaugeMetricFamily:
    family = GaugeMetricFamily(name, meaning, labels=labels)
    for values, number in samples.items():
        family.add_metric(values, math.nan if number is None else float(number))
    return family
