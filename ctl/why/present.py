"""What an agent's report says about a pod or its node just now."""

from collections.abc import Iterator

from agent.model.names import CPU, MEMORY
from agent.serve.status.model import Report
from ctl.status import phrases
from ctl.status.phrases import amount
from ctl.why.model import Fact


def of_pod(report: Report, path: str) -> Iterator[Fact]:
    pod = next((each for each in report.pods if f"{each.namespace}/{each.name}" == path), None)
    if pod is None:
        return
    is_dry = report.mode == "dry-run"
    rehearsal = "In a dry run only: " if is_dry else ""
    used = f"{amount(CPU, pod.cpu_millicores)} of CPU and {amount(MEMORY, pod.memory_bytes)}"
    if pod.cpu_millicores is not None:
        yield Fact("use", f"It uses {used} of memory.")
    for hold in pod.holds:
        yield Fact(hold.kind, f"{rehearsal}{hold.message[:1].upper()}{hold.message[1:]}.")
    cap, limit = pod.cpu_cap_millicores, pod.cpu_limit_millicores
    if pod.throttled and limit is not None and (cap is None or is_dry or cap > limit):
        yield Fact("throttled", f"It is throttled at its own CPU limit of {limit}m.")
    for each in report.waits.over if report.waits else ():
        if each.pod == path:
            cause = phrases.WAIT_CAUSES.get(each.cause, each.cause)
            yield Fact("waiting", f"It waits for a CPU {each.percent:.0f}% of the time: {cause}.")
    if pod.level == "BE" and "CPUQoS" in report.features and not is_dry:
        online = amount(CPU, report.use[CPU].online)
        yield Fact(
            "yields", f"As a BE pod it gets only the CPU that services leave. They use {online}."
        )
    for warning in report.warnings:
        if warning.subject == f"pod {path}":
            yield Fact("warning", f"{warning.message}.")


def of_node(report: Report) -> Iterator[Fact]:
    yield Fact("mode", f"Mode: {phrases.mode(report)}. Policy: {report.policy}.")
    if report.config_error:
        yield Fact("config", f"The ConfigMap is refused: {report.config_error}.")
    taint, *ends = phrases.taint(report.taint, report.mode == "dry-run")
    kind = "tainted" if report.taint.present else "untainted"
    yield Fact(kind, f"{'T' + taint[1:] if report.taint.present else 'Taint: ' + taint}.")
    if end := "; ".join(ends):
        yield Fact(kind, f"It {end}." if report.taint.wanted else f"{end[0].upper()}{end[1:]}.")
    for resource, offer in report.offers.items():
        published, taken = amount(resource, offer.published or 0), amount(resource, offer.floor)
        yield Fact(
            "offer",
            f"It offers {published} of batch {resource}, with {taken} taken: {offer.reason}.",
        )
    if report.memory and report.memory.shortage:
        yield Fact("clamped", f"BE pods may not grow, because {report.memory.shortage}.")
    if throttle := report.throttle:
        share = f"BE pods share {throttle.budget_millicores}m, because {throttle.reason}."
        yield Fact("throttled", share)
    if report.waits and (report.waits.over or report.waits.taken_cpus):
        yield Fact("waiting", f"Waits: {'; '.join(phrases.waits(report.waits, None))}.")
