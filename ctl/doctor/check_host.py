"""Judges the cgroup tree, the kernel and the state directory."""

from collections.abc import Iterator

from agent.config.sections import Config
from agent.policy.cgroup import disk
from agent.policy.cpu import yielding
from agent.policy.options import Feature
from cgroups.knobs import DISK_CAPS, Knob
from cgroups.model import Manner
from ctl.doctor.facts import Capability, CgroupFacts, Facts
from ctl.doctor.findings import EVERY_FEATURE, Finding, Verdict
from kube.text import some_of

_MEASURING = (Feature.OVERSUBSCRIPTION, Feature.EVICTION)
_READING = tuple(feature for feature in Feature if feature is not Feature.NETWORK_QOS)
_WRITING = tuple(feature for feature in _READING if feature not in _MEASURING)
_USE_V2 = "Boot the node with cgroup v2"
_EXPECTED = {
    Manner.IDLE: (
        "Beside services with many busy threads, expect batch work to give up about as many "
        "cores as they use"
    ),
    Manner.BATCH: (
        "Beside services with many busy threads, expect batch work to give up over twice as many "
        "cores as they use"
    ),
    Manner.LONG_SLICE: (
        "A waking service preempts them. Beside services with many busy threads, expect batch "
        "work to give up over twice as many cores as they use"
    ),
}
_EXPECTED_WHEN_TUNED = (
    "The host's scheduler is tuned while they run, so expect batch work to keep most or all cores"
)


def check(facts: Facts, config: Config) -> Iterator[Finding]:
    yield from _state_directory(facts)
    cgroups = facts.cgroups
    if isinstance(cgroups, str):
        fix = (
            "Run on the node, or mount its /sys/fs/cgroup at /host/sys/fs/cgroup. Check "
            "--kube-cgroup-root and CGROUP_DRIVER, if they are set"
        )
        detail = f"Cannot find the pods' cgroups: {cgroups}"
        yield Finding("cgroups", Verdict.FAILS, detail, fix, _READING)
        return
    yield from _tree(facts, cgroups)
    yield from _placement(facts, cgroups)
    yield from _cpu(cgroups, config)
    yield from _threads(facts, cgroups, config)
    yield from _memory(cgroups)
    yield from _processes(facts, cgroups)
    yield _disk(cgroups, config)


def _state_directory(facts: Facts) -> Iterator[Finding]:
    state = facts.state
    if state.problem:
        detail = f"The agent cannot keep its ledger in {state.path}: {state.problem}"
        fix = "Give --state-dir a writable directory that outlives the pod" + _selinux_hint(facts)
        verdict = Verdict.WARNING if facts.options.dry_run else Verdict.FAILS
        yield Finding("state", verdict, detail, fix, EVERY_FEATURE)
    else:
        detail = f"{state.path} {'is writable' if state.exists else 'can be created'}"
        yield Finding("state", Verdict.WORKS, detail)
    if state.set_aside:
        detail = f"An agent could not read, and set aside: {some_of(state.set_aside)}"
        yield Finding("state", Verdict.WARNING, detail, f"Delete that from {state.path}")


def _selinux_hint(facts: Facts) -> str:
    if facts.selinux_type is None:
        return ""
    return (
        f". SELinux runs this process as {facts.selinux_type}: set the chart's "
        "seLinuxOptions.type to one that may write to the host, such as spc_t"
    )


def _tree(facts: Facts, cgroups: CgroupFacts) -> Iterator[Finding]:
    layout = cgroups.layout
    place = f"{layout.mounts['cpu']}/{layout.kubepods}"
    detail = f"Pods are under {place} (cgroup v{layout.version}, {layout.driver} driver)"
    yield Finding("cgroups", Verdict.WORKS, detail)
    if cgroups.read_only:
        detail = (
            f"Cannot write to {some_of(cgroups.read_only)}. An agent that can set no limit "
            "offers nothing"
        )
        fix = "Run as root, with the host's /sys/fs/cgroup mounted writable" + _selinux_hint(facts)
        features = (*_WRITING, Feature.OVERSUBSCRIPTION)
        yield Finding("cgroups", Verdict.FAILS, detail, fix, features)
    for resource, cause in cgroups.read_failures.items():
        detail = f"Cannot measure {resource} use: {cause}"
        fix = "Enable the cpu and memory controllers, and cpuacct on cgroup v1"
        throttle = (Feature.CPU_THROTTLE,) if resource == "cpu" else ()
        yield Finding("cgroups", Verdict.FAILS, detail, fix, _MEASURING + throttle)


