"""The threads of BE pods yield, on the real kernel and runtime."""

import os
import subprocess
import sys
import threading
from collections import Counter
from pathlib import Path

import pytest

from cgroups import threads
from cgroups.model import Manner
from lab import daemonset, names, workloads
from tests.lab.steps import becomes, configure

NORMAL, BATCH, IDLE = "0", "3", "5"
NOBODY = {"securityContext": {"runAsUser": 65534}}
# For each thread of a cgroup, its policy and its slice. It shares no code.
_SCHEDULING = r"""
for thread in $(cat "$1/tasks" "$1/cgroup.threads" 2>/dev/null); do
  echo /proc/$thread/sched
done | xargs -r grep -hE '^(policy|se\.slice) ' 2>/dev/null; true
"""


def scheduling(node, cgroup):
    """The policies among a container's threads, and their slices if those are not the usual."""
    folder = f"/sys/fs/cgroup/{'cpu/' * (cgroup.version == 1)}{cgroup.path}"
    lines = [
        line.split()
        for line in node.machine.run("sh", "-c", _SCHEDULING, "sh", folder).splitlines()
    ]
    slices_ms = {round(int(line[-1]) / 1e6, 1) for line in lines if line[0] == "se.slice"}
    return {line[-1] for line in lines if line[0] == "policy"}, slices_ms & {0.1, 10, 100}


def expected(node):
    release = tuple(map(int, node.machine.run("uname", "-r").split(".")[:2]))
    if release >= (7, 3):
        return {BATCH}, {10}
    return {BATCH if release >= (6, 13) else IDLE}, {0.1} if release >= (6, 12) else set()


def colocate(node, agent):
    configure(node.cluster)
    node.label({names.COLOCATION_LABEL: "true"})
    agent.start()


def test_every_thread_of_a_be_pod_yields_until_that_is_undone(cluster, node, daemonset):
    yielding, normal = expected(node), ({NORMAL}, set())
    colocate(node, daemonset)
    node.apply(workloads.pod("online"))
    batch = node.start(workloads.pod("batch", "sleep 1000 & sleep 1000", level="BE", **NOBODY))
    main, online = (
        node.cgroup(batch, "main"),
        node.cgroup(cluster.wait_running("online")[0], "main"),
    )
    becomes(cluster, lambda: scheduling(node, main), yielding)

    # An exec comes from the runtime, and inherits nothing.
    own_policy = "grep ^policy /proc/$$/sched | grep -o '[0-9]*$'"
    cluster.exec(batch, f'until [ "$({own_policy})" != {NORMAL} ]; do sleep 0.1; done')
    assert scheduling(node, online) == normal

    configure(cluster, cpuQosConfig={"yieldThreads": False})
    becomes(cluster, lambda: scheduling(node, main), normal)
    configure(cluster)
    becomes(cluster, lambda: scheduling(node, main), yielding)
    daemonset.kill()
    node.label({names.COLOCATION_LABEL: None})
    assert scheduling(node, main) == yielding
    daemonset.start()
    becomes(cluster, lambda: scheduling(node, main), normal)
    assert "CPUQoSUnavailable" not in daemonset.log() and "SYS_NICE" not in daemonset.log()


