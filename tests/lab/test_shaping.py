"""Shaping of real pods, as the ConfigMap and the annotations direct it."""

import pytest

from lab import names, traffic, workloads
from tests.lab.steps import becomes, configure, messages

CAP = "pumice_network_cap_bytes_per_second"


@pytest.mark.alone
def test_a_non_default_watermark_takes_effect(cluster, node, agent):
    # With a watermark above the link's rate, online traffic never pushes BE off its high cap.
    configure(cluster, networkQosConfig={"onlineBandwidthWatermarkPercent": 200})
    node.annotate({names.BANDWIDTH_ANNOTATION: "500"})
    node.label({names.COLOCATION_LABEL: "true"})
    agent.start()
    node.apply(workloads.pod("online", workloads.IPERF_SERVER, level="HLS"))
    offline = node.start(workloads.pod("offline", workloads.IPERF_SERVER, level="BE"))
    (online,) = cluster.wait_running("online")
    becomes(cluster, lambda: agent.metric(CAP, direction="ingress"), 200e6 / 8)
    assert 150 < traffic.measure_mbps(online, offline, duration_s=2)[1] <= 200

    configure(cluster, networkQosConfig={"onlineBandwidthWatermarkPercent": 60})
    cluster.wait_until(lambda: agent.log().count("applied the configuration") == 2, 20, "the edit")
    assert 35 < traffic.measure_mbps(online, offline, duration_s=2, egress=True)[1] <= 50

    node.annotate({names.BANDWIDTH_ANNOTATION: "1000"})
    becomes(cluster, lambda: agent.metric(CAP, direction="ingress"), 400e6 / 8)
    becomes(cluster, lambda: agent.metric(CAP, direction="egress"), 400e6 / 8)


def test_a_new_pod_is_shaped_without_waiting_for_its_status(cluster, node, agent):
    configure(cluster, networkQosConfig={"useLinkSpeed": True})
    node.label({names.COLOCATION_LABEL: "true"})
    agent.start()
    # While a postStart hook runs, kubelet reports neither the address nor the container.
    pod = workloads.pod("early", level="BE")
    hook = {"postStart": {"exec": {"command": ["sleep", "6"]}}}
    pod["spec"]["containers"][0]["lifecycle"] = hook
    namespace = node.apply(pod)["metadata"]["namespace"]
    becomes(cluster, lambda: agent.metric("pumice_network_pods", state="shaped"), 1)
    assert "podIP" not in cluster.get("Pod", "early", namespace)["status"]
    # The lab's uplink is a veth, which reports 10 Gbit/s.
    becomes(cluster, lambda: agent.metric(CAP, direction="egress"), 4e9 / 8)
    cluster.wait_running("early")
    assert agent.log().count("redirected") == 1
    assert "removed the filters" not in agent.log()


def test_pods_that_are_left_alone_are_told_why(cluster, node, agent):
    configure(cluster)
    node.label({names.COLOCATION_LABEL: "true"})
    agent.start()
    own_limit = {"kubernetes.io/ingress-bandwidth": "10M"}
    limited = node.start(workloads.pod("limited", level="BE", annotations=own_limit))
    cluster.wait_until(lambda: cluster.events(node.get(), "NetworkQoSUnavailable"), 20, "a warning")
    hosted = node.start(workloads.pod("hosted", level="BE", hostNetwork=True))
    filtered = node.start(workloads.pod("filtered", level="BE"))
    index = cluster.exec(filtered, "cat /sys/class/net/eth0/iflink").strip()
    links = node.machine.run("ip", "-oneline", "link").splitlines()
    veth = next(line.split()[1].partition("@")[0] for line in links if line.startswith(f"{index}:"))
    node.machine.run("tc", "qdisc", "add", "dev", veth, "clsact")
    match_all = ("u32", "match", "u32", "0", "0", "flowid", "1:1")
    node.machine.run("tc", "filter", "add", "dev", veth, "egress", "prio", "7", *match_all)
    before = node.machine.run("tc", "filter", "show", "dev", veth, "egress")

    node.annotate({names.BANDWIDTH_ANNOTATION: "1000"})
    words = ("kubernetes.io/ingress-bandwidth", "filter", "host's network")
    for pod, word in zip((limited, filtered, hosted), words, strict=True):
        (message,) = cluster.wait_until(
            lambda pod=pod: messages(cluster, pod, "NetworkQoSSkipped"), 20, "an event"
        )
        assert word in message
    assert node.machine.run("tc", "filter", "show", "dev", veth, "egress") == before
    assert agent.metric("pumice_network_pods", state="shaped") == 0
    assert agent.metric("pumice_network_pods", state="skipped") == 3
