"""`pumice fleet`, `why` and `doctor --node` from a workstation, with the README's install."""

import json
import os
import subprocess
import sys
from pathlib import Path

from lab import agent_image, names, workloads
from lab.agents import ProcessAgent
from lab.daemonset import STATE_DIR, agent_pods, import_image
from lab.layout import CHECKOUT
from lab.release import Release
from lab.webhook import create, labelled
from tests.lab.admission import applied
from tests.lab.steps import MIB, becomes, configure, messages

RBAC = "rbac.authorization.k8s.io"
SECRET_NAME = "merger-report"


def pumice(kubeconfig, *arguments, code=0):
    """As a kubectl plugin."""
    path = os.pathsep.join((str(Path(sys.executable).parent), os.environ["PATH"]))
    done = subprocess.run(
        ["kubectl", "pumice", *arguments],
        env=os.environ | {"KUBECONFIG": str(kubeconfig), "PATH": path, "PYTHONPATH": str(CHECKOUT)},
        capture_output=True,
        text=True,
        timeout=200,
    )
    print(f"$ kubectl pumice {' '.join(arguments)}\n{done.stdout}{done.stderr}")
    assert done.returncode == code
    if "--json" in arguments and done.stdout:
        return json.loads(done.stdout)
    assert all(len(line) <= 80 for line in done.stdout.splitlines())
    return " ".join((done.stdout or done.stderr).split())


