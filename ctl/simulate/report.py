"""A comparison, for a terminal."""

from collections.abc import Iterator, Sequence
from statistics import fmean

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from agent.config.sections import POLICIES
from agent.model.names import CPU, MEMORY
from agent.policy import modes
from ctl.simulate import bands
from ctl.simulate.compare import Comparison
from ctl.simulate.events import Rates
from ctl.simulate.model import DEMAND, RAISED_BY_PERCENT, WAIT, Asked, Node, Outcome, Scenario
from kube.durations import DAY_S
from kube.text import printable

_NODES_SHOWN = 30
_WORDS = {CPU: "CPU", MEMORY: "memory", WAIT: "the wait budget", DEMAND: "demand"}


def show(
    nodes: Sequence[Node], scenario: Scenario, found: Comparison, asked: Asked, console: Console
) -> None:
    console.print("\n".join(_introduction(nodes, scenario, found.outcomes[found.chosen])) + "\n")
    if len(nodes) > 1:
        console.print(_nodes(nodes, found), "")
    console.print(_policies(found))
    console.print("* The policy that the agent would run.\n")
    console.print("\n".join(_verdict(len(nodes), scenario, found, asked)))
    if len(nodes) == 1:
        console.print()
        for line in bands.lines(nodes[0].trace, found, console):
            console.print(line, no_wrap=True, overflow="crop")


def _introduction(nodes: Sequence[Node], scenario: Scenario, chosen: Outcome) -> Iterator[str]:
    traces, count = [node.trace for node in nodes], len(nodes)
    with_memory = sum(trace.memory_percent is not None for trace in traces)
    resources = "CPU and memory" if with_memory else "CPU"
    resources += f" ({with_memory} with memory)" if 0 < with_memory < count else ""
    length = _duration(chosen.simulated_s / count)
    readings = sum(len(trace.times_s) for trace in traces)
    fleet = f"{count:,} nodes, with a mean of " if count > 1 else ""
    yield f"{fleet}{length} of {resources}, in {readings:,} readings."
    highest = max(max(trace.cpu_percent) for trace in traces)
    yield f"Online CPU use: mean {chosen.online_percent:.1f}%, highest {highest:.1f}%."
    if memory := [each for trace in traces for each in trace.memory_percent or ()]:
        yield f"Online memory use: mean {fmean(memory):.1f}%, highest {max(memory):.1f}%."
    cores = sum(node.cores or scenario.cores for node in nodes)
    size = f"They have {cores:,} cores" if count > 1 else f"The node has {cores} cores"
    job = f"Each batch job takes {scenario.job_percent:g}% of {'a node' if count > 1 else 'it'}"
    lasts = f" for {_duration(scenario.job_s)}" if scenario.job_s else ", for a real mix of lengths"
    yield f"{size}."
    yield f"{job}{lasts}."
    if isinstance(rates := scenario.changes, Rates) and scenario.host:
        yield "A node runs Linux {}.{}".format(*scenario.host.release) + (
            f", and goes with its jobs after {_duration(rates.node_life_s)}."
            if rates.node_life_s
            else "."
        )
        spikes = f"{rates.spikes_per_day:g} memory spike(s) of {scenario.spike_percent:g}%"
        yield f"Each day it has {rates.rollouts_per_day:g} rollout(s), and {spikes}."


def _duration(seconds: float) -> str:
    units = (("days", DAY_S, 2), ("h", 3600, 1), ("min", 60, 1))
    unit, size_s = next(((u, s) for u, s, least in units if seconds >= s * least), ("s", 1))
    return f"{round(seconds / size_s, 1):g} {unit}"


def _table(first: str, *titles: str) -> Table:
    figures = (Column(title, justify="right", no_wrap=True) for title in titles)
    return Table(Column(first, overflow="fold"), *figures, box=None, pad_edge=False)


