"""doctor's verdicts on made-up facts, and the readers that need no node."""

import errno
import gzip
import io
import json
import os
import subprocess
import sys
from dataclasses import replace
from datetime import UTC, datetime

import msgspec
import pytest
import yaml
from rich.console import Console

from agent.model.node import NodeView
from agent.policy.options import Feature, Options
from agent.store.last_config import LastConfig
from cgroups.knobs import DISK_CAPS, Knob
from cgroups.layout import Layout
from ctl import running_agent
from ctl.doctor.check_cluster import NEEDED
from ctl.doctor.diagnosis import diagnose
from ctl.doctor.facts import (
    Capability,
    CgroupFacts,
    ClusterFacts,
    Facts,
    NeighbourFacts,
    NetworkFacts,
    Permission,
    Presence,
    StateFacts,
    Veth,
    WebhookFacts,
)
from ctl.doctor.gather import read_selinux_type, read_state
from ctl.doctor.read_cgroups import _is_shielded
from ctl.doctor.read_modules import read_modules
from ctl.doctor.render import render
from kube.objects import Node
from lab.manifests import MANIFESTS
from tests.unit.builders import BATCH_CPU, BATCH_MEMORY, GIB, OPTED_IN, pod

RATE = "volcano.sh/network-bandwidth-rate"
V2 = Layout(2, {"cpu": "/sys/fs/cgroup"}, "kubepods.slice")
WEB = pod("web", status={"podIPs": [{"ip": "10.0.0.1"}]})
JOB = pod("job", "BE", status={"podIPs": [{"ip": "10.0.0.2"}]})
WEB_VETH, JOB_VETH = Veth("a", frozenset({"10.0.0.1"})), Veth("b", frozenset({"10.0.0.2"}))
ALL_ON = {"cpuThrottlingConfig": {"enable": True}, "memoryQosV2Config": {"enable": True}}
EVERY = " ".join(Feature)


def facts(labels=OPTED_IN, annotations=None, config=None, **changes):
    """A node on which everything is on and works. A dictionary changes a part's fields."""
    annotations = {RATE: "1000"} if annotations is None else annotations
    node = {
        "metadata": {"name": "n", "labels": labels, "annotations": annotations},
        "status": {"allocatable": {"cpu": "10", "memory": "100Gi"}},
    }
    if not isinstance(config, str):
        config = json.dumps({"globalConfig": ALL_ON | (config or {})})
    base = Facts(
        at=datetime(2030, 1, 7, 12, tzinfo=UTC),
        node_name="n",
        namespace="default",
        pod_name="",
        options=Options(),
        cluster=ClusterFacts(
            permissions=dict.fromkeys(NEEDED, True),
            node=NodeView.of(msgspec.convert(node, Node)),
            pods=(WEB, JOB),
            configmap={"colocation-config": config},
        ),
        cgroups=CgroupFacts(V2, least_online_use={"cpu": 3000, "memory": 30 * GIB}),
        network=NetworkFacts(("eth0",), veths=(WEB_VETH, JOB_VETH)),
        state=StateFacts("/state"),
        capabilities=frozenset(Capability),
        has_seccomp=True,
        shaping_modules={"ifb": Presence.PRESENT},
    )
    for name, value in changes.items():
        is_part = isinstance(value, dict) and name != "shaping_modules"
        base = replace(base, **{name: replace(getattr(base, name), **value) if is_part else value})
    return base


def lacking(*knobs):
    return {"knobs": frozenset(Knob) - set(knobs)}


def denied(verb, resource):
    return {"permissions": dict.fromkeys(NEEDED, True) | {Permission(verb, resource): False}}


def having(diagnosis, verdict):
    return {feature.name for feature in diagnosis.features if feature.verdict == verdict}


def shown(diagnosis):
    output = io.StringIO()
    render(diagnosis, "doctor's own", Console(file=output, width=80))
    return output.getvalue()


def test_a_sound_node_has_nothing_to_report():
    diagnosis = diagnose(facts())
    assert diagnosis.ok and having(diagnosis, "works") == set(Feature)
    assert {finding.verdict for finding in diagnosis.findings} == {"works"}