def bindings(account, role):
    """The cluster-wide half of pumice-viewer, and a Role in Pumice's namespace."""
    subjects = [{"kind": "ServiceAccount", "name": account, "namespace": "default"}]
    return [
        {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": account}},
        *(
            {
                "apiVersion": f"{RBAC}/v1",
                "kind": f"{kind}Binding",
                "metadata": {"name": account} | where,
                "roleRef": {"apiGroup": RBAC, "kind": kind, "name": name},
                "subjects": subjects,
            }
            for kind, name, where in (
                ("ClusterRole", "pumice-viewer", {}),
                ("Role", role, {"namespace": names.NAMESPACE}),
            )
        ),
    ]


def kubeconfig_of(cluster, account, folder):
    config = json.loads(cluster.kubeconfig.read_text())
    config["users"][0]["user"]["token"] = cluster.kubectl("create", "token", account).strip()
    (path := folder / account).write_text(json.dumps(config))
    return path


def test_an_engineer_on_call_gets_every_answer_and_nobody_else_does(
    cluster, node, install, tmp_path
):
    install("--set=config.globalConfig.cpuQosConfig.batchCpuLimits=exact")
    assert "No feature that is on fails." in pumice(
        cluster.kubeconfig, "doctor", "--node", node.name
    )
    proxy_only = {
        "apiVersion": f"{RBAC}/v1",
        "kind": "Role",
        "metadata": {"name": "proxy-only", "namespace": names.NAMESPACE},
        "rules": [{"apiGroups": [""], "resources": ["pods/proxy"], "verbs": ["get"]}],
    }
    silent = {"name": "silent", "labels": {names.OVERSUBSCRIPTION_LABEL: "true"}}
    others = [proxy_only, {"apiVersion": "v1", "kind": "Node", "metadata": silent}]
    others += [*bindings("on-call", "pumice-viewer"), *bindings("guest", "proxy-only")]
    with applied(cluster, others), labelled(cluster, "default", {names.BATCH_LABEL: "always"}):
        on_call, guest = (kubeconfig_of(cluster, each, tmp_path) for each in ("on-call", "guest"))
        victim = start_workloads(cluster, node)
        check_what_holds_now(node, on_call, guest)
        check_after_an_eviction_and_an_upgrade(cluster, node, victim, on_call)

        refusal = pumice(guest, "why", f"default/{SECRET_NAME}", code=1)
        assert "It takes the Role pumice-viewer" in refusal
        port = ProcessAgent(node)  # It asks the node's port, whoever listens there.
        assert port.get("/decisions")[0] == 403
        assert not any(SECRET_NAME in port.get(route)[1] for route in ("/summary", "/metrics"))
        for token_flags in (
            ("guest", f"--audience=pumice-agents/{node.name}"),
            ("pumice-reader", f"--namespace={names.NAMESPACE}", "--audience=pumice-agents/silent"),
            ("pumice-reader", f"--namespace={names.NAMESPACE}"),
        ):
            header = {"X-Pumice-Token": cluster.kubectl("create", "token", *token_flags).strip()}
            assert [port.get(route, header)[0] for route in ("/decisions", "/status")] == [403] * 2


def start_workloads(cluster, node):
    mebibytes = node.allocatable("memory") * 3 // 100 // MIB
    script = f"{workloads.spin()} & {workloads.IDLE}"
    victim = workloads.pod(SECRET_NAME, script, limits={"cpu": "50m", "memory": "64Mi"})
    too_large = {"cpu": "500", "memory": "64Mi"}
    picky = workloads.pod("picky", limits=too_large)
    picky["metadata"]["labels"][names.BATCH_LABEL] = "prefer"
    service = workloads.pod("service", workloads.hold_memory(mebibytes), level="LS")
    for pod in (victim, workloads.pod("giant", limits=too_large), picky, service):
        pod["metadata"]["labels"].setdefault(names.BATCH_LABEL, "always")
        create(cluster, pod)
    cluster.wait_running("service")
    return cluster.wait_running(SECRET_NAME)[0]


def check_what_holds_now(node, on_call, guest):
    # The guest may create nothing at all, so this shows that `fleet` writes nothing.
    fleet = pumice(guest, "fleet", "--json")
    silent, own = fleet["nodes"]
    assert (silent["name"], silent["reachable"], own["name"]) == ("silent", False, node.name)
    agent = own["agent"]
    assert (agent["mode"], agent["policy"], agent["cpu"]["taken"]) == ("active", "fill", 50)
    assert fleet["totals"]["namespaces"] == {"default": {"pods": 1, "cpu": 50, "memory": 64 * MIB}}
    assert [(pod["name"], pod["cpu"]) for pod in fleet["pending"]] == [("giant", 500_000)]
    assert "1 node, " in pumice(guest, "fleet", "-l", f"kubernetes.io/hostname={node.name}")

    giant = pumice(on_call, "why", "default/giant")
    assert "Insufficient kubernetes.io/batch-cpu" in giant
    assert f"1 node has too little batch cpu free: {node.name}" in giant
    assert "creation: no node has room for it" in pumice(on_call, "why", "default/picky")
    assert 'because it declares the level "LS"' in pumice(on_call, "why", "default/service")
    running = pumice(on_call, "why", f"default/{SECRET_NAME}")
    assert "It is throttled at its own CPU limit of 50m." in running
    assert f"default/{SECRET_NAME}" in pumice(on_call, "status", "--node", node.name)


def check_after_an_eviction_and_an_upgrade(cluster, node, victim, on_call):
    tight = {"evictingMemoryLowWatermark": 1, "evictingMemoryHighWatermark": 2}
    configure(cluster, tight | {"evictingCPUHighWatermark": 200}, {"policy": "extend"})
    (details,) = cluster.wait_until(
        lambda: messages(cluster, victim, "EvictionDetails"), 60, "the eviction's figures"
    )
    assert "of memory, because memory use is " in details and "watermark of 2%" in details
    released = ["Evict offline pod due to memory resource pressure"]
    assert messages(cluster, victim, "Evicted") == released
    (tainted,) = messages(cluster, node.get(), "NodeTainted")
    assert "was added, because memory use is " in tainted
    becomes(cluster, lambda: cluster.find("Pod", SECRET_NAME), None, timeout_s=60)
    port = ProcessAgent(node)
    used, lost = (
        port.metric(f"pumice_batch_{name}_seconds_total", namespace="default")
        for name in ("cpu", "lost_cpu")
    )
    assert 0.1 < lost <= used < 20

    cluster.delete("Event")
    (old,) = agent_pods(node)
    cluster.delete("Pod", old["metadata"]["name"], names.NAMESPACE)
    Release(node).ready_pod(other_than=old)
    cluster.wait_until(lambda: port.get("/summary")[0] == 200, 30, "the new agent's first tick")
    past = pumice(on_call, "why", f"default/{SECRET_NAME}")
    assert "does not exist now" in past and f"UTC evicted on node {node.name}" in past
    assert details in past and "silent: the node has no agent pod" in past
    assert "UTC tainted" in pumice(on_call, "why", f"node/{node.name}")
    fleet = pumice(on_call, "fleet")
    assert "s: memory pressure 1 eviction in the last hour" in fleet

    configure(cluster, {"evictingMemoryLowWatermark": 50, "evictingCPULowWatermark": 79})
    cluster.wait_until(lambda: messages(cluster, node.get(), "NodeUntainted"), 60, "the event")


def test_doctor_checks_a_node_before_the_install_and_leaves_nothing(cluster, node):
    visit = ("doctor", f"--node={node.name}", "--namespace=not-there-yet")
    assert "Name its image with --image" in pumice(cluster.kubeconfig, *visit, code=1)
    import_image(node)
    visit += (f"--image={agent_image.reference()}", f"--api-server={cluster.server}")
    try:
        flags = ("--json", "--supported-features=-DiskQoS", "--supported-features=*")
        report = pumice(cluster.kubeconfig, *visit, *flags, "--oversubscription-policy", "fill")
    finally:
        node.machine.run("rm", "-rf", STATE_DIR)
    features = {each["name"]: (each["state"], each["verdict"]) for each in report["features"]}
    assert (features["Eviction"], features["DiskQoS"]) == (("unlabelled", "works"), ("off", None))
    assert "fill" in json.dumps(report)

    def leftovers():
        kinds = "namespaces,clusterroles,clusterrolebindings"
        return [n for n in cluster.kubectl("get", kinds, "-o", "name").split() if "doctor" in n]

    becomes(cluster, leftovers, [], timeout_s=60)