def _policies(comparison: Comparison) -> Table:
    titles = ("Completed\ncore-hours", "Completed\njobs", "Evictions", "Lost\ncore-hours")
    table = _table("Policy", *titles, "CPU\nutilisation", "Of idle\nCPU")
    for name, outcome in comparison.outcomes.items():
        is_chosen = name == comparison.chosen
        table.add_row(
            name + " *" * is_chosen,
            f"{outcome.completed_core_hours:,.1f}",
            f"{outcome.completed_jobs:,}",
            f"{outcome.evictions:,}",
            f"{outcome.lost_core_hours:,.1f}",
            f"{outcome.online_percent + outcome.batch_percent:.1f}%",
            f"{outcome.completed_percent_of_idle:.0f}%",
            style="bold" if is_chosen else "",
        )
    return table


def _nodes(nodes: Sequence[Node], comparison: Comparison) -> Table:
    """Of a large fleet, those that gain the least."""
    titles = ("Online\nCPU", "Completed\ncore-hours", "Of idle\nCPU", "Evictions")
    table = _table("Node", *titles, "Lost\ncore-hours", "Bound")
    rows = [(n.name, o[comparison.chosen]) for n, o in zip(nodes, comparison.by_node, strict=True)]
    if hidden := max(0, len(rows) - _NODES_SHOWN):
        rows = sorted(rows, key=lambda row: row[1].completed_percent_of_idle)[:_NODES_SHOWN]
        table.caption = f"and {hidden:,} nodes that use more of their idle CPU (--json has all)"
    for name, outcome in rows:
        table.add_row(
            Text(printable(name)),
            f"{outcome.online_percent:.0f}%",
            f"{outcome.completed_core_hours:,.1f}",
            f"{outcome.completed_percent_of_idle:.0f}%",
            f"{outcome.evictions:,}",
            f"{outcome.lost_core_hours:,.1f}",
            outcome.bound.replace(CPU, "CPU") if outcome.bound else "-",
        )
    return table


def _verdict(
    node_count: int, scenario: Scenario, comparison: Comparison, asked: Asked
) -> Iterator[str]:
    name, outcomes = comparison.chosen, comparison.outcomes
    chosen = outcomes[name]
    if not chosen.completed_jobs:
        yield f"No job completes under {name}: the node is too busy, or the trace too short."
    else:
        among = f" beside these {node_count:,}" if node_count > 1 else ""
        saving = asked.saving_per_month(chosen.freed_nodes)
        money = "" if saving is None else f", which saves {saving:,.0f} a month"
        nodes = f"{chosen.freed_nodes:,.2f} batch nodes{among}"
        yield f"Under {name}, you could give back {nodes}{money}."
        if asked.batch_cores is None:
            yield "That is if you have so much batch work. Give what you have with --batch-cores."
        else:
            cores = chosen.completed_core_hours * 3600 * node_count / chosen.simulated_s
            yield f"That is {min(100, 100 * cores / asked.batch_cores):.0f}% of your batch work."
    if bound := chosen.bound:
        share = f"The bound was {_WORDS[bound]}, {chosen.percent_bound_by(bound):.0f}% of the time."
        setting = modes.BY_NAME[name].dials.get(bound) if name in POLICIES else None
        if bound == WAIT and scenario.host:
            setting = "maxWaitPercent" + " or --tune-host-scheduler" * (not scenario.host.is_tuned)
        gain = (
            f"Offering {RAISED_BY_PERCENT} points more of it ({setting}) would gain up to "
            f"{chosen.gain_core_hours[bound]:,.1f} core-hours."
        )
        yield f"{share} {gain}" if setting else share
    default, *others = POLICIES
    usual = outcomes.get(default)
    for policy in others:
        if usual and usual.completed_jobs and (other := outcomes.get(policy)):
            ratio = other.completed_core_hours / usual.completed_core_hours
            yield (
                f"{policy} completes {ratio:.2f}x the work of {default}, with "
                f"{other.evictions:,} evictions against {usual.evictions:,}."
            )