WRITERS = "CPUQoS CPUBurst CPUThrottle MemoryQoS MemoryQoSV2 DiskQoS Resources"
HARVEST = "OverSubscription Eviction"
NET = "NetworkQoS"
OUTSIDE = {"capabilities": frozenset(Capability) - {Capability.SYS_ADMIN}}
NAMED = {"networkQosConfig": {"uplinks": "bond0, ens*"}}
FILL = {"overSubscriptionConfig": {"policy": "fill"}}


@pytest.mark.parametrize(
    ("changes", "fails", "partly"),
    [
        ({"cgroups": "no kubepods"}, f"{WRITERS} {HARVEST}", ""),
        ({"cgroups": {"read_only": ("/x",)}}, f"{WRITERS} OverSubscription", ""),
        ({"cgroups": {"read_failures": {"memory": "gone"}}}, HARVEST, ""),
        ({"cgroups": {"misplaced_pods": {"web", "job"}}}, f"{WRITERS} {HARVEST}", ""),
        ({"cgroups": {"misplaced_pods": {"job"}}}, "", f"{WRITERS} {HARVEST}"),
        ({"cgroups": lacking(Knob.BURST)}, "CPUBurst", ""),
        ({"cgroups": lacking(Knob.QUOTA)}, "CPUThrottle Resources", ""),
        ({"cgroups": lacking(Knob.MEMORY_LIMIT)}, "MemoryQoS MemoryQoSV2 Resources", ""),
        ({"cgroups": lacking(*DISK_CAPS)}, "", ""),
        (
            {"cgroups": lacking(*DISK_CAPS), "config": {"diskQosConfig": {"readIops": 9}}},
            "DiskQoS",
            "",
        ),
        ({"cgroups": {"honours_disk_weight": False}}, "", "DiskQoS"),
        ({"cgroups": {"has_idle": False}}, "", ""),
        (
            {"cgroups": {"has_idle": False}, "config": {"cpuQosConfig": {"useCpuIdle": True}}},
            "",
            "CPUQoS",
        ),
        ({"cgroups": {"can_reclaim": False}}, "", "MemoryQoS"),
        ({"cgroups": {"shows_processes": False}}, "", "MemoryQoS CPUQoS"),
        ({"options": Options(tunes_host=True)}, "", ""),
        ({"options": Options(tunes_host=True), "cgroups": {"why_untunable": "no"}}, "", "CPUQoS"),
        ({"options": Options(tunes_host=True), "cgroups": {"release": (7, 3)}}, "", "CPUQoS"),
        ({"cgroups": {"has_thread_times": False}}, "", "CPUQoS"),
        ({"cgroups": lacking(Knob.CPUS)}, "", "CPUQoS"),
        ({"capabilities": frozenset(Capability) - {Capability.SYS_NICE}}, "", "CPUQoS"),
        (
            {"cgroups": {"least_online_use": {"cpu": 7000, "memory": 70 * GIB}}, "config": FILL},
            "",
            "",
        ),
        ({"cgroups": {"least_online_use": {"memory": 85 * GIB}}, "config": FILL}, "", HARVEST),
        ({"config": FILL | {"cpuQosConfig": {"enable": False}}}, "", "OverSubscription"),
        ({"cgroups": {"layout": replace(V2, version=1)}}, "MemoryQoSV2", "MemoryQoS"),
        ({"cgroups": {"least_online_use": {"memory": 31 * GIB}}}, "", HARVEST),
        ({"cgroups": {"least_online_use": {"cpu": 8000}}}, "", f"{HARVEST} CPUThrottle"),
        ({"annotations": {RATE: "1", "volcano.sh/evicting-cpu-low-watermark": "29"}}, "", HARVEST),
        ({"capabilities": frozenset()}, NET, "MemoryQoS CPUQoS"),
        ({"capabilities": frozenset(Capability) - {Capability.KILL}}, "", "MemoryQoS"),
        ({"shaping_modules": {"ifb": Presence.MISSING}}, NET, ""),
        ({"annotations": {}}, "", ""),
        ({"annotations": {RATE: "1G"}}, NET, ""),
        ({"annotations": {}, "config": {"networkQosConfig": {"useLinkSpeed": True}}}, NET, ""),
        ({"annotations": {}, "config": {"networkQosConfig": {"enable": False}}}, "", ""),
        ({"network": "too old"}, NET, ""),
        ({"network": {"uplinks": ()}}, NET, ""),
        ({"network": {"taken_names": ("pumice-in",)}}, NET, ""),
        ({"network": {"veths": ()}}, "", ""),
        ({"network": {"veths": ()}} | OUTSIDE, NET, ""),
        ({"network": {"veths": (WEB_VETH, replace(JOB_VETH, foreign="tcx"))}} | OUTSIDE, "", NET),
        ({"network": {"veths": (JOB_VETH, replace(WEB_VETH, foreign="tcx"))}} | OUTSIDE, "", ""),
        ({"network": {"blindness": "no NIC is found"}}, NET, ""),
        ({"config": NAMED, "network": {"uplinks": ()}}, NET, ""),
        ({"pod_name": "web"}, NET, ""),
        ({"cluster": denied("watch", "pods")}, EVERY, ""),
        ({"cluster": denied("patch", "nodes/status")}, "OverSubscription", ""),
        ({"cluster": denied("create", "events")}, "", ""),
        ({"cluster": denied("patch", "pods")}, "", "Eviction"),
        ({"cluster": denied("delete", "pods")}, "", "Eviction"),
        ({"cluster": {"refusals": {"nodes": "no"}}}, HARVEST, ""),
        ({"state": {"problem": "full"}}, EVERY, ""),
        ({"state": {"problem": "full"}, "options": Options(dry_run=True)}, "", ""),
        ({"config": "{", "state": {"last_good_config": "globalConfig: {}"}}, "", ""),
    ],
)
def test_a_fault_counts_against_just_the_features_that_it_harms(changes, fails, partly):
    diagnosis = diagnose(facts(**changes))
    assert having(diagnosis, "fails") == set(fails.split())
    assert having(diagnosis, "partly") == set(partly.split())
    assert diagnosis.ok == (not fails)
    assert all(finding.fix for finding in diagnosis.findings if finding.verdict != "works")
    assert max(map(len, shown(diagnosis).splitlines())) <= 80


