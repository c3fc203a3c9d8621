"""Lays the report out for a terminal. All of it is `Text`, so that nothing is read as markup."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from rich.console import Console, ConsoleOptions, Group, RenderableType
from rich.table import Column, Table
from rich.text import Text

from agent.model.names import CPU, MEMORY
from agent.serve.status.model import Decision, Pod, Report, Use
from ctl.status import phrases
from ctl.status.phrases import amount
from kube.text import printable

PODS_SHOWN = 12
_STALE_AFTER_S = 5
_LABEL_WIDTH, _INDENT = 9, 2
_LEAST_NAME_WIDTH, _NAME_TAIL = 20, 6


def render(
    report: Report, width: int, most: int | None = PODS_SHOWN, wraps: bool = True
) -> RenderableType:
    """`most` is how many pods to list, with fewer warnings and decisions. None shows all."""
    mode_style = "green" if phrases.mode(report) == "active" else "bold yellow"
    title = Text.assemble(
        _text(f"Node {report.node}", "bold"),
        "  ",
        _text(phrases.mode(report), mode_style),
        _text(f"  {report.time[11:19]} UTC", "dim"),
    )
    parts: list[RenderableType] = [title, _summary(report, most and max(1, most // 3), wraps)]
    if report.pods:
        parts += ["", *_pods(report, width, most)]
    if report.decisions:
        shown = _latest(report.decisions, max(1, most // 3)) if most else report.decisions
        parts += ["", _text("Latest decisions", "bold"), _decisions(shown, wraps)]
    return Group(*parts)


def _text(words: str, style: str = "") -> Text:
    return Text(printable(words), style)


def _labelled() -> Table:
    return Table.grid(Column(width=_LABEL_WIDTH, no_wrap=True), Column(overflow="fold"))


@dataclass(frozen=True)
class _Line:
    """What does not fit goes on further lines, indented, or is cut off."""

    text: Text
    wraps: bool

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> Iterator[Text]:
        text, width = self.text.copy(), max(options.max_width, _INDENT + 2)
        if not self.wraps:
            text.truncate(width, overflow="ellipsis")
        first = text.wrap(console, width, overflow="fold")[0]
        yield first
        if (rest := text[len(first) :]).plain.strip():
            rest = rest[len(rest) - len(rest.plain.lstrip()) :]
            for line in rest.wrap(console, width - _INDENT, overflow="fold"):
                yield Text(" " * _INDENT) + line


def _summary(report: Report, most_warnings: int | None, wraps: bool) -> Table:
    table = _labelled()

    def section(label: str, lines: Iterable[str], style: str = "") -> None:
        for index, line in enumerate(lines):
            table.add_row(_text("" if index else label, "bold"), _Line(_text(line, style), wraps))

    if report.age_seconds > _STALE_AFTER_S:
        section("Stale", [f"the last tick was {report.age_seconds:.0f} s ago"], "red")
    if report.config_error:
        outcome = "the last good one stays" if report.configured else "none has been valid yet"
        section("Config", [f"refused, and {outcome}: {report.config_error}"], "red")
    for resource, label in ((CPU, "CPU"), (MEMORY, "Memory")):
        use = report.use[resource]
        is_high = use.high_percent and (use.judged_percent or 0) >= use.high_percent
        section(label, _use(resource, use), "red" if is_high else "")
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
    return table


def _use(resource: str, use: Use) -> Iterator[str]:
    if use.total is None or use.online is None or not use.allocatable:
        yield "not measured"
        return
    total, online = (each * 100 // use.allocatable for each in (use.total, use.online))
    bounds = use.rule + " (online)" * (use.judges_online_only and use.high_percent is not None)
    yield f"{total}% of {amount(resource, use.allocatable)} in use, online {online}%; {bounds}"
    if use.high_checks:
        checks = f"{use.high_checks} check{'s' * (use.high_checks > 1)}"
        yield f"high in {checks} in a row; eviction starts at {use.high_checks_to_evict}"


def _pods(report: Report, width: int, most: int | None) -> Iterator[RenderableType]:
    warned = {each.subject for each in report.warnings}

    def notability(pod: Pod) -> tuple[bool | int, ...]:
        has_warning = f"pod {pod.namespace}/{pod.name}" in warned
        is_held = pod.memory_clamp_bytes is not None
        return pod.level == "BE", is_held, has_warning, pod.throttled, pod.cpu_millicores or 0

    ranked = sorted(report.pods, key=notability, reverse=True)
    shown = ranked
    if most and len(ranked) > most:
        # However many BE pods there are, the online pods that they must not hurt keep some rows.
        online = [pod for pod in ranked if pod.level != "BE"]
        batch = [pod for pod in ranked if pod.level == "BE"][: most - min(len(online), most // 3)]
        shown = batch + online[: most - len(batch)]
    yield _pod_table(shown, width, report.mode == "dry-run", keeps_names=most is None)
    if hidden := len(ranked) - len(shown):
        count = sum(pod.level == "BE" for pod in ranked) - sum(pod.level == "BE" for pod in shown)
        yield _text(f"and {hidden} more pods, {count} of them BE (--all)", "dim")
    if report.mode == "dry-run":
        return
    problem = report.network and report.network.problem
    for reason in dict.fromkeys(pod.not_shaped_because for pod in shown):
        # What the warnings and the network's line say already is not repeated.
        if reason and reason != problem and not any(reason in w.message for w in report.warnings):
            yield _text(f"unshaped: {reason}", "dim")


def _pod_table(pods: list[Pod], width: int, is_dry: bool, keeps_names: bool) -> Table:
    headers = ("QOS", "CPU/LIMIT", "MEM/LIMIT", "BURST", "STATE")
    rows = [
        (
            pod.level or "-",
            f"{amount(CPU, pod.cpu_millicores)}/{amount(CPU, pod.cpu_limit_millicores)}",
            f"{amount(MEMORY, pod.memory_bytes)}/{amount(MEMORY, pod.memory_limit_bytes)}",
            amount(CPU, pod.burst_millicores),
            phrases.pod_state(pod, is_dry),
        )
        for pod in pods
    ]
    taken = sum(max(map(len, column)) + 1 for column in zip(headers, *rows, strict=True))
    name_width = max(_LEAST_NAME_WIDTH, width - taken)
    table = Table(
        Column("POD", max_width=name_width, overflow="fold", no_wrap=not keeps_names),
        *(Column(header, no_wrap=True) for header in headers[:-1]),
        Column(headers[-1], overflow="fold"),
        box=None,
        padding=(0, 1, 0, 0),
        pad_edge=False,
    )
    for pod, row in zip(pods, rows, strict=True):
        name = printable(f"{pod.namespace}/{pod.name}")
        if len(name) > name_width and keeps_names:  # Two lines, so that either part can be copied.
            name = name.replace("/", "/\n", 1)
        elif len(name) > name_width:
            name = _shortened(printable(pod.name), name_width)
        table.add_row(Text(name, "cyan" if pod.level == "BE" else ""), *map(_text, row))
    return table


def _shortened(name: str, width: int) -> str:
    """Keeps both ends: replicas differ only at the last."""
    if len(name) <= width:
        return name
    return f"{name[: width - _NAME_TAIL - 2]}..{name[-_NAME_TAIL:]}"


def _latest(decisions: tuple[Decision, ...], count: int) -> list[Decision]:
    """Routine ones get at most half of the rows, if there are others."""
    notable = [i for i, each in enumerate(decisions) if not each.routine][-((count + 1) // 2) :]
    others = [i for i in reversed(range(len(decisions))) if i not in notable]
    return [decisions[i] for i in sorted(notable + others[: count - len(notable)])]


def _decisions(decisions: Iterable[Decision], wraps: bool) -> Table:
    table = _labelled()
    for each in reversed(list(decisions)):
        words = _text(each.what, "" if each.level == "info" else "yellow")
        if each.why:
            words.append_text(_text(f", because {each.why}", "dim"))
        table.add_row(_text(each.time[11:19], "dim"), _Line(words, wraps))
    return table
