"""The guest's first process. It runs the trials in /trials.json, and prints what they measure."""

import contextlib
import fcntl
import os
import socket
import struct
import subprocess
import sys
import tempfile
import time
from array import array
from collections.abc import Iterator
from itertools import accumulate, groupby
from pathlib import Path

import msgspec

from bench.kernels import guest_node
from bench.kernels.guest_node import Node, Pod
from bench.kernels.trials import CPUS, END_LINE, RESULT_PREFIX, SERVICE_PODS, Sample, SetUp, Trial

_MOUNTS = {
    "proc": "/proc",
    "sysfs": "/sys",
    "devtmpfs": "/dev",
    "cgroup2": "/sys/fs/cgroup",
    "debugfs": "/sys/kernel/debug",
}
_SIOCSIFFLAGS, _IFF_UP = 0x8914, 1
_SERVICE_MILLICORES = 3000
_AGENT_MILLICORES, _AGENT_LIMIT_MILLICORES = 100, 1000  # As in the chart.
_BATCH_CPU = "kubernetes.io/batch-cpu"
_AGENT_STARTS_WITHIN_S = 120
_HEAD_START_S, _REST_S = 0.5, 1.5


def main() -> None:
    for kind, folder in _MOUNTS.items():
        subprocess.run(["mount", "-t", kind, kind, folder], check=True)
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, _SIOCSIFFLAGS, struct.pack("16sh22x", b"lo", _IFF_UP))
    node = Node()
    planned = msgspec.json.decode(Path("/trials.json").read_bytes(), type=list[Trial])
    for set_up, trials in groupby(planned, lambda trial: trial.set_up):
        with _agent(node, set_up) if set_up.has_agent else contextlib.nullcontext() as agent:
            for trial in trials:
                for sample in _run(node, trial, agent):
                    print(RESULT_PREFIX + msgspec.json.encode(sample).decode())
    print(END_LINE)


@contextlib.contextmanager
def _agent(node: Node, set_up: SetUp) -> Iterator[Pod]:
    """Its log goes to the console afterwards, since writing there would disturb the trials."""
    Path("/kubeconfig").write_text(node.api.kubeconfig)
    command = [
        *(sys.executable, "-m", "ctl", "agent", "--oversubscription-policy=fill"),
        *(["--tune-host-scheduler"] if set_up is SetUp.TUNED else []),
        *("--kubeconfig=/kubeconfig", f"--kube-node-name={guest_node.NAME}"),
        "--kube-pod-name=pumice",
    ]
    with open("/agent.log", "wb") as log:
        pod = node.start("pumice", command, _AGENT_MILLICORES, _AGENT_LIMIT_MILLICORES, output=log)
    try:
        deadline = time.monotonic() + _AGENT_STARTS_WITHIN_S
        while "pods are under" not in Path("/agent.log").read_text():
            if pod.process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError("the agent did not start")
            time.sleep(0.2)
        yield pod
        pod.process.terminate()
        if pod.process.wait():
            raise RuntimeError("the agent failed")
    finally:
        print(Path("/agent.log").read_text())
        node.remove(pod)


def _run(node: Node, trial: Trial, agent: Pod | None) -> Iterator[Sample]:
    service, batch = trial.service, _start_batch(node, trial)
    start_s = time.monotonic() + _HEAD_START_S
    times_s = list(accumulate((phase.seconds for phase in trial.phases), initial=start_s))
    services, outputs = [], [tempfile.TemporaryFile() for _ in range(SERVICE_PODS)]  # noqa: SIM115
    for number, output in enumerate(outputs):
        words = [service.threads // SERVICE_PODS, service.work_us, int(start_s * 1e9)]
        for seed, (phase, end_s) in enumerate(zip(trial.phases, times_s[1:], strict=True)):
            interval_us = service.interval_us(phase.percent)
            words += [seed * SERVICE_PODS + number, interval_us, int(end_s * 1e9)]
        command = ["/timed_service", *map(str, words)]
        services.append(
            node.start(f"service-{number}", command, _SERVICE_MILLICORES, output=output)
        )

    used_s, batch_cpus = [], []
    for time_s in times_s:
        time.sleep(max(0, time_s - time.monotonic()))
        groups = services, batch, [agent] if agent else []
        used_s.append([sum(pod.used_s() for pod in group) for group in groups])
        batch_cpus.append(batch[0].cpu_count() if batch else 0)
    if any(pod.process.wait() for pod in services) or any(p.process.poll() for p in batch):
        raise RuntimeError("a pod failed")
    for pod in (*batch, *services):
        node.remove(pod)

    answers, latencies_us = array("i"), [list[int]() for _ in trial.phases]
    for output in outputs:
        with output:
            answers.frombytes(os.pread(output.fileno(), 2**24, 0))
    for number, took_us in zip(answers[::2], answers[1::2], strict=True):
        latencies_us[number].append(took_us)
    for number, phase in enumerate(trial.phases):
        service_percent, batch_percent, agent_percent = (
            100 * (new - old) / phase.seconds / CPUS
            for old, new in zip(used_s[number], used_s[number + 1], strict=True)
        )
        if phase.load:
            yield Sample(
                trial.set_up,
                service,
                trial.batch.name if trial.batch else "",
                phase.load,
                latencies_us[number],
                service_percent,
                batch_percent,
                agent_percent,
                batch_cpus[number + 1],
            )
    time.sleep(_REST_S if agent else 0)  # The agent sees an empty node between two trials.


def _start_batch(node: Node, trial: Trial) -> list[Pod]:
    """With no agent, an ordinary CPU limit stands for the batch one."""
    if (batch := trial.batch) is None:
        return []
    resources = {"requests": {_BATCH_CPU: "1000"}}
    if limit := batch.limit_millicores:
        resources["limits"] = {_BATCH_CPU: str(limit)}
    command = ["/timed_jobs", str(batch.processes), str(batch.sleep_us)]
    native_limit = None if trial.set_up.has_agent else limit
    return [
        node.start(f"batch-{number}", command, 0, native_limit, resources)
        for number in range(batch.pods)
    ]


if __name__ == "__main__":
    main()