def test_each_switch_is_named():
    options = Options(supported=frozenset(Feature) - {Feature.DISK_QOS})
    config = {"cpuBurstConfig": {"enable": False}}
    diagnosis = diagnose(facts({"volcano.sh/colocation": "1"}, config=config, options=options))
    found = {feature.name: (feature.state, feature.why) for feature in diagnosis.features}
    assert found["DiskQoS"] == ("off", "left out of --supported-features")
    assert found["CPUBurst"] == ("off", "cpuBurstConfig.enable is false")
    assert found["CPUQoS"] == ("on", "label volcano.sh/colocation")
    assert found["Eviction"] == ("unlabelled", "needs label volcano.sh/oversubscription")
    assert found["Resources"] == ("on", "needs no label")


def test_an_unlabelled_node_passes_and_is_told_what_would_fail():
    diagnosis = diagnose(facts(labels={}, cgroups=lacking(Knob.BURST)))
    assert diagnosis.ok
    assert "these would: CPUBurst." in shown(diagnosis)


@pytest.mark.parametrize("cluster", [ClusterFacts("down"), ClusterFacts(errors={"nodes": "403"})])
def test_without_the_node_the_host_is_still_judged(cluster):
    diagnosis = diagnose(facts(cluster=cluster, cgroups=lacking(Knob.BURST)))
    assert diagnosis.cannot_run and having(diagnosis, "fails") == {"CPUBurst"}


