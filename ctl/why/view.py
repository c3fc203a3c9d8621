"""Lays an answer out for a terminal."""

from agent.model.story import Kind
from ctl.lines import Lines, count, latest
from ctl.why.model import Answer

DECISIONS_SHOWN = 12
_UNREACHABLE_SHOWN = 3
_GRAVE = (Kind.EVICTED, Kind.EVICTION_REFUSED, Kind.TAINTED, Kind.UNTAINTED)


def render(answer: Answer, width: int, most: int | None) -> Lines:
    lines, is_node = Lines(width), answer.subject.startswith("node ")
    title = answer.subject[0].upper() + answer.subject[1:]
    lines.add(title if answer.exists else f"{title} does not exist now.", "bold")
    for fact in answer.now:
        lines.add(fact.message, indent=2)
    decisions, is_pod = answer.decisions, answer.subject.startswith("pod ")
    if not is_pod and most:
        decisions = tuple(each for each in decisions if each.kind != Kind.LIMITED)
    shown = latest(decisions, most, lambda each: each.kind in _GRAVE) if most else decisions
    if shown or not (is_node and answer.unreachable):
        lines.add()
        lines.add("Decisions, the newest first" if shown else "No decision was found.", "bold")
    for each in reversed(shown):
        on_node = "" if is_node else f"on node {each.node}"
        where = on_node if is_pod else f"{each.pod} {on_node}".strip()
        head = f"{each.time[:10]} {each.time[11:19]} UTC  {each.kind}  {where}"
        lines.add_row(head.rstrip(), "yellow" if each.kind in _GRAVE else "cyan")
        why = f", because {each.why}" if each.why else ""
        lines.add(f"{each.what[:1].upper()}{each.what[1:]}{why}.", indent=2)
    if hidden := len(answer.decisions) - len(shown):
        lines.add(f"and {hidden} more (--all)", "dim")
    if answer.unreachable:
        lines.add()
        lines.add(f"{count(len(answer.unreachable), 'node')} gave no answer, and may know more:")
        for node, cause in list(answer.unreachable.items())[: most and _UNREACHABLE_SHOWN]:
            lines.add(f"{node}: {cause}", "yellow", indent=2)
    return lines
