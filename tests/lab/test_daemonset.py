"""The agent's pod: what its image holds, what it may do, and the two Jobs that remove it."""

import json
import socket
import subprocess
import sys
import tarfile

import pytest

from lab import agent_image, names, workloads
from lab.daemonset import adapt
from lab.errors import LabError
from tests.lab import netqos_rig
from tests.lab.admission import applied, read
from tests.lab.steps import BURST, batch_pod, becomes, configure, messages, traces

DAC_OVERRIDE, KILL, NET_ADMIN, SYS_NICE, BPF = 1 << 1, 1 << 5, 1 << 12, 1 << 23, 1 << 39
SECRET = "hunter2-c0ffee"


def run_job(cluster, node, manifests):
    """Runs the Job that the manifests end with, and returns its output."""
    job = manifests[-1]
    adapt(job["spec"]["template"]["spec"], node)

    def ended():
        pods = cluster.objects("Pod", names.NAMESPACE, labels=f"job-name={job['metadata']['name']}")
        return [pod for pod in pods if pod["status"]["phase"] in ("Succeeded", "Failed")]

    with applied(cluster, manifests):
        (pod,) = cluster.wait_until(ended, 90, "the Job to end")
        output = cluster.logs(pod)
    assert pod["status"]["phase"] == "Succeeded", output
    return output


def test_the_image_holds_bytecode_and_nothing_of_the_build():
    with tarfile.open(agent_image.archive()) as image:
        (manifest,) = json.load(image.extractfile("manifest.json"))
        config = json.load(image.extractfile(manifest["Config"]))["config"]
        paths = set()
        for layer in manifest["Layers"]:
            with tarfile.open(fileobj=image.extractfile(layer)) as files:
                paths |= set(files.getnames())
    assert [each.partition("=")[0] for each in config["Env"]] == ["PATH"]
    assert not paths & {"etc/pip.conf", "etc/pip.pem", "etc/apt", "src", "opt/tools"}
    assert any("/agent/daemon/__pycache__/process." in path for path in paths)


def test_the_pod_is_confined_and_its_port_shows_no_secret(cluster, node, daemonset):
    configure(cluster)
    node.annotate({names.BANDWIDTH_ANNOTATION: "1000"})
    node.label({names.OVERSUBSCRIPTION_LABEL: "true"})
    tenant = batch_pod("tenant", f"{workloads.IDLE} # {SECRET}", annotations={"note": SECRET})
    tenant["spec"]["containers"][0]["env"] = [{"name": "PASSWORD", "value": SECRET}]
    node.apply(tenant)
    daemonset.start("--v=9", env={"OWN_PASSWORD": SECRET})
    pod = daemonset.pod()

    status = dict(
        line.split(":\t") for line in cluster.exec(pod, "cat /proc/self/status").splitlines()
    )
    granted = DAC_OVERRIDE | KILL | NET_ADMIN | SYS_NICE | BPF
    assert int(status["CapBnd"], 16) == int(status["CapEff"], 16) == granted
    assert (status["NoNewPrivs"], status["Seccomp"]) == ("1", "2")
    with pytest.raises(LabError, match="Read-only file system"):
        cluster.exec(pod, "touch /opt/pumice/x")
    assert cluster.exec(pod, "ls /var/lib/kubelet") == "cpu_manager_state\n"
    assert "policyName" in cluster.exec(pod, "cat /var/lib/kubelet/cpu_manager_state")
    imports = cluster.exec(pod, "python -v -c 'import ctl.cli, agent.daemon' 2>&1")
    assert ".pyc matches" in imports and "could not create" not in imports

    becomes(cluster, lambda: daemonset.metric("pumice_network_pods", state="shaped"), 1, 60)
    unprivileged = {"runAsUser": 1000}
    native = {"requests": {"memory": "1Gi"}, "securityContext": unprivileged}
    other_user = node.start(workloads.pod("other-user", level="BE", **native))
    becomes(cluster, lambda: cluster.exec(other_user, "cat /proc/1/oom_score_adj"), "1000\n")
    token = cluster.exec(pod, "cat /var/run/secrets/kubernetes.io/serviceaccount/token")
    routes = ("/healthz", "/metrics", "/", "/status", "/debug/vars", "/../proc/self/environ")
    answers = [daemonset.get(route) for route in routes]
    assert [code for code, _ in answers[:2]] == [200, 200]
    for text in (daemonset.log(), *(body for _, body in answers)):
        assert SECRET not in text and token not in text


def test_the_pod_sees_a_tcx_program_through_seccomp(cluster, node, daemonset):
    node.annotate({names.BANDWIDTH_ANNOTATION: "1000"})
    node.label({names.COLOCATION_LABEL: "true"})
    pod = node.start(workloads.pod("guarded", level="BE"))
    index = int(cluster.exec(pod, "cat /sys/class/net/eth0/iflink"))
    attach = [sys.executable, netqos_rig.__file__, "bpf", "tcx", socket.if_indextoname(index)]
    with subprocess.Popen(
        attach, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as owner:
        if (answer := owner.stdout.readline().strip()) != "attached":
            pytest.skip(f"needs a kernel that attaches tcx programs: {answer}")
        daemonset.start(wait=False)
        (message,) = cluster.wait_until(
            lambda: messages(cluster, pod, "NetworkQoSSkipped"), 90, "the pod to be left alone"
        )
    assert "tcx program" in message


@pytest.mark.parametrize("way", ["uninstall.yaml", "examples/cleanup-job.yaml"])
def test_a_job_cleans_the_node(cluster, node, daemonset, way):
    configure(cluster)
    node.annotate({names.BANDWIDTH_ANNOTATION: "1000"})
    node.label({names.OVERSUBSCRIPTION_LABEL: "true"})
    node.apply(workloads.pod("job", level="BE", limits={"cpu": "200m"}, annotations=BURST))
    daemonset.start(wait=False)
    cgroup = node.cgroup(cluster.wait_running("job")[0], "main")
    everything = {names.BATCH_CPU, names.IFB_DEVICE, names.MANAGED_LABEL}
    becomes(cluster, lambda: (everything - traces(node), cgroup.burst_us()), (set(), 20000), 90)

    manifests = read(way)
    if "cleanup" in way:
        cluster.wait_until(daemonset.running, 20, "the pod's status")
        daemonset.kill()
        manifests[-1]["spec"]["template"]["spec"]["nodeName"] = node.name
    assert "is clean." in run_job(cluster, node, manifests)
    assert (traces(node), cgroup.burst_us()) == (set(), 0)
    assert "clsact" not in node.machine.run("tc", "qdisc")