def test_a_pause_is_named_and_what_it_holds_is_still_judged():
    paused = {RATE: "1000", "pumice.io/pause": "true"}
    diagnosis = diagnose(facts(annotations=paused, cluster=denied("create", "pods/eviction")))
    held = {f.name: f.verdict for f in diagnosis.features if f.state == "paused"}
    assert (diagnosis.mode, held) == ("paused", {"CPUThrottle": "works", "Eviction": "fails"})


LEAVING = {"pods": (JOB, replace(WEB, asked_to_clean_up=True))}


@pytest.mark.parametrize(
    ("changes", "mode"),
    [
        ({"cluster": LEAVING}, "cleaning-up"),
        ({"cluster": LEAVING, "pod_name": "web"}, "cleaning-up"),
        ({"cluster": LEAVING, "options": Options(dry_run=True)}, "cleaning-up"),
        ({"config": "{"}, "observing"),
        ({"config": "{", "annotations": {"pumice.io/pause": "true"}}, "paused"),
    ],
)
def test_no_feature_is_on_while_the_agent_does_not_act(changes, mode):
    diagnosis = diagnose(facts(**changes))
    assert (diagnosis.mode, diagnosis.ok) == (mode, False)
    assert {feature.state for feature in diagnosis.features} == {"off"}
    assert max(map(len, shown(diagnosis).splitlines())) <= 80


@pytest.mark.parametrize("whose", [{"namespace": "other"}, {"pod_name": "job"}])
def test_another_pods_cleanup_annotation_is_no_uninstall(whose):
    assert diagnose(facts(cluster=LEAVING, **whose)).mode == "active"


def test_a_pause_outlasts_its_configmap_as_it_does_in_the_agent():
    kept = {"last_good_config": "globalConfig: {modeConfig: {pause: true}}"}
    assert diagnose(facts(cluster={"configmap": None}, state=kept)).mode == "paused"


def test_an_agent_whose_new_label_selects_an_invalid_entry_stays_active(tmp_path):
    entry = {"selector": {"matchLabels": OPTED_IN}, "evictingConfig": {"monitorInterval": 0}}
    text = json.dumps({"globalConfig": {}, "nodesConfig": [entry]})
    kept = LastConfig(tmp_path)
    kept.keep(text, {"pool": "a"})
    kept.flush()
    assert diagnose(facts(config=text)).mode == "observing"
    assert diagnose(facts(config=text, state=read_state(tmp_path))).mode == "active"


def test_a_deleted_node_is_a_mode_but_one_that_cannot_be_listed_is_not():
    assert diagnose(facts(cluster={"node": None})).mode == "node-missing"
    assert diagnose(facts(cluster={"node": None, "errors": {"nodes": "403"}})).mode == "active"


@pytest.mark.parametrize(
    ("label", "is_named"),
    [("system_u:system_r:container_t:s0:c1,c2\0", True), ("cri-containerd (enforce)\n", False)],
)
def test_selinux_is_named_where_it_may_be_what_refuses_writes(label, is_named, tmp_path):
    (tmp_path / "current").write_text(label)
    refused = {"cgroups": {"read_only": ("/x",)}, "state": {"problem": "not writable"}}
    diagnosis = diagnose(facts(selinux_type=read_selinux_type(tmp_path / "current"), **refused))
    named = {f.check for f in diagnosis.findings if "as container_t" in (f.fix or "")}
    assert named == ({"cgroups", "state"} if is_named else set())


def test_mode_and_policy_follow_the_open_window():
    window = {
        "selector": {},
        "schedule": {"start": "11:00", "end": "13:00", "timeZone": "UTC"},
        "modeConfig": {"dryRun": True},
        "overSubscriptionConfig": {"policy": "peak"},
    }
    config = json.dumps({"globalConfig": {}, "nodesConfig": [window]})
    noon = facts(config=config, cgroups={"least_online_use": {"cpu": 5000}})
    inside, outside = diagnose(noon), diagnose(replace(noon, at=noon.at.replace(hour=14)))
    assert (inside.mode, inside.policy, having(inside, "partly")) == ("dry-run", "peak", set())
    assert (outside.mode, outside.policy) == ("active", "extend")
    assert having(outside, "partly") == set(HARVEST.split())


