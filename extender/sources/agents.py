"""Pumice's own agents, which alone can tell online load from batch load."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Mapping
from ipaddress import ip_address
from typing import Literal

import aiohttp
from msgspec import Struct

from extender.nodes import NodeFacts
from extender.sources.figures import share
from extender.sources.flags import AGENTS
from extender.sources.model import Reading, Round, Source, SourceError
from extender.sources.window import Windows
from kube.sources.endpoint import decode, download, open_session
from kube.text import some_of

_AT_ONCE = 64
_TIMEOUT_S = 2
_ROUND_S = 20
_MAX_BYTES = 4096


class _Use(Struct, frozen=True, gc=False):
    """The use of one resource, in millicores or bytes."""

    total: float | None = None
    online: float | None = None
    room: float | None = None


class _Load(Struct):
    version: Literal[1]
    node: str
    age_s: float
    fills: bool = False
    cpu: _Use = _Use()
    memory: _Use = _Use()


class Agents:
    name = AGENTS

    def __init__(
        self, port: int, window_s: float, timeout_s: float = _TIMEOUT_S, round_s: float = _ROUND_S
    ) -> None:
        self._port = port
        self._timeout_s = timeout_s
        self._round_s = round_s
        self._windows = Windows(window_s)
        self._failed_at: dict[str, float] = {}

    def fetch(self, nodes: Mapping[str, NodeFacts]) -> Round:
        asked = {name: node for name, node in nodes.items() if node.has_agent}
        self._windows.keep_only(asked)
        self._failed_at = {name: at for name, at in self._failed_at.items() if name in asked}
        if not asked:
            raise SourceError("no node has the label pumice.io/managed, which agents set")
        readings, failures = asyncio.run(self._ask_all(asked))
        problems = tuple(
            f"the agent on {some_of(names)}: {cause}" for cause, names in sorted(failures.items())
        )
        if not readings:
            raise SourceError("; ".join(problems[:3]))
        return Round(readings, problems[:10])

    async def _ask_all(
        self, nodes: Mapping[str, NodeFacts]
    ) -> tuple[dict[str, Reading], dict[str, list[str]]]:
        """Returns the readings, and the names of the other nodes by cause."""
        readings, failures = dict[str, Reading](), defaultdict(list)
        # Dead agents come last and take turns, so they cannot use up the time of the others.
        queue = iter(sorted(nodes.values(), key=lambda node: self._failed_at.get(node.name, 0)))
        deadline = time.monotonic() + self._round_s

        async def work() -> None:
            for node in queue:
                if time.monotonic() > deadline:
                    failures[f"not asked, as the round took {self._round_s:g} s"].append(node.name)
                    continue
                try:
                    readings[node.name] = await self._ask(session, node)
                    self._failed_at.pop(node.name, None)
                except SourceError as error:
                    failures[str(error)].append(node.name)
                    self._failed_at[node.name] = time.monotonic()

        async with open_session(True, {}) as session:
            await asyncio.gather(*(work() for _ in range(min(_AT_ONCE, len(nodes)))))
        return readings, failures

    async def _ask(self, session: aiohttp.ClientSession, node: NodeFacts) -> Reading:
        try:
            address = ip_address(node.address)
        except ValueError:
            raise SourceError("the node has no InternalIP") from None
        host = f"[{address}]" if address.version == 6 else address
        url = f"http://{host}:{self._port}/load"
        body = await download(session, url, self._timeout_s, _MAX_BYTES)
        load = decode(body, _Load, "version 1 of an agent's /load")
        if load.node != node.name:
            raise SourceError("the agent of another node answers at its address")
        uses = list(zip((load.cpu, load.memory), node.capacity, strict=True))
        totals = [share(use.total, capacity) for use, capacity in uses]
        if totals == [None, None]:
            raise SourceError("it has no figures")
        sampled_at = time.time() - max(0, load.age_s)
        online = [share(use.online, capacity) for use, capacity in uses]
        stats = self._windows.add(node.name, sampled_at, totals + online)
        cpu, memory, online_cpu, online_memory = stats
        cpu_room, memory_room = (_room(use.room, capacity) for use, capacity in uses)
        return Reading(
            sampled_at, cpu, memory, online_cpu, online_memory, cpu_room, memory_room, load.fills
        )


class AgentsWithFallback:
    """Asks the agents, and another source about the nodes that have none."""

    name = AGENTS

    def __init__(self, agents: Source, fallback: Source) -> None:
        self._sources = {True: agents, False: fallback}

    def fetch(self, nodes: Mapping[str, NodeFacts]) -> Round:
        readings, problems = dict[str, Reading](), list[str]()
        for has_agent, source in self._sources.items():
            if own := {name: node for name, node in nodes.items() if node.has_agent == has_agent}:
                prefix = "" if has_agent else f"the fallback {source.name}: "
                try:
                    found = source.fetch(own)
                except SourceError as error:
                    found = Round({}, (str(error),))
                readings.update(found.readings)
                problems += [prefix + problem for problem in found.problems]
        if not readings:
            raise SourceError("; ".join(problems))
        return Round(readings, tuple(problems))


def _room(amount: float | None, capacity: int) -> float | None:
    if amount is None or capacity <= 0:
        return None
    return max(-100, min(100 * amount / capacity, 100))
