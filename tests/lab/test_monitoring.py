"""The chart's dashboard and alert rules, run by a real Prometheus."""

import contextlib
import json
import math
import re
from functools import partial

import pytest
import yaml
from prometheus_client import CollectorRegistry, start_http_server
from prometheus_client.core import Metric

from agent.model.mode import Mode
from lab import names, prometheus, workloads
from lab.manifests import CHART, WITHOUT_WEBHOOK, render
from tests.lab.steps import batch_pod, becomes, configure, oversubscribe

ALERTS = CHART / "files/alerts.yaml"
RULES = {rule["alert"]: rule for rule in yaml.safe_load(ALERTS.read_text())["groups"][0]["rules"]}
DASHBOARD = json.loads((CHART / "files/dashboard.json").read_text())
QUERIES = [target["expr"] for panel in DASHBOARD["panels"] for target in panel.get("targets", [])]
ALLOWLIST = (names.COLOCATION_LABEL, names.OVERSUBSCRIPTION_LABEL, names.MANAGED_LABEL)
PAUSE = "pumice.io/pause"
NO_OFFER = "PumiceNotOffering"
# One lost race, such as a conflict on the Node, makes these pending for five minutes.
AFTER_ANY_FAILURE = {"PumiceWritesFailing", "PumiceReadingsFailing", "PumiceEvictionsRefused"}


def node_series(nodes):
    """What kube-state-metrics says of Nodes' labels and taints. It is not packaged for the lab."""
    labels, taints = (Metric(f"kube_node_{name}", "", "gauge") for name in ("labels", "spec_taint"))
    for each in nodes:
        name = {"node": each["metadata"]["name"]}
        allowed = {
            "label_" + re.sub(r"\W", "_", key): value
            for key, value in each["metadata"]["labels"].items()
            if key in ALLOWLIST
        }
        labels.add_sample(labels.name, name | allowed, 1)
        for taint in each["spec"].get("taints", []):
            fields = {key: taint.get(key, "") for key in ("key", "value", "effect")}
            taints.add_sample(taints.name, name | fields, 1)
    return [labels, taints]


@contextlib.contextmanager
def state_metrics_job(cluster):
    class Nodes:
        def collect(self):
            return node_series(cluster.objects("Node"))

    registry = CollectorRegistry()
    registry.register(Nodes())
    server, _ = start_http_server(0, "127.0.0.1", registry)
    try:
        yield prometheus.static_job("kube-state-metrics", f"127.0.0.1:{server.server_port}")
    finally:
        server.shutdown()
        server.server_close()


def pod_monitor_job(targets_file):
    """The PodMonitor as a scrape config. Debian's Prometheus has no Kubernetes discovery."""
    flags = ("--set=monitoring.podMonitor.enabled=true", "--show-only=templates/monitoring.yaml")
    (endpoint,) = yaml.safe_load(render(*flags, WITHOUT_WEBHOOK))["spec"]["podMetricsEndpoints"]
    return {
        "job_name": "podMonitor/volcano-system/pumice/0",
        "honor_labels": endpoint["honorLabels"],
        "relabel_configs": [
            {re.sub("([A-Z])", r"_\1", key).lower(): value for key, value in step.items()}
            for step in endpoint["relabelings"]
        ],
        "file_sd_configs": [{"files": [str(targets_file)], "refresh_interval": "1s"}],
    }


OF_THE_WEBHOOK = "pumice_admission_longest_wait_seconds"  # test_fallback.py reads it.


def selectors(expressions):
    found = re.findall(r"\bpumice_\w+(?:\{.*?\})?", "\n".join(expressions))
    return set(found)


def without_data(server, node, expressions):
    def has_data(expression):
        promql = expression.replace("$node", node.name).replace("$__range_s", "60")
        promql = re.sub(r"\$__(rate_interval|range)", "1m", promql)
        return any(math.isfinite(sample.value) for sample in server.query(promql))

    return [expression for expression in expressions if not has_data(expression)]


