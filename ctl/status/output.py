"""Lays the report out for a terminal."""

from collections.abc import Iterable

from agent.model.names import CPU, MEMORY
from agent.serve.status.model import Pod, Report
from ctl.lines import Lines, Row, latest
from ctl.status import phrases
from ctl.status.phrases import amount

PODS_SHOWN = 12
_STALE_AFTER_S = 5
_POD_HEADER = ("POD", "QOS", "CPU/LIMIT", "MEM/LIMIT", "BURST", "STATE")


def render(report: Report, width: int, most: int | None) -> Lines:
    """Lists `most` pods, and a third as many warnings and decisions. None lists all."""
    lines, mode, fewer = Lines(width), phrases.mode(report), most and max(1, most // 3)
    title = f"Node {report.node}  {mode}  {report.time[11:19]} UTC"
    lines.add(title, "bold" if mode == "active" else "bold yellow")
    _summary(lines, report, fewer)
    if report.pods:
        _pods(lines, report, most)
    if decisions := report.decisions:
        lines.add()
        lines.add("Latest decisions", "bold")
        shown = latest(decisions, fewer, lambda each: not each.routine) if fewer else decisions
        for each in reversed(shown):
            words = f"{each.what}, because {each.why}" if each.why else each.what
            lines.add_labelled(each.time[11:19], words, "" if each.level == "info" else "yellow")
    return lines


def _summary(lines: Lines, report: Report, most_warnings: int | None) -> None:
    def section(label: str, parts: Iterable[str], style: str = "") -> None:
        for index, part in enumerate(parts):
            lines.add_labelled("" if index else label, part, style)

    if report.age_seconds > _STALE_AFTER_S:
        section("Stale", [f"the last tick was {report.age_seconds:.0f} s ago"], "red")
    if report.config_error:
        outcome = "the last good one stays" if report.configured else "none has been valid yet"
        section("Config", [f"refused, and {outcome}: {report.config_error}"], "red")
    for resource, label in ((CPU, "CPU"), (MEMORY, "Memory")):
        use = report.use[resource]
        is_high = use.high_percent and (use.judged_percent or 0) >= use.high_percent
        section(label, phrases.use(resource, use), "red" if is_high else "")
    if waits := report.waits:
        is_hurt = any(each.cause == "batch" for each in waits.over)
        style = "red" if is_hurt else "yellow" if waits.over else ""
        section("Waits", phrases.waits(waits, most_warnings), style)
    offers = (line for r, offer in report.offers.items() for line in phrases.offer(r, offer))
    section("Offer", offers)
    taint = report.taint
    taint_style = "yellow" if taint.present or taint.causes else ""
    section("Taint", phrases.taint(taint, report.mode == "dry-run"), taint_style)
    if throttle := report.throttle:
        section("Throttle", [f"BE pods share {throttle.budget_millicores}m: {throttle.reason}"])
    if memory := report.memory:
        section("Reserve", [phrases.reserve(memory)], "red" if memory.shortage else "")
    if report.network:
        section("Network", phrases.network(report.network))
    victims = [phrases.victims(r, ranked) for r, ranked in report.next_evictions.items() if ranked]
    nobody = "no pod can be evicted" if "Eviction" in report.features else "eviction is off"
    section("Next out", victims or [nobody])
    warnings = [f"{each.subject}: {each.message}" for each in report.warnings[:most_warnings]]
    if hidden := len(report.warnings) - len(warnings):
        warnings.append(f"and {hidden} more (--all)")
    section("Warnings", warnings, "yellow")


def _pods(lines: Lines, report: Report, most: int | None) -> None:
    warned, is_dry = {each.subject for each in report.warnings}, report.mode == "dry-run"

    def notability(pod: Pod) -> tuple[bool | int, ...]:
        has_warning = f"pod {pod.namespace}/{pod.name}" in warned
        is_held = pod.memory_clamp_bytes is not None
        return is_held, has_warning, pod.throttled, pod.cpu_millicores or 0

    ranked = sorted(report.pods, key=notability, reverse=True)
    batch = [pod for pod in ranked if pod.level == "BE"]
    online = [pod for pod in ranked if pod.level != "BE"]
    # However many BE pods there are, the online pods that they must not hurt keep some rows.
    shown_batch = batch[: most and most - min(len(online), most // 3)]
    shown = (shown_batch + online)[:most]
    lines.add_table(_POD_HEADER, [_pod_row(pod, is_dry) for pod in shown], "<<<<<")
    if hidden := len(ranked) - len(shown):
        hidden_batch = len(batch) - len(shown_batch)
        lines.add(f"and {hidden} more pods, {hidden_batch} of them BE (--all)", "dim")
    problem = report.network and report.network.problem
    for reason in () if is_dry else dict.fromkeys(pod.not_shaped_because for pod in shown):
        # What the warnings and the network's line say already is not repeated.
        if reason and reason != problem and not any(reason in w.message for w in report.warnings):
            lines.add(f"unshaped: {reason}", "dim")


def _pod_row(pod: Pod, is_dry: bool) -> Row:
    cells = (
        f"{pod.namespace}/{pod.name}",
        pod.level or "-",
        f"{amount(CPU, pod.cpu_millicores)}/{amount(CPU, pod.cpu_limit_millicores)}",
        f"{amount(MEMORY, pod.memory_bytes)}/{amount(MEMORY, pod.memory_limit_bytes)}",
        amount(CPU, pod.burst_millicores),
        phrases.pod_state(pod, is_dry),
    )
    return Row(cells, "cyan" if pod.level == "BE" else "")
