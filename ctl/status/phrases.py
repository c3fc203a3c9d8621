"""The report's parts, in words."""

from collections.abc import Iterator

from agent.model.explanation import TaintExplained
from agent.model.names import CPU, MEMORY
from agent.serve.status.model import Network, Offer, Pod, Report, Reserve, Use, Victim, Waits
from ctl.lines import count

_MIB, _GIB = 2**20, 2**30
WAIT_CAUSES = {
    "batch": "batch work is the cause",
    "other": "taking cores from batch work would not help",
    "unchecked": "batch work may be the cause",
}


def amount(resource: str, value: int | None) -> str:
    if value is None:
        return "-"
    if resource == CPU:
        return f"{value}m"
    return f"{value / _GIB:.1f}Gi" if value >= 10 * _GIB else f"{value // _MIB}Mi"


def mode(report: Report) -> str:
    if report.cleaning_up:
        return "cleaning up: undoing everything"
    if report.mode == "dry-run":
        return f"dry run{' of a pause' if report.paused else ''}: nothing is changed"
    if report.mode == "paused":
        return "paused: only a shortage of memory evicts"
    return report.mode if report.configured else "only observing"


def use(resource: str, used: Use) -> Iterator[str]:
    if used.total is None or used.online is None or not used.allocatable:
        yield "not measured"
        return
    total, online = (each * 100 // used.allocatable for each in (used.total, used.online))
    bounds = used.rule + " (online)" * (used.judges_online_only and used.high_percent is not None)
    yield f"{total}% of {amount(resource, used.allocatable)} in use, online {online}%; {bounds}"
    if used.high_checks:
        checks = count(used.high_checks, "check")
        yield f"high in {checks} in a row; eviction starts at {used.high_checks_to_evict}"


def offer(resource: str, offered: Offer) -> Iterator[str]:
    def said(value: int | None) -> str:
        return "nothing" if value is None else amount(resource, value)

    if offered.decided is None and offered.published is None:
        yield f"{resource}: none, because {offered.reason}"
        return
    head = f"{resource}: {said(offered.published)} published"
    if offered.decided != offered.published:
        head += f", {said(offered.decided)} decided"
    yield f"{head}; floor {said(offered.floor)} (requested)"
    if offered.arithmetic:
        yield f"  {offered.arithmetic}"
    if offered.computed is None or offered.decided != max(offered.computed, offered.floor):
        yield f"  {said(offered.decided)}, because {offered.reason}"


def taint(state: TaintExplained, is_dry: bool) -> Iterator[str]:
    head = "tainted" if state.present else "none"
    if state.wanted and not state.present:
        head = "would be tainted" if is_dry else "about to be tainted"
    elif state.present and not state.wanted:
        head = "tainted, but not wanted"
    elif state.causes and not state.present:
        head = f"none, but the offer of {' and '.join(state.causes)} is capped"
    yield f"{head}: {state.reason}"
    if state.stays_while:
        yield f"stays while {state.stays_while}"
    first = "lifts" if state.wanted else "the cap goes"
    for index, way in enumerate(state.lifts_when):
        yield f"{'or' if index else first} when {way}"


def waits(state: Waits, most: int | None) -> Iterator[str]:
    if not state.over:
        yield f"no service waits for a CPU over {state.max_percent}% of the time"
    for each in state.over[:most]:
        cause = (
            "trying other cores for batch work"
            if state.checking
            else WAIT_CAUSES.get(each.cause, each.cause)
        )
        yield f"{each.pod} waits {each.percent:.0f}%: {cause}"
    if hidden := len(state.over) - len(state.over[:most]):
        yield f"and {hidden} more (--all)"
    if state.taken_cpus:
        yield f"BE pods are kept off CPU {state.taken_cpus}"


def reserve(memory: Reserve) -> str:
    if not memory.reserve_bytes:
        return "none"
    text = amount(MEMORY, memory.reserve_bytes)
    if memory.available_bytes is not None:
        text += f"; {amount(MEMORY, max(0, memory.available_bytes))} of memory is available"
    return f"{text}; BE pods may not grow" if memory.shortage else text


def network(state: Network) -> Iterator[str]:
    if state.problem:
        yield f"not shaped: {state.problem}"
    elif not state.cap_bps:
        yield "no pod is shaped"
    for direction, cap_bps in sorted(state.cap_bps.items()):
        text = f"{direction}: BE pods share {cap_bps / 1e6:.1f} Mbit/s"
        if (online_bps := state.online_bps.get(direction)) is not None:
            text += f"; online traffic is {online_bps / 1e6:.1f} Mbit/s"
        yield text


def victims(resource: str, ranked: tuple[Victim, ...]) -> str:
    return f"for {resource}: {ranked[0].pod}, which frees {amount(resource, ranked[0].frees)}"


def pod_state(pod: Pod, is_dry: bool) -> str:
    would = "would " if is_dry else ""
    words = {
        "leaving": pod.leaving,
        "would freeze" if is_dry else "frozen": pod.frozen,
        f"{would}clamp {amount(MEMORY, pod.memory_clamp_bytes)}": pod.memory_clamp_bytes,
        f"{would}cap {amount(CPU, pod.cpu_cap_millicores)}": pod.cpu_cap_millicores,
        "throttled": pod.throttled,
        f"waits {pod.cpu_wait_percent or 0:.0f}%": (pod.cpu_wait_percent or 0) >= 1,
        "shaped": pod.shaped,
        "unshaped": pod.not_shaped_because and not is_dry,
    }
    return ", ".join(word for word, applies in words.items() if applies)