def test_the_dashboard_and_the_alerts_follow_a_real_agent(cluster, node, agent, tmp_path):
    targets = tmp_path / "targets.json"
    discovered = {"__meta_kubernetes_pod_node_name": node.name}
    targets.write_text(json.dumps([{"targets": [f"{node.address()}:3300"], "labels": discovered}]))
    calm = {"evictingCPUHighWatermark": 200, "evictingMemoryHighWatermark": 95}
    node.annotate({names.BANDWIDTH_ANNOTATION: "1000"})
    with (
        state_metrics_job(cluster) as state_metrics,
        prometheus.running([pod_monitor_job(targets), state_metrics], [ALERTS]) as server,
    ):

        def alerts_become(*expected):
            def active():
                alerts = [each["labels"] for each in server.api("alerts")["alerts"]]
                found = {labels["alertname"]: labels.get("node") for labels in alerts}
                return {name: found[name] for name in found.keys() - AFTER_ANY_FAILURE - {NO_OFFER}}

            nodes = {
                name: None if name == "PumiceConfigInvalid" else node.name for name in expected
            }
            becomes(cluster, active, nodes, timeout_s=60)

        oversubscribe(
            node,
            agent,
            "--oversubscription-policy=peak",
            evicting=calm,
            cpuThrottlingConfig={"enable": True},
        )
        node.apply(workloads.pod("service", workloads.hold_memory(100), level="LS"))
        node.start(batch_pod("batch", millicores=10))
        becomes(cluster, lambda: without_data(server, node, QUERIES), [], timeout_s=60)
        alerts_become()
        assert prometheus.promtool("check", "metrics", stdin=agent.metrics()) == ""

        # A misspelt name or label would leave an alert silent.
        used = selectors(rule["expr"] for rule in RULES.values())
        assert without_data(server, node, used) == [OF_THE_WEBHOOK]
        variable = DASHBOARD["templating"]["list"][1]["query"]
        selector, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable).groups()
        assert [sample.labels[label] for sample in server.query(selector)] == [node.name]
        assert not server.query('{exported_node!=""}')

        node.annotate({PAUSE: "true"})
        cluster.configure("{ not a configuration")
        alerts_become("PumiceLeftPaused", "PumiceConfigInvalid")

        node.annotate({PAUSE: None})
        tight = {"evictingMemoryLowWatermark": 1, "evictingMemoryHighWatermark": 2}
        # `peak` would lift the taint as soon as the batch pod has gone.
        configure(cluster, evicting=calm | tight, oversubscription={"policy": "extend"})
        alerts_become("PumiceTaintStuck")
        evictions = 'pumice_writes_total{target="eviction", result="done"} > 0'
        cluster.wait_until(lambda: server.query(evictions), 60, "the eviction to be counted")
        unsold = f'ALERTS{{alertname="{NO_OFFER}", node="{node.name}", resource="memory"}}'
        lost = 'pumice_batch_lost_cpu_seconds_total{namespace="default"} > 0'
        for expression in (unsold, lost):
            cluster.wait_until(partial(server.query, expression), 60, expression)

        agent.kill()
        alerts_become("PumiceTaintStuck", "PumiceAgentDown")
        targets.write_text("[]")
        alerts_become("PumiceTaintStuck", "PumiceAgentMissing")
        for alert in server.api("alerts")["alerts"]:
            assert node.name in alert["annotations"]["summary"]


def writes(target, result):
    return f'pumice_writes_total{{node="n", target="{target}", result="{result}"}}'


def labelled(label, value):
    return f'kube_node_labels{{node="n", label_{label}="{value}"}}'


def waiting(cause):
    return f'pumice_online_pods_waiting{{node="n", cause="{cause}"}}'


def scheduled(which):
    return f'kube_daemonset_status_{which}_number_scheduled{{daemonset="pumice", namespace="v"}}'