def _placement(facts: Facts, cgroups: CgroupFacts) -> Iterator[Finding]:
    running = [pod for pod in facts.cluster.pods or () if pod.running_ids]
    misplaced = [pod.reference.path for pod in running if pod.uid in cgroups.misplaced_pods]
    if misplaced:
        verdict = Verdict.FAILS if len(misplaced) == len(running) else Verdict.PARTLY
        detail = f"The containers of {some_of(misplaced)} are not under their pod's cgroup"
        fix = (
            "Give kubelet and the container runtime the same cgroup driver, and check that "
            f"this machine is {facts.node_name}"
        )
        yield Finding("containers", verdict, detail, fix, _READING)
    elif running:
        yield Finding("containers", Verdict.WORKS, "Containers are under their pods' cgroups")


def _cpu(cgroups: CgroupFacts, config: Config) -> Iterator[Finding]:
    if Knob.QUOTA not in cgroups.knobs:
        fix = "Use a kernel with CONFIG_CFS_BANDWIDTH, and enable the cpu controller"
        features = (Feature.RESOURCES, Feature.CPU_THROTTLE)
        yield Finding("cpu-quota", Verdict.FAILS, "Cgroups have no CPU quota", fix, features)
    if Knob.WEIGHT not in cgroups.knobs:
        detail, fix = "Cgroups have no CPU weight", "Enable the cpu controller"
        yield Finding("cpu-weight", Verdict.FAILS, detail, fix, (Feature.CPU_QOS,))
    if Knob.BURST not in cgroups.knobs:
        detail = "This kernel has no CPU burst setting"
        fix = "Use Linux 5.14 or later, or set cpuBurstConfig.enable: false"
        yield Finding("cpu-burst", Verdict.FAILS, detail, fix, (Feature.CPU_BURST,))
    if config.cpu_qos.use_idle and not cgroups.has_idle:
        detail = "This kernel has no cpu.idle, so BE pods get the lowest weight instead"
        fix = "Use Linux 5.15 or later, or set cpuQosConfig.useCpuIdle: false"
        yield Finding("cpu-idle", Verdict.PARTLY, detail, fix, (Feature.CPU_QOS,))


def _threads(facts: Facts, cgroups: CgroupFacts, config: Config) -> Iterator[Finding]:
    qos, wants_yield = (Feature.CPU_QOS,), config.cpu_qos.yield_threads
    if not cgroups.shows_processes:
        detail = (
            "Without the host's PID namespace, BE threads do not yield at once, and services' "
            "waits are not measured"
        )
        yield Finding("threads", Verdict.PARTLY, detail, "Set the chart's oomPriority: true", qos)
        return
    if wants_yield and Capability.SYS_NICE not in facts.capabilities:
        detail = "Without CAP_SYS_NICE, BE threads do not yield at once"
        fix = "Set the chart's threadPriority: true, which gives SYS_NICE"
        yield Finding("threads", Verdict.PARTLY, detail, fix, qos)
    elif wants_yield:
        yield from _yielding(facts, cgroups)
    if not cgroups.has_thread_times:
        detail = "This kernel does not count how long threads wait, so no harm can be seen"
        yield Finding("waits", Verdict.PARTLY, detail, "Use a kernel with CONFIG_SCHED_INFO", qos)
    elif config.cpu_qos.back_off and Knob.CPUS not in cgroups.knobs:
        detail = "Cgroups have no cpuset, so no core can be taken from batch work"
        yield Finding("waits", Verdict.PARTLY, detail, "Enable the cpuset controller", qos)


