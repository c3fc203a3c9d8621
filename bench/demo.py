"""`make demo`: a short day under `fill`, and then the lab's story."""

import sys

from rich.console import Console

from bench import day, debian_pods
from lab import demo
from lab.agents import ProcessAgent
from lab.cluster import Cluster
from lab.errors import LabError
from lab.layout import inside_lab
from lab.node import Node
from lab.sandbox.launch import launch
from lab.story import Figure, Say, Step


def _fill_the_node(node: Node, say: Say) -> list[Figure]:
    agent = ProcessAgent(node)
    say("Redis lives through a day in miniature: alone, and beside Jobs with and without Pumice")
    set_ups = (day.SOLO, day.NO_AGENT, day.FILL)
    days = {each: day.live_a_day(agent, each, day.QUICK, say) for each in set_ups}
    alone = Figure("alone: node busy", days[day.SOLO]["busy_percent"], "%")
    return [alone, *day.figures_of(day.FILL, days)]


def main() -> int:
    if not inside_lab():
        debian_pods.redis_root()
        return launch([sys.executable, "-m", "bench.demo"], cluster=True)
    terminal = Console(markup=False, highlight=False, soft_wrap=not sys.stdout.isatty())
    opening = Step("Batch work fills the node, and no peak evicts it", _fill_the_node)
    return 0 if demo.tell(ProcessAgent(Node.local(Cluster())), terminal, opening) else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except LabError as failure:
        sys.exit(f"demo: {failure}")
    except KeyboardInterrupt:
        sys.exit(130)
