"""Faults of the API server, and of the way to it."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise

from lab import workloads
from lab.boot import daemons
from lab.commands import run
from lab.errors import LabError
from lab.faults.proxy import Refusal, Request, Rule
from lab.faults.scene import PATIENCE_S, Scene
from lab.waiting import wait_until

_WATCHES = 3
_RETRY_AFTER_S = 2
_QUICK_RETRIES = 8


def api_unreachable(scene: Scene) -> None:
    with _ruled(scene, lambda _: Refusal()) as started_at:
        _change_and_endure(scene)
    _expect_backoff(scene, started_at)


def api_server_down(scene: Scene) -> None:
    """The real one is killed, with a change in it that the agent has not seen."""
    with _ruled(scene, lambda _: Refusal()) as started_at:
        scene.change()
        scene.guard.expects_api = False
        daemons.stop("kube-apiserver", signal.SIGKILL)
    try:
        _endure(scene, scene.settings.outage_s)
        _expect_backoff(scene, started_at)
    finally:
        daemons.start_again("kube-apiserver")
        scene.wait(lambda: scene.cluster.request("GET", "/readyz"), "the API server")
        scene.guard.expects_api = True


def api_slow(scene: Scene) -> None:
    """Requests take from 1 s to longer than the agent waits for one."""
    over = threading.Event()

    def delay(_: Request) -> None:
        over.wait(scene.random.uniform(1, 15))

    try:
        with _ruled(scene, delay):
            _change_and_endure(scene)
    finally:
        over.set()


def api_answers_429(scene: Scene) -> None:
    with _ruled(scene, lambda _: Refusal(429, _RETRY_AFTER_S)) as started_at:
        _change_and_endure(scene)
    _expect_backoff(scene, started_at, _RETRY_AFTER_S)


def api_answers_403(scene: Scene) -> None:
    with _ruled(scene, lambda _: Refusal(403)) as started_at:
        _change_and_endure(scene)
    _expect_backoff(scene, started_at)


def writes_get_429(scene: Scene) -> None:
    _refuse_patches(scene, Refusal(429, _RETRY_AFTER_S))


def writes_get_409(scene: Scene) -> None:
    _refuse_patches(scene, Refusal(409))


def writes_race_with_others(scene: Scene) -> None:
    """Someone else writes the Node just ahead of each patch, so the conflicts are real."""
    started_at, one_at_a_time = time.monotonic(), threading.Lock()

    def write_first(request: Request) -> None:
        if request.method == "PATCH":
            with one_at_a_time:
                scene.add_others_mark()
                time.sleep(0.2)

    with _ruled(scene, write_first, cut=False):
        _change_and_endure(scene)
        scene.wait(lambda: _answered(scene, started_at, 409), "a conflict")


def watches_get_410(scene: Scene) -> None:
    """After an outage, no watch can resume until its objects have been listed again."""
    listed: set[str] = set()

    def expire(request: Request) -> Refusal | None:
        if not request.is_watch:
            listed.add(request.path)
        return None if request.path in listed else Refusal(410)

    with _ruled(scene, lambda _: Refusal(), then=expire):
        _change_and_endure(scene)


def watches_hang(scene: Scene) -> None:
    """Packets vanish, and the far end forgets the connections. The agent is never told."""
    port = scene.proxy.server_port
    drop = f"type filter hook input priority 0; tcp dport {port} drop; tcp sport {port} drop;"
    run("nft", f"add table ip faults {{ chain lose {{ {drop} }}; }}")
    try:
        scene.proxy.cut_watches()
        _change_and_endure(scene)
    finally:
        run("nft", "delete table ip faults")


def watches_return_last(scene: Scene) -> None:
    """Evictions are answered again, and no budget refuses them, while the settings are stale."""
    if not scene.is_pressed:
        scene.change()
        scene.settle()
    with _ruled(scene, lambda request: Refusal() if request.method == "GET" else None):
        scene.wait(lambda: not scene.agent.metric("pumice_watch_up"), "the watches to fail")
        time.sleep(1.5)  # An eviction that was already on its way is still refused.
        scene.cluster.delete("PodDisruptionBudget", "batch")
        _change_and_endure(scene)
    scene.wait(lambda: scene.agent.metric("pumice_watch_up") == _WATCHES, "the watches")
    scene.cluster.apply(workloads.disruption_budget("batch", 1))


def token_rotated(scene: Scene) -> None:
    scene.account.rotate_token()
    with _ruled(scene, lambda _: Refusal()):
        scene.change()


def restart_during_outage(scene: Scene) -> None:
    """The new agent knows nothing, and must not take that for a reason to undo anything."""
    with _ruled(scene, lambda _: Refusal()):
        scene.kill_agent()
        scene.start_agent()
        scene.wait(lambda: scene.agent.healthz()[0] == 200, "the agent to be live")
        scene.guard.expect_agent(True)
        scene.cluster.holds_for(scene.has_batch_limit, scene.settings.fault_s, "the limit to stay")
        scene.change()


@contextmanager
def _ruled(scene: Scene, rule: Rule, cut: bool = True, then: Rule | None = None) -> Iterator[float]:
    proxy = scene.proxy
    scene.wait(lambda: len(proxy.watches) >= _WATCHES, "the agent's watches")
    proxy.rule, started_at = rule, time.monotonic()
    try:
        if cut:
            proxy.cut_watches()
        yield started_at
    finally:
        proxy.rule = then


def _refuse_patches(scene: Scene, refusal: Refusal) -> None:
    def refuse(request: Request) -> Refusal | None:
        return refusal if request.method == "PATCH" else None

    with _ruled(scene, refuse, cut=False) as started_at:
        _change_and_endure(scene)
        scene.wait(lambda: _answered(scene, started_at, refusal.status) >= 2, "a second attempt")
    _expect_backoff(scene, started_at, refusal.retry_after_s)


def _answered(scene: Scene, since: float, status: int | None) -> int:
    return sum(request.status == status for request in scene.proxy.since(since))


def _change_and_endure(scene: Scene) -> None:
    scene.change()
    _endure(scene, scene.settings.fault_s)


def _endure(scene: Scene, duration_s: float) -> None:
    """Local protection has to go on: a limit that is lifted comes back, again and again."""
    ends_at = time.monotonic() + duration_s
    while time.monotonic() < ends_at:
        scene.lift_batch_limit()
        wait_until(scene.has_batch_limit, PATIENCE_S, "the limit to return during the fault")
        time.sleep(1)


def _expect_backoff(scene: Scene, since: float, retry_after_s: float = 0) -> None:
    """Each watch, and the writer of the Node, asks again neither too soon nor too often."""
    refused: dict[str, list[float]] = {}
    for request in scene.proxy.since(since):
        if request.method != "POST" and request.status != 200:
            asker = request.path if request.method == "GET" else "the Node's patch"
            if request.status or not retry_after_s:
                refused.setdefault(asker, []).append(request.at)
    if not refused:
        raise LabError("no request met the fault")
    for asker, moments in refused.items():
        if len(moments) > _QUICK_RETRIES + (moments[-1] - moments[0]) / 2:
            raise LabError(f"{len(moments)} tries of {asker} in {moments[-1] - moments[0]:.0f} s")
        if any(later - earlier < retry_after_s for earlier, later in pairwise(moments)):
            raise LabError(f"{asker} was tried again within Retry-After")
