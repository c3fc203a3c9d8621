"""Clamps and limits on real processes, which a fake cgroup tree lists as a pod's."""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from dataclasses import replace
from pathlib import Path

import pytest

from agent.policy.memory import clamp
from cgroups import processes
from cgroups.knobs import Knob
from cgroups.model import UNLIMITED, MemoryUse, Process, ProcessId
from tests.unit.builders import BATCH_MEMORY, GIB, config, container, pod
from tests.unit.host_node import HostNode

MIB = 2**20
POD = "kubepods/besteffort/podab"
APP = f"{POD}/c1"
# Takes so many MiB for each line that it reads, and works a little. An empty line makes it spin.
PROGRAM = """
import sys, time
kept = []
for line in sys.stdin:
    while not line.strip(): pass
    kept.append(b"x" * int(line) * 2**20)
    until = time.process_time() + 0.03
    while time.process_time() < until: pass
    print(flush=True)
"""


class Program:
    def __init__(self):
        command = [sys.executable, "-S", "-c", PROGRAM]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.take(0)

    def take(self, mebibytes):
        self.process.stdin.write(b"%d\n" % mebibytes)
        self.process.stdin.flush()
        self.process.stdout.readline()

    def spin(self):
        self.process.stdin.write(b"\n")
        self.process.stdin.flush()
        assert self.becomes("R")

    def becomes(self, state):
        return becomes(self.process.pid, state)


def becomes(pid, state):
    """R for running, S for sleeping, T for stopped, Z for ended."""
    stat, deadline = Path(f"/proc/{pid}/stat"), time.monotonic() + 10
    while stat.read_text().rpartition(") ")[2][0] != state and time.monotonic() < deadline:
        time.sleep(0.005)
    return stat.read_text().rpartition(") ")[2][0] == state


@pytest.fixture
def programs(kernel):
    kernel.make(APP)
    started = [Program(), Program()]
    procs = kernel.path(APP, "cpu.idle").with_name("cgroup.procs")
    procs.write_text("".join(f"{each.process.pid}\n" for each in started))
    yield started
    for each in started:
        each.process.kill()
        each.process.communicate()


def use(kernel, all_mib, pod_mib):
    kernel.set_use("kubepods", charged_bytes=all_mib * MIB)
    kernel.set_use(POD, charged_bytes=pod_mib * MIB)


def clamped(kernel, workload=None):
    """The node has 16 GiB, so the pod may take 205 MiB more, and then steps of 102."""
    kernel.make(APP)
    host = HostNode(kernel, [workload or pod("ab", "BE", containers=[container("c1")])])
    use(kernel, 15600, 4000)
    assert [notice.event for notice in host.tick()] == ["MemoryShort"]
    return host


def near_its_clamp(kernel):
    host = clamped(kernel)
    use(kernel, 15790, 4190)
    host.tick()
    return host


def stopped(kernel, grower):
    host = near_its_clamp(kernel)
    grower.take(64)
    use(kernel, 15810, 4210)
    host.tick()
    assert grower.becomes("T")
    return host


def test_only_the_process_that_grows_is_stopped_and_no_cgroup_blocks_anything(kernel, programs):
    grower, server = programs
    server.take(128)
    host = near_its_clamp(kernel)
    server.take(0)
    grower.take(64)
    use(kernel, 15810, 4210)
    host.tick()
    assert grower.becomes("T") and server.becomes("S")
    blocking = [Knob.OOM_WAIT] if kernel.version == 1 else [Knob.FROZEN, Knob.MEMORY_HIGH]
    assert {host.value(POD, knob) for knob in blocking} <= {0, UNLIMITED}
    assert host.value(POD, Knob.MEMORY_LIMIT) == UNLIMITED


def test_growth_that_no_process_shows_stops_those_that_have_run(kernel, programs):
    writer, sleeper = programs
    sleeper.take(16)
    host = near_its_clamp(kernel)
    writer.take(0)
    use(kernel, 15810, 4210)
    host.tick()
    assert writer.becomes("T") and sleeper.becomes("S")


def test_a_busy_sidecar_runs_on_when_its_pod_outgrows_a_clamp_between_two_readings(
    kernel, programs
):
    grower, sidecar = programs
    sidecar.take(128)
    sidecar.spin()
    host = clamped(kernel)
    for pod_mib in (4210, 4230):
        grower.take(20)
        use(kernel, 11600 + pod_mib, pod_mib)
        host.tick()
    assert grower.becomes("T")
    assert {each.pid for each in host.ledger.stopped()["ab"]} == {grower.process.pid}


