"""The chart, installed by Helm: who gets an agent, upgrades, the ConfigMap and removal."""

import json
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version

import pytest
import yaml

from lab import names, released, workloads
from lab.agent_image import REPOSITORY
from lab.agents import ProcessAgent
from lab.api import ApiError
from lab.boot.control_plane import limiting_system_priorities
from lab.daemonset import agent_pods, base_objects, import_image, tag_image
from lab.errors import LabError
from lab.layout import IMAGE
from lab.manifests import CHART, WITHOUT_WEBHOOK, render
from lab.waiting import holds_for
from tests.lab.admission import ALLOWED, pod_verdict
from tests.lab.steps import BURST, MIB, batch_pod, becomes, configure, is_running, traces

QUICK = '--set-json=config.globalConfig.overSubscriptionConfig={"sampleInterval": 1}'


def configmap(cluster):
    return cluster.get("ConfigMap", names.CONFIG_MAP, names.NAMESPACE)


def test_the_kustomize_base_builds_to_the_charts_defaults(cluster):
    def by_name(objects):
        return {(each["kind"], each["metadata"]["name"]): each for each in objects}

    chart = by_name(yaml.safe_load_all(render("--no-hooks", WITHOUT_WEBHOOK)))
    assert by_name(base_objects(cluster)) == chart


def test_an_agent_comes_with_either_label_and_stays_until_its_node_is_clean(cluster, node, release):
    import_image(node)
    configure(cluster)
    release.upgrade()
    cluster.holds_for(lambda: not agent_pods(node), 1, "no agent on an unlabelled node")

    taints = [{"key": names.EVICTING_TAINT, "effect": "NoSchedule"}]
    cluster.patch("Node", node.name, {"spec": {"taints": taints, "unschedulable": True}})
    try:
        node.label({names.COLOCATION_LABEL: "1"})
        tolerated = {each["key"] for each in release.ready_pod()["spec"]["tolerations"]}
    finally:
        cluster.patch("Node", node.name, {"spec": {"unschedulable": None}})
    assert {f"node.kubernetes.io/{k}-pressure" for k in ("memory", "disk", "pid")} <= tolerated
    becomes(cluster, lambda: traces(node), {names.MANAGED_LABEL})
    node.label({names.COLOCATION_LABEL: None})
    becomes(cluster, lambda: (agent_pods(node), traces(node)), ([], set()))

    node.label({names.OVERSUBSCRIPTION_LABEL: "true"})
    agent = release.ready_pod()
    batch = node.start(batch_pod("batch"))
    cluster.apply(workloads.disruption_budget("batch", 1))
    node.label({names.OVERSUBSCRIPTION_LABEL: None})
    becomes(cluster, lambda: node.allocatable(names.BATCH_CPU), 100)

    def stays():
        (pod,) = agent_pods(node)
        same = pod["metadata"]["uid"] == agent["metadata"]["uid"]
        return same and "deletionTimestamp" not in pod["metadata"] and is_running(cluster, batch)

    cluster.holds_for(stays, 2, "the agent to stay with the batch pod")
    cluster.delete("Pod", "batch")
    becomes(cluster, lambda: (agent_pods(node), traces(node)), ([], set()))


def assert_all_say_that_it_is_leaving(cluster, node, pod):
    doctor = json.loads(cluster.exec(pod, "pumice doctor --json || true", timeout_s=120))
    assert (doctor["mode"], doctor["ok"]) == ("cleaning-up", False)
    assert [f["verdict"] for f in doctor["findings"] if f["check"] == "webhook"] == ["works"]
    assert {feature["state"] for feature in doctor["features"]} == {"off"}
    port = ProcessAgent(node)  # It asks the node's port, whoever listens there.
    status, load = (json.loads(port.get(route)[1]) for route in ("/status", "/load"))
    assert (status["mode"], status["features"]) == ("cleaning-up", [])
    assert port.metric("pumice_mode", mode="cleaning-up") == port.metric("pumice_mode") == 1
    assert (load["memory"]["room"], load["memory"]["online"]) == (None, load["memory"]["total"])


def test_an_upgrade_drops_no_limit_and_an_uninstall_waits_for_a_clean_node(cluster, node, release):
    import_image(node)
    node.annotate({names.BANDWIDTH_ANNOTATION: "1000"})
    node.label({names.OVERSUBSCRIPTION_LABEL: "true"})
    release.upgrade(QUICK)
    node.apply(workloads.pod("service", limits={"cpu": "200m"}, annotations=BURST))
    batch = node.start(batch_pod("batch", millicores=300, memory="64Mi"))
    (service,) = cluster.wait_running("service")
    limited, bursting = node.cgroup(batch, "main"), node.cgroup(service, "main")

    def limits():
        shaped = names.IFB_DEVICE in node.interfaces()
        offered = (node.allocatable(names.BATCH_CPU) or 0) >= 300
        return (
            limited.quota_us(),
            limited.memory_limit_bytes(),
            bursting.burst_us(),
            shaped,
            offered,
        )

    in_force = (30000, 64 * MIB, 20000, True, True)
    becomes(cluster, limits, in_force)
    old = release.ready_pod()

    def roll():
        release.upgrade(QUICK, "--set=oversubscriptionRatio=25")
        release.ready_pod(other_than=old)
        cluster.wait_until(lambda: node.allocatable(names.BATCH_CPU) <= 500, 20, "the new ratio")

    with ThreadPoolExecutor(1) as pool:
        rolled = pool.submit(roll)
        while not rolled.done():
            holds_for(lambda: limits() == in_force, 0.2, "every limit to stay", limits)
        rolled.result()

    blocked = release.helm("uninstall", "pumice")
    assert blocked.returncode == 1
    why = f"Node {node.name} is not clean: these pods use its batch resources: default/batch"
    assert why in blocked.stdout + blocked.stderr
    assert is_running(cluster, batch) and limited.quota_us() == 30000
    assert "daemonset.apps/pumice" in release.objects()
    assert_all_say_that_it_is_leaving(cluster, node, release.ready_pod())
    becomes(cluster, lambda: [name for name in release.objects() if "uninstall" in name], [])

    cluster.delete("Pod", "batch")
    done = release.helm("uninstall", "pumice")
    assert done.returncode == 0, done.stderr
    assert (traces(node), bursting.burst_us()) == (set(), 0)
    assert "clsact" not in node.machine.run("tc", "qdisc")
    becomes(cluster, release.objects, [])