# A sample a minute, in promtool's notation. Each case is judged at minute 150.
ONE, ZERO, RISING = "1x150", "0x150", "0+1x150"
UP = 'up{job="pumice", node="n"}'
TAINTED = 'pumice_node_tainted{node="n"}'
PAUSED = 'pumice_mode{node="n", mode="paused"}'
VALID = 'pumice_config_valid{node="n"}'
WATCH = 'pumice_watch_up{node="n", kind="pods"}'
READS = 'pumice_read_failures_total{node="n", source="usage"}'
BATCH_CPU = 'kube_node_status_allocatable{node="n", resource="example_com_batch_cpu"}'
OFFER = 'volcano_agent_oversubscription_resource_quantity{node="n", resource="cpu"}'
SOLD = 'pumice_offer_enabled{node="n", resource="cpu"}'
LONGEST_WAIT = 'pumice_admission_longest_wait_seconds{mode="always"}'
FIRING = {
    NO_OFFER: [{OFFER: "900x85 0x65", SOLD: ONE}],
    "PumiceTaintStuck": [
        {TAINTED: "0x115 1x35"},
        {f'kube_node_spec_taint{{node="n", key="{names.EVICTING_TAINT}"}}': ONE},
    ],
    "PumiceAgentMissing": [
        {labelled("volcano_sh_colocation", "True"): ONE},
        {labelled("volcano_sh_oversubscription", "1"): ONE, UP.replace('"n"', '"other"'): ONE},
        {labelled("pumice_io_managed", "true"): ONE},
        {BATCH_CPU: "500x150"},
    ],
    "PumiceAgentsNotScheduled": [{scheduled("desired"): "3x150", scheduled("current"): "2x150"}],
    "PumiceAgentDown": [{UP: ZERO, labelled("volcano_sh_colocation", "true"): ONE}],
    "PumiceConfigInvalid": [{VALID: ZERO, VALID.replace('"n"', '"other"'): ZERO}],
    "PumiceWatchDown": [{WATCH: ZERO}],
    "PumiceWritesFailing": [{writes(target, "failed"): RISING} for target in ("cgroup", "node")],
    "PumiceEvictionsRefused": [{writes("eviction", "failed"): RISING}],
    "PumiceReadingsFailing": [{READS: RISING}],
    "PumiceEvictionRateHigh": [{writes("eviction", "done"): "0+0.2x150"}],
    "PumiceBatchHurtsService": [{waiting(cause): "0x130 2x20"} for cause in ("batch", "unchecked")],
    "PumiceLeftPaused": [{PAUSED: ONE}],
    "PumiceBatchPodWaiting": [{LONGEST_WAIT: "0x110 0+60x40"}],
    "PumiceEvictionOff": [
        {PAUSED.replace("paused", mode): "0x135 1x15"}
        for mode in set(Mode) - {Mode.ACTIVE, Mode.PAUSED, Mode.DRY_RUN, Mode.EXITING}
    ],
}
ONE_BURST = "0x140 50x10"
QUIET = [
    {OFFER: ZERO, SOLD: ZERO, SOLD.replace("cpu", "memory"): ONE},
    {OFFER: "900x100 0x50", SOLD: ONE},
    {LONGEST_WAIT: "0x120 0+60x30"},
    {UP: ONE, TAINTED: ZERO, PAUSED: ZERO, VALID: ONE, WATCH: ONE, READS: ONE, BATCH_CPU: ONE},
    {TAINTED: "1x125 0 1x24", 'kube_node_spec_taint{node="n", key="other"}': ONE},
    {labelled("volcano_sh_colocation", "false"): ONE, BATCH_CPU: ZERO},
    {labelled("volcano_sh_colocation", "true"): ONE, UP: "1x144 stale"},
    {scheduled("desired"): "3x150", scheduled("current"): "3x145 2x5"},
    {UP: "1x145 0x5", WATCH: "1x145 0x5", VALID: "1x147 0x3", 'up{job="other", node="n"}': ZERO},
    {writes("node", "failed"): ONE_BURST, writes("eviction", "failed"): ONE_BURST},
    {waiting("batch"): "0x135 1x2 0x5 1 0x6", waiting("other"): ONE},
    {READS: ONE_BURST, writes("cgroup", "done"): RISING},
    {writes("eviction", "done"): "0+0.15x150", writes("eviction", "dry_run"): RISING},
    {PAUSED: "0x40 1x110", 'pumice_mode{node="n", mode="dry-run"}': ONE},
    {PAUSED.replace("paused", "cleaning-up"): "0x145 1x5", PAUSED.replace("paused", "active"): ONE},
]


@pytest.mark.parametrize("alert", [*RULES, None])
def test_an_alert_fires_in_its_condition_and_no_other_does(alert, tmp_path):
    check = {
        "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
        "eval_time": "150m",
        "exp_samples": [{"labels": f'{{alertname="{alert}"}}', "value": 1}] if alert else [],
    }
    cases = [
        {
            "name": str(case),
            "interval": "1m",
            "input_series": [{"series": name, "values": values} for name, values in case.items()],
            "promql_expr_test": [check],
        }
        for case in (FIRING[alert] if alert else QUIET)
    ]
    (tmp_path / "test.yaml").write_text(
        yaml.safe_dump({"rule_files": [str(ALERTS)], "tests": cases})
    )
    assert "SUCCESS" in prometheus.promtool("test", "rules", tmp_path / "test.yaml")