def test_processes_are_read_only_when_their_pod_nears_its_clamp(kernel, programs, monkeypatch):
    reads, beneath = [], processes.beneath
    monkeypatch.setattr(processes, "beneath", lambda path: reads.append(path) or beneath(path))
    host = clamped(kernel)
    use(kernel, 15780, 4180)
    host.tick(5)
    assert reads == []
    use(kernel, 15790, 4190)
    host.tick(5)
    assert len(reads) == 1


def test_a_shell_with_job_control_does_not_take_a_stopped_job_for_ended():
    script = 'set -m; sh -c "echo \\$\\$; read line" & fg %1 >/dev/null'
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "start_new_session": True}
    with subprocess.Popen(["bash", "-c", script], **pipes) as shell:
        pid = int(shell.stdout.readline())
        job = ProcessId(pid, int(Path(f"/proc/{pid}/stat").read_text().split()[21]))
        processes.stop(job)
        assert becomes(pid, "T") and becomes(shell.pid, "T")
        processes.resume(job)
        shell.communicate(b"\n", timeout=30)
    assert shell.returncode == 0


def test_the_next_agent_resumes_what_a_killed_one_had_stopped(kernel, programs):
    host = stopped(kernel, programs[0])
    content = json.loads((host.folder / "ledger.json").read_text())
    assert content["version"] == 2 and content["stopped"]["ab"][0][0] == programs[0].process.pid
    host.restart()
    use(kernel, 8000, 4210)
    host.tick(2)
    assert programs[0].becomes("S") and not host.ledger.stopped()


def test_a_pid_that_is_now_another_process_gets_no_signal(kernel, programs):
    pid, boot = programs[0].process.pid, {"version": 2, "boot_id": "boot"}
    programs[0].process.send_signal(19)
    host = HostNode(kernel, [pod("ab", "BE")])
    (host.folder / "ledger.json").write_text(json.dumps(boot | {"stopped": {"ab": [[pid, 1]]}}))
    host.restart()
    host.tick()
    assert programs[0].becomes("T") and not host.ledger.stopped()


def test_an_agent_that_exits_lets_go_of_throttles_and_leaves_clamps_to_the_next(kernel, programs):
    host = stopped(kernel, programs[0])
    host.config = config(cpuThrottlingConfig={"enable": True})
    host.tick(2)
    assert host.value(POD, Knob.QUOTA) != UNLIMITED
    host.agent.exit(host.now)
    assert host.value(POD, Knob.QUOTA) == UNLIMITED
    host.restart()
    use(kernel, 15000, 4210)
    host.tick(2)
    assert programs[0].becomes("T") and not any("resume" in each.what for each in host.decisions)


@pytest.mark.parametrize("way_out", ["time", "deletion"])
def test_a_stopped_pod_runs_on_under_an_ordinary_limit_in_the_end(kernel, programs, way_out):
    host = stopped(kernel, programs[0])
    host.tick(119)
    assert programs[0].becomes("T")
    if way_out == "deletion":
        host.config = config(memoryQosConfig={"maxStopSeconds": 3600})
        host.pods = [pod("ab", "BE", metadata={"deletionTimestamp": "now"})]
    host.tick(2)
    assert programs[0].becomes("S")
    assert host.value(POD, Knob.MEMORY_LIMIT) // MIB == 4210 + 102
    use(kernel, 8000, 100)
    host.tick()
    assert host.value(POD, Knob.MEMORY_LIMIT) == UNLIMITED


def test_without_processes_to_stop_the_clamp_is_a_limit_whatever_the_pod_declares(kernel):
    app = container("c1", limits={"memory": "128Mi"})  # The kernel does not have that limit.
    host = clamped(kernel, pod("ab", "BE", containers=[app]))
    use(kernel, 15810, 4210)
    host.tick()
    assert host.value(POD, Knob.MEMORY_LIMIT) // MIB == 4210 + 102


def test_a_slow_limit_that_lands_after_the_shortage_is_still_undone(kernel, monkeypatch):
    host, landing = clamped(kernel), threading.Event()

    def slowly(path, text):
        if threading.current_thread() is not threading.main_thread():
            landing.wait(30)
            kernel.set_use(POD, charged_bytes=4000 * MIB)
        kernel.write_text(path, text)

    monkeypatch.setattr("cgroups.textfile.write_text", slowly)
    kernel.set_use(POD, charged_bytes=9 * GIB, inactive_bytes=4 * GIB)
    host.tick()
    kernel.set_use("kubepods", charged_bytes=8 * GIB)
    host.tick(3)
    landing.set()
    host.agent.live.finish()
    assert host.value(POD, Knob.MEMORY_LIMIT) != UNLIMITED
    host.tick(2)
    assert host.value(POD, Knob.MEMORY_LIMIT) == UNLIMITED