def test_doubtful_settings_are_warnings():
    config = {"cpuThrottlingConfig": {"enable": True, "cpuThrottlingThreshold": 90}, "cpuQos": {}}
    labels = OPTED_IN | {"volcano.sh/colocation": "yes"}
    diagnosis = diagnose(facts(labels, config=config, network={"speed_mbps": 100}))
    warned = {finding.check for finding in diagnosis.findings if finding.verdict == "warning"}
    assert diagnosis.ok and warned == {"throttle", "config", "labels", "bandwidth"}


def test_users_text_stays_text():
    text = shown(diagnose(facts(cluster=ClusterFacts("[red]a[/b] :smile: \x1b[2J\u202e\udcff"))))
    assert r"[red]a[/b] :smile: \x1b[2J\u202e\udcff" in text


def test_it_asks_for_exactly_the_rights_that_the_manifests_grant():
    files = sorted((MANIFESTS / "base").glob("*.yaml"))
    documents = [each for file in files for each in yaml.safe_load_all(file.read_text())]
    bound = [
        (each["roleRef"]["kind"], each["roleRef"]["name"])
        for each in documents
        if any(subject["name"] == "pumice" for subject in each.get("subjects", ()))
    ]
    roles = [d for d in documents if "rules" in d and (d["kind"], d["metadata"]["name"]) in bound]
    assert set(NEEDED) == {
        (verb, f"{resource}.{group}".rstrip("."))
        for role in roles
        for rule in role["rules"]
        for verb in rule["verbs"]
        for resource in rule["resources"]
        for group in rule["apiGroups"]
    }


@pytest.mark.parametrize(
    ("command", "arguments"),
    [
        ("/opt/pumice/bin/python3 /opt/pumice/bin/pumice agent --v=4", ["--v=4"]),
        ("python -m ctl agent", []),
        ("python -E /bin/pumice agent --v=4", ["--v=4"]),
        ("pumice doctor agent", None),
        ("sh -c pumice agent", None),
        ("python", None),
        ("", None),
    ],
)
def test_only_an_agents_command_line_is_taken(command, arguments):
    assert running_agent.agent_arguments(command.split()) == arguments