def test_a_configmap_that_was_there_first_is_never_touched(cluster, release):
    cluster.configure('{"globalConfig": {"cpuBurstConfig": {"enable": false,},},}')
    volcanos = configmap(cluster)
    for _ in ("install", "upgrade"):
        assert "the value `config` was not applied" in release.upgrade(QUICK)
    assert release.helm("uninstall", "pumice", "--no-hooks").returncode == 0
    with pytest.raises(LabError, match="would go live"):
        release.upgrade("--set=config.globalConfig.modeConfig.dryRun=true")
    assert configmap(cluster) == volcanos


@pytest.mark.parametrize("how", ["edited", "replaced"])
def test_the_chart_updates_its_configmap_until_the_user_changes_it(cluster, release, how):
    def text():
        return configmap(cluster)["data"][names.CONFIG_KEY]

    release.upgrade()
    assert json.loads(text())["globalConfig"] == {}
    assert "not applied" not in release.upgrade(QUICK)
    assert "sampleInterval" in text()

    if how == "replaced":
        cluster.delete("ConfigMap", names.CONFIG_MAP, names.NAMESPACE)
    mine = "# {{ mine }}\nglobalConfig: {}\n"
    cluster.configure(mine)
    assert "the value `config` was not applied" in release.upgrade()
    release.upgrade("--set=config.create=false")
    assert release.helm("uninstall", "pumice", "--no-hooks").returncode == 0
    assert text() == mine


def test_an_upgrade_from_the_first_release_ends_throttling_or_says_how(cluster, release, tmp_path):
    def throttles():
        config = json.loads(configmap(cluster)["data"][names.CONFIG_KEY])["globalConfig"]
        return config.get("cpuThrottlingConfig", {}).get("enable", False)

    release.upgrade(chart=released.unpack(released.FIRST, tmp_path) / "manifests/chart")
    assert throttles()
    assert "CPU throttling is on" in release.upgrade("--reuse-values") and throttles()
    assert "resourcequota/pumice-critical-pods" in release.objects()
    step = "--set=config.globalConfig.cpuThrottlingConfig.enable=false"
    assert "is now off" in release.upgrade("--reuse-values", step) and not throttles()

    assert release.helm("rollback", "pumice", "1").returncode == 0 and throttles()
    assert "is now off" in release.upgrade() and not throttles()
    assert "throttling" not in release.upgrade()

    cluster.configure("globalConfig:\n  cpuThrottlingConfig:\n    enable: true\n")
    assert "CPU throttling is on" in release.upgrade()


def test_an_upgrade_by_the_changelog_replaces_the_image_that_the_node_has(
    cluster, node, release, tmp_path
):
    """The tag is left to the chart. A node never pulls a tag that it has already."""
    old_chart = released.unpack(released.LAST, tmp_path) / "manifests/chart"
    for chart, image in ((old_chart, IMAGE), (CHART, import_image(node))):
        tag = yaml.safe_load((chart / "Chart.yaml").read_text())["appVersion"]
        tag_image(node, image, f"{REPOSITORY}:{tag}")
    node.label({names.OVERSUBSCRIPTION_LABEL: "true"})
    flags = "--set=image.tag=", WITHOUT_WEBHOOK
    release.upgrade(*flags, chart=old_chart)
    (old,) = cluster.wait_until(lambda: agent_pods(node), 60, "the old release's pod")
    release.upgrade(*flags, "--reuse-values")
    (container,) = release.ready_pod(other_than=old)["spec"]["containers"]
    assert container["image"] == f"{REPOSITORY}:{version('pumice')}"


def test_every_pod_is_admitted_where_system_priorities_need_a_quota(cluster, release):
    # No node matches, since only their admission matters.
    whole = ["--set=extender.enabled=true,scheduler.enabled=true"]
    whole += [
        f"--set={part}.nodeSelector.pool=none" for part in ("admission", "extender", "scheduler")
    ]
    owners = [each for each in yaml.safe_load_all(render(*whole)) if each]
    specs = [
        each["spec"]["template"]["spec"] for each in owners if "template" in each.get("spec", {})
    ]
    classes = {spec.get("priorityClassName") for spec in specs} - {None, ""}
    assert len(classes) == 2

    def lacks_quota(priority_class):
        probe = workloads.pod("probe", priorityClassName=priority_class)
        try:
            # Any other refusal is for a quota that the controllers have not counted yet.
            return pod_verdict(cluster, probe, names.NAMESPACE) != ALLOWED
        except ApiError as error:  # This refusal has the status 500.
            assert "insufficient quota to match these scopes" in str(error)
            return True

    with limiting_system_priorities():
        assert all(map(lacks_quota, classes))
        release.upgrade(*whole)
        becomes(cluster, lambda: list(filter(lacks_quota, classes)), [], timeout_s=90)