@pytest.mark.parametrize("kernel", [1], indirect=True)
def test_where_v1_refuses_a_limit_below_use_the_largest_process_is_killed(kernel, programs):
    large, small = programs
    large.take(64)
    kernel.set_use(APP, charged_bytes=80 * MIB)
    containers = [container("c1", limits={BATCH_MEMORY: "32Mi"}), container("c2")]
    host = HostNode(kernel, [pod("ab", "BE", containers=containers)])
    deadline = time.monotonic() + 10
    while not (notices := host.tick()) and time.monotonic() < deadline:
        time.sleep(0.01)  # The write is made on another thread.
    assert [notice.event for notice in notices] == ["MemoryLimitExceeded"]
    assert large.becomes("Z") and small.becomes("S")


def test_a_wrapper_that_stopped_itself_with_its_child_is_resumed_too():
    wrapper = subprocess.Popen(["sh", "-c", "sleep 30 & echo $!; wait"], stdout=subprocess.PIPE)
    child = int(wrapper.stdout.readline())
    try:
        for pid in (child, wrapper.pid):
            os.kill(pid, signal.SIGSTOP)
            assert becomes(pid, "T")
        started_at = int(Path(f"/proc/{child}/stat").read_text().split()[21])
        processes.resume(ProcessId(child, started_at))
        assert becomes(child, "S") and becomes(wrapper.pid, "S")
    finally:
        os.kill(child, signal.SIGKILL)
        wrapper.kill()
        wrapper.communicate()


@pytest.mark.parametrize(
    ("container_id", "name", "is_stopped", "is_taken"),
    [
        ("c1", "cruncher", False, True),
        ("c1", "job", True, False),
        ("c1", "runc:[2:INIT]", False, False),
        ("c1", "containerd-shim", False, False),
        ("", "conmon", False, False),
    ],
)
def test_the_runtime_and_what_others_stopped_are_left_alone(
    container_id, name, is_stopped, is_taken
):
    found = {ProcessId(7, 7): Process(container_id, name, GIB, 9, is_stopped)}
    before = {key: replace(each, resident_bytes=0, cpu_ticks=0) for key, each in found.items()}
    held = clamp.Clamp(GIB, before)
    after = clamp.advance(held, 0, MemoryUse(2 * GIB, 2 * GIB, 0), found, MIB, 120)
    assert bool(after.stopped) == is_taken


def test_workers_that_each_grow_a_little_are_told_from_a_busy_sidecar():
    before = {ProcessId(pid, 1): Process("c1", "any", 64 * MIB, 0, False) for pid in range(9)}
    sidecar, *workers = before
    found = {key: replace(each, cpu_ticks=5) for key, each in before.items()}
    found |= {key: replace(found[key], resident_bytes=67 * MIB) for key in workers}
    held, use = clamp.Clamp(GIB, before, GIB - 16 * MIB), MemoryUse(GIB + 8 * MIB, GIB + 8 * MIB, 0)
    after = clamp.advance(held, 0, use, found, MIB, 120)
    assert after.stopped == found.keys() - {sidecar}


def test_a_container_that_keeps_starting_workers_is_stopped_whole_and_its_sidecar_is_not():
    sidecar, held = ProcessId(1, 1), clamp.Clamp(GIB)
    found = {
        sidecar: Process("c2", "proxy", 64 * MIB, 0, False),
        ProcessId(2, 1): Process("c1", "parent", MIB, 0, False),
    }
    for step in range(1, 5):
        found = {key: replace(p, is_stopped=key in held.stopped) for key, p in found.items()}
        found[ProcessId(2 + step, 1)] = Process("c1", "worker", 32 * MIB, 1, False)
        use = MemoryUse(GIB + step * 32 * MIB, GIB + step * 32 * MIB, 0)
        held = clamp.advance(held, step, use, found, 16 * MIB, 120)
    assert held.stopped == found.keys() - {sidecar} and held.limited_at is None


@pytest.mark.parametrize("want", ["reading", "plan"])
def test_no_process_stays_stopped_for_want_of_a_reading_or_a_plan(kernel, programs, want):
    host = stopped(kernel, programs[0])
    if want == "reading":
        kernel.path("kubepods", "memory.stat").unlink()
        host.tick(121)
    else:
        host.restart()
        for now, state in ((0, "T"), (119, "T"), (120, "S")):
            host.agent.free_the_stuck(now)
            assert programs[0].becomes(state)
    assert programs[0].becomes("S")