def test_five_thousand_threads_yield_and_get_their_own_policy_and_nice_value_back(
    cluster, node, agent
):
    program = """if True:
        import os, threading, time
        threading.stack_size(65536)
        def choose(policy):
            os.sched_setscheduler(0, policy, os.sched_param(0))
            os.setpriority(os.PRIO_PROCESS, threading.get_native_id(), 7)
            time.sleep(1000)
        for policy in os.SCHED_BATCH, os.SCHED_IDLE:
            threading.Thread(target=choose, args=[policy]).start()
        for _ in range(5000):
            threading.Thread(target=time.sleep, args=[1000]).start()
    """
    manifest = workloads.pod("many", level="BE", terminationGracePeriodSeconds=0)
    manifest["spec"]["containers"][0] |= {
        "image": daemonset.import_image(node),
        "command": ["python", "-c", program],
        "args": [],
    }
    main = node.cgroup(node.start(manifest), "main")
    listing = Path(
        "/sys/fs/cgroup",
        *(("cpu", main.path, "tasks") if main.version == 1 else (main.path, "cgroup.threads")),
    )

    def census():
        found = [
            (os.sched_getscheduler(each), os.getpriority(os.PRIO_PROCESS, each))
            for each in map(int, listing.read_text().split())
        ]
        return {kind: found.count(kind) for kind in set(found)}

    chosen = {(os.SCHED_BATCH, 7): 1, (os.SCHED_IDLE, 7): 1}
    becomes(cluster, census, {(os.SCHED_OTHER, 0): 5001} | chosen)
    colocate(node, agent)
    (policy,) = map(int, expected(node)[0])
    becomes(cluster, census, Counter([(policy, 0)] * 5001 + [(policy, 7), (os.SCHED_IDLE, 7)]))
    node.label({names.COLOCATION_LABEL: None})
    becomes(cluster, census, {(os.SCHED_OTHER, 0): 5001} | chosen)


@pytest.mark.parametrize("moment", ["before the check", "just before the call"])
def test_a_thread_id_that_has_passed_to_someone_else_does_not_keep_it(moment, monkeypatch):
    """The lab has a PID namespace of its own, in which the next ID can be chosen."""
    program = [sys.executable, "-c", "input()"]
    processes = [subprocess.Popen(program, stdin=subprocess.PIPE)]
    number = processes[0].pid

    def pass_the_id_on():
        processes[0].kill()
        processes[0].wait()
        while processes[-1].pid != number or len(processes) == 1:  # Others fork here too.
            assert len(processes) < 20
            Path("/proc/sys/kernel/ns_last_pid").write_text(str(number - 1))
            processes.append(subprocess.Popen(program, stdin=subprocess.PIPE))

    def set_after_that(*arguments, real=threads._set):
        if len(processes) == 1:
            pass_the_id_on()
        real(*arguments)

    monkeypatch.setattr(threads, "pod_of", lambda _: "ab" if len(processes) == 1 else None)
    try:
        if moment == "before the check":
            pass_the_id_on()
        else:
            monkeypatch.setattr(threads, "_set", set_after_that)
        threads.set_manner(number, "ab", Manner.IDLE)
        assert len(processes) > 1 and os.sched_getscheduler(number) == os.SCHED_OTHER
        assert not threads.would_change(number, None)
        assert os.sched_getscheduler(threading.get_native_id()) == os.SCHED_OTHER
    finally:
        for each in processes:
            each.kill()
            each.communicate()


@pytest.mark.parametrize("own", [os.SCHED_OTHER, os.SCHED_BATCH])
def test_a_thread_goes_from_any_manner_to_any_other_and_back_to_its_own(own, monkeypatch):
    if not threads.has_slices():
        pytest.skip("needs a kernel that takes slices (Linux 6.12)")
    monkeypatch.setattr(threads, "pod_of", lambda _: "ab")

    def policy_and_slice_ms():
        return os.sched_getscheduler(number), round(threads._get(number).slice_ns / 1e6, 1)

    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as process:
        os.sched_setscheduler(number := process.pid, own, os.sched_param(0))
        before, as_released = policy_and_slice_ms(), threads._get(number)
        as_released.policy = os.SCHED_BATCH
        as_released.slice_ns = 100_000_000 if own == os.SCHED_OTHER else 99_999_000
        threads._set(number, as_released)
        for manner, wanted in (
            (Manner.IDLE, (os.SCHED_IDLE, 0.1)),
            (Manner.BATCH, (os.SCHED_BATCH, 0.1)),
            (Manner.LONG_SLICE, (os.SCHED_BATCH, 10)),
            (Manner.IDLE, (os.SCHED_IDLE, 0.1)),
            (None, before),
        ):
            threads.set_manner(number, "ab", manner)
            assert policy_and_slice_ms() == wanted and not threads.would_change(number, manner)
        process.communicate(b"\n")