def _yielding(facts: Facts, cgroups: CgroupFacts) -> Iterator[Finding]:
    qos = (Feature.CPU_QOS,)
    why_not = yielding.why_not_tuned(cgroups.release, cgroups.why_untunable)
    is_tuned = facts.options.tunes_host and not why_not
    manner = yielding.manner(cgroups.release, is_tuned)
    linux = "Linux {}.{}".format(*cgroups.release)
    expected = _EXPECTED_WHEN_TUNED if is_tuned else _EXPECTED[manner]
    detail = f"On {linux}, BE threads get {manner.value}. {expected}"
    yield Finding("threads", Verdict.WORKS, detail, features=qos)
    if facts.options.tunes_host and why_not:
        detail = f"The host's scheduler can't be tuned: {why_not}"
        fix = "Remove that cause, or set the chart's tuneHostScheduler: false"
        yield Finding("host-scheduler", Verdict.PARTLY, detail, fix, qos)


def _memory(cgroups: CgroupFacts) -> Iterator[Finding]:
    qos, qos_v2 = (Feature.MEMORY_QOS,), (Feature.MEMORY_QOS_V2,)
    if Knob.MEMORY_LIMIT not in cgroups.knobs:
        detail, fix = "Cgroups have no memory limit", "Boot with cgroup_enable=memory"
        yield Finding("memory", Verdict.FAILS, detail, fix, (Feature.RESOURCES, *qos, *qos_v2))
    elif cgroups.layout.version == 1:
        detail = "On cgroup v1, online pods' memory is not protected, nor BE pods' reclaimed"
        yield Finding("memory", Verdict.PARTLY, detail, _USE_V2, qos)
        detail = "memory.high, memory.low and memory.min exist only on cgroup v2"
        fix = f"{_USE_V2}, or set memoryQosV2Config.enable: false"
        yield Finding("memory", Verdict.FAILS, detail, fix, qos_v2)
    elif not cgroups.can_reclaim:
        detail = "This kernel has no memory.reclaim, so BE pods' cache is not taken back early"
        yield Finding("memory", Verdict.PARTLY, detail, "Use Linux 5.19 or later", qos)


def _processes(facts: Facts, cgroups: CgroupFacts) -> Iterator[Finding]:
    qos = (Feature.MEMORY_QOS,)
    fix = "Set the chart's oomPriority: true, which gives hostPID, DAC_OVERRIDE and KILL"
    if not cgroups.shows_processes:
        detail = (
            "Without the host's PID namespace, BE processes keep kubelet's OOM score, and a "
            "clamped pod that grows is OOM-killed"
        )
        yield Finding("host-pid", Verdict.PARTLY, detail, fix, qos)
        return
    if cgroups.shielded_pods:
        module = "SELinux" if facts.selinux_type else "AppArmor"
        detail = (
            f"{module} keeps the agent from stopping or killing {some_of(cgroups.shielded_pods)}"
        )
        value = (
            "seLinuxOptions.type: spc_t"
            if facts.selinux_type
            else "appArmorProfile.type: Unconfined"
        )
        yield Finding("signals", Verdict.PARTLY, detail, f"Set the chart's {value}", qos)
    for capability, loss in (
        (Capability.DAC_OVERRIDE, "keep kubelet's OOM score"),
        (Capability.KILL, "cannot be paused by a memory clamp"),
    ):
        if capability not in facts.capabilities:
            detail = f"Without CAP_{capability.name}, other users' BE processes {loss}"
            yield Finding("capabilities", Verdict.PARTLY, detail, fix, qos)


def _disk(cgroups: CgroupFacts, config: Config) -> Finding:
    features = (Feature.DISK_QOS,)
    if any(disk.caps(config.disk_qos).values()) and not cgroups.knobs >= DISK_CAPS:
        detail = "diskQosConfig sets caps, but cgroups have none"
        fix = "Enable the io controller (blkio on cgroup v1), with CONFIG_BLK_DEV_THROTTLING"
        return Finding("disk", Verdict.FAILS, detail, fix, features)
    if not cgroups.honours_disk_weight:
        detail = "No disk uses BFQ or io.cost, so the weight has no effect; only caps can hold"
        fix = "Give the pods' disk the bfq scheduler, or rely on caps in diskQosConfig"
        return Finding("disk", Verdict.PARTLY, detail, fix, features)
    return Finding("disk", Verdict.WORKS, "A disk honours I/O weights", features=features)