def test_an_agent_beside_it_is_found(tmp_path):
    (tmp_path / "pumice").write_text("print(flush=True); input()")
    command = [sys.executable, tmp_path / "pumice", "agent", "--v=4"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        found = running_agent.find()
        process.communicate(b"\n")
    assert found == (process.pid, ["--v=4"])


def test_the_state_directory_is_only_read(tmp_path):
    assert read_state(tmp_path / "a/b") == StateFacts(str(tmp_path / "a/b"), exists=False)
    kept = LastConfig(tmp_path)
    kept.keep("text")
    kept.flush()
    assert read_state(tmp_path).last_good_config == "text"
    (tmp_path / "configuration.json").write_text("{")
    assert read_state(tmp_path).last_good_config is None
    assert "not a directory" in read_state(tmp_path / "configuration.json/x").problem
    assert os.listdir(tmp_path) == ["configuration.json"]


def test_modules_are_known_by_symbols_or_build_options(tmp_path):
    (tmp_path / "proc").mkdir()
    (tmp_path / "proc/kallsyms").write_text("0 t ifb_xmit\t[ifb]\n0 t htb_enqueue_other\n")
    assert list(read_modules(tmp_path).values()) == ["present", *["unknown"] * 4]
    build = b"#\nCONFIG_NET_SCH_HTB=m\nCONFIG_NET_SCH_INGRESS=y\n# CONFIG_NET_CLS_U32 is not set\n"
    (tmp_path / "proc/config.gz").write_bytes(gzip.compress(build))
    assert list(read_modules(tmp_path).values())[1:4] == ["loadable", "present", "missing"]


LATER = datetime(2031, 1, 1, tzinfo=UTC)


@pytest.mark.parametrize(
    ("webhook", "verdict", "words"),
    [
        ((LATER, (2, 2), True), "works", "converted a dry run"),
        ((LATER, (2, 2), None), "works", "is ready"),
        ((LATER, (1, 2), True), "warning", "Only 1 of"),
        ((LATER, (0, 2), False), "warning", "No replica"),
        ((LATER, (2, 2), False), "warning", "did not convert"),
        ((None, (2, 2), None), "warning", "no valid certificate"),
        ((LATER.replace(year=2029), (2, 2), None), "warning", "no valid certificate"),
    ],
)
def test_the_webhook_is_judged_where_it_is_installed(webhook, verdict, words):
    found = diagnose(facts(cluster={"webhook": WebhookFacts("pumice", *webhook)}))
    (finding,) = (each for each in found.findings if each.check == "webhook")
    assert (finding.verdict, words in finding.detail, found.ok) == (verdict, True, True)
    assert "webhook" not in {each.check for each in diagnose(facts()).findings}


@pytest.mark.parametrize(
    ("release", "tunes", "said"),
    [
        ((5, 14), False, "On Linux 5.14, BE threads get SCHED_IDLE. Beside"),
        ((6, 12), False, "get SCHED_IDLE. Beside"),
        ((6, 18), False, "get SCHED_BATCH. Beside"),
        ((6, 18), True, "get SCHED_IDLE. The host's scheduler is tuned"),
        ((7, 3), True, "get SCHED_BATCH with a 10 ms slice. A waking"),
    ],
)
def test_it_names_how_threads_yield_and_what_to_expect(release, tunes, said):
    report = diagnose(facts(options=Options(tunes_host=tunes), cgroups={"release": release}))
    (detail,) = [each.detail for each in report.findings if each.check == "threads"]
    assert said in detail and "expect" in detail


@pytest.mark.parametrize(("code", "is_shielded"), [(errno.EACCES, True), (errno.EPERM, False)])
def test_a_security_module_that_refuses_signals_is_named_with_the_value_to_set(
    code, is_shielded, monkeypatch
):
    def refuse(*_):
        raise OSError(code, "no")

    monkeypatch.setattr("ctl.doctor.read_cgroups.processes.first_pids", lambda _: [7])
    monkeypatch.setattr("ctl.doctor.read_cgroups.os.kill", refuse)
    assert _is_shielded("pod") == is_shielded
    findings = diagnose(facts(cgroups={"shielded_pods": ("a/job",) * is_shielded})).findings
    fixes = [each.fix for each in findings if each.check == "signals"]
    assert fixes == ["Set the chart's appArmorProfile.type: Unconfined"] * is_shielded


TAINT_FLAG = "--status-taint=volcano.sh/offline-job-evicting"
PODS_TOO = "integrations:\n  frameworks:\n  - pod\n"


@pytest.mark.parametrize(
    ("found", "fix"),
    [
        (NeighbourFacts((TAINT_FLAG,), -100, "0s", "#  - pod"), None),
        (NeighbourFacts((), -100), TAINT_FLAG),
        (NeighbourFacts((TAINT_FLAG, "--expendable-pods-priority-cutoff", "-500"), -100), "-500"),
        (NeighbourFacts((TAINT_FLAG,), None), "priorityClass.enabled"),
        (NeighbourFacts((TAINT_FLAG, "--balance-similar-node-groups"), -100), "DoNotSchedule"),
        (NeighbourFacts((TAINT_FLAG, "--balance-similar-node-groups=false"), -100), None),
        (NeighbourFacts(consolidate_after="10m"), "consolidateAfter to 0s"),
        (NeighbourFacts(kueue_config=PODS_TOO), "resources.transformations"),
        (NeighbourFacts(kueue_config=f"{PODS_TOO}{BATCH_CPU} {BATCH_MEMORY}"), None),
    ],
)
def test_a_setting_of_an_autoscaler_or_of_kueue_is_named_with_its_cure(found, fix):
    fixes = [each.fix for each in diagnose(facts(cluster={"neighbours": found})).findings]
    added = set(fixes) - {each.fix for each in diagnose(facts()).findings}
    assert [fix in each for each in added] == [True] * bool(fix)
