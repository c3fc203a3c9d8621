"""`pumice doctor` on the real node: as a process, and in the DaemonSet's pod."""

import json
import os
import socket
import subprocess
import sys

from lab import names, workloads
from lab.daemonset import adapt
from lab.layout import CHECKOUT
from tests.lab.admission import applied, read
from tests.lab.steps import configure, traces


def doctor(node, state_dir, *flags):
    paths = (f"--kubeconfig={node.cluster.kubeconfig}", f"--state-dir={state_dir}")
    done = subprocess.run(
        [sys.executable, "-m", "ctl", "doctor", "--json", *paths, *flags],
        cwd=CHECKOUT,
        env={**os.environ, "KUBE_NODE_NAME": node.name},
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.stdout, done.stderr
    return done.returncode, json.loads(done.stdout)


def feature(report, name):
    return next((f["state"], f["verdict"]) for f in report["features"] if f["name"] == name)


def said(report, check, verdict):
    found = (f for f in report["findings"] if (f["check"], f["verdict"]) == (check, verdict))
    return " ".join(finding["detail"] for finding in found)


def test_before_install_it_foresees_a_foreign_qdisc_and_a_low_watermark(cluster, node, tmp_path):
    percent_mebibytes = node.allocatable("memory") // 100 // 2**20
    pod = node.start(workloads.pod("service", workloads.hold_memory(percent_mebibytes * 5 // 2)))
    configure(cluster, evicting={"evictingMemoryLowWatermark": 1})
    node.annotate({names.BANDWIDTH_ANNOTATION: "1000"})
    veth = socket.if_indextoname(int(cluster.exec(pod, "cat /sys/class/net/eth0/iflink")))
    node.machine.run("tc", "qdisc", "add", "dev", veth, "ingress")
    cluster.wait_until(
        lambda: node.cgroup(pod).memory_bytes() > percent_mebibytes * 2.4 * 2**20, 60, "its memory"
    )

    code, report = doctor(node, tmp_path / "state")
    assert (code, report["ok"], report["agent_pid"]) == (0, True, None), report
    assert feature(report, "Resources") == ("on", "works")
    assert feature(report, "CPUBurst") == ("unlabelled", "works")
    assert feature(report, "NetworkQoS") == ("unlabelled", "works")
    assert "1 of 1 pods can be shaped only from inside" in said(report, "cni", "works")
    assert "over the low watermark of 1%" in said(report, "watermarks", "partly")
    assert said(report, "admission", "works")
    assert not traces(node) and not (tmp_path / "state").exists()


def test_without_the_api_server_it_still_judges_the_host(cluster, node, tmp_path):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        closed = f"https://127.0.0.1:{unused.getsockname()[1]}"
        kubeconfig = tmp_path / "kubeconfig"
        kubeconfig.write_text(cluster.kubeconfig.read_text().replace(cluster.server, closed))
        code, report = doctor(node, tmp_path, f"--kubeconfig={kubeconfig}")
    assert code == 1
    assert "no answer from the API server" in said(report, "api", "fails")
    assert feature(report, "CPUBurst") == ("unknown", "works")
    assert said(report, "cgroups", "works") and said(report, "uplink", "works")


def test_in_the_pod_it_goes_by_the_agents_flags_and_account(cluster, node, daemonset):
    configure(cluster)
    node.annotate({names.BANDWIDTH_ANNOTATION: "1000"})
    node.label({names.OVERSUBSCRIPTION_LABEL: "true"})
    node.apply(workloads.pod("job", level="BE"))
    daemonset.start("--supported-features=-DiskQoS")
    cluster.wait_running("job")

    def in_pod(*flags):
        script = f"pumice doctor --json {' '.join(flags)}; echo $?"
        text, code = cluster.exec(daemonset.pod(), script, timeout_s=120).rsplit(None, 1)
        return int(code), json.loads(text)

    code, report = in_pod()
    assert code == 0 and report["agent_pid"], report
    assert feature(report, "DiskQoS") == ("off", None)
    assert feature(report, "NetworkQoS") == ("on", "works")
    assert f"serviceaccount:{names.NAMESPACE}:pumice has every" in said(report, "rbac", "works")
    assert said(report, "admission", "works") and said(report, "containers", "works")
    assert not said(report, "host-pid", "partly") and not said(report, "capabilities", "partly")

    role = cluster.get("ClusterRole", "pumice")
    for rule in role["rules"]:
        rule["resources"] = [name for name in rule["resources"] if name != "pods/eviction"]
    rules = [rule for rule in role["rules"] if rule["apiGroups"] != ["metrics.k8s.io"]]
    cluster.patch("ClusterRole", "pumice-pods", {"rules": []})
    cluster.patch("ClusterRole", "pumice", {"rules": rules})
    other = {"apiVersion": "v1", "kind": "Node", "metadata": {"name": "elsewhere"}}
    other["metadata"]["labels"] = {names.OVERSUBSCRIPTION_LABEL: "true"}

    def refused():
        code, report = in_pod("--kube-node-name=elsewhere")
        is_known = said(report, "rbac", "fails") and said(report, "admission", "fails")
        return is_known and (code, report)

    with applied(cluster, [other]):
        code, report = cluster.wait_until(refused, 90, "the role and the policy to take effect")
    assert (code, feature(report, "Eviction")) == (1, ("on", "fails"))
    assert "may not create pods/eviction" in said(report, "rbac", "fails")
    assert "may not patch pods" in said(report, "rbac", "partly")
    assert "may not list pods.metrics.k8s.io" in said(report, "rbac", "warning")
    assert "only the node that its pod runs on" in said(report, "admission", "fails")


def test_a_one_off_pod_is_told_which_privileges_it_lacks(cluster, node):
    node.label({names.COLOCATION_LABEL: "true"})
    (job,) = read("examples/cleanup-job.yaml")
    spec = job["spec"]["template"]["spec"]
    adapt(spec, node)
    spec |= {"nodeName": node.name, "hostPID": False}
    (container,) = spec["containers"]
    # Behind a shell it is not process 1, as under `kubectl exec`.
    container |= {"command": ["sh", "-c", "pumice doctor --json; exit $?"], "args": []}
    container["securityContext"]["runAsUser"] = 1000
    container["volumeMounts"] = container["volumeMounts"][:1]
    spec["volumes"] = spec["volumes"][:1]
    metadata = {"name": "doctor", "namespace": names.NAMESPACE}
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}

    def has_failed():
        return cluster.get("Pod", "doctor", names.NAMESPACE)["status"]["phase"] == "Failed"

    with applied(cluster, [*read("base/rbac.yaml"), pod]):
        cluster.wait_until(has_failed, 120, "doctor to exit with an error")
        report = json.loads(cluster.logs(pod))
    assert feature(report, "CPUBurst") == ("on", "fails")
    assert "Cannot write to /host/sys/fs/cgroup" in said(report, "cgroups", "fails")
    assert "CAP_NET_ADMIN" in said(report, "capabilities", "fails")
    assert "is not writable" in said(report, "state", "fails")
    assert said(report, "host-pid", "partly")
