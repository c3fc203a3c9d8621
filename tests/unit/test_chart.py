"""The chart as Helm renders it, with no cluster."""

import json
import tomllib

import pytest
import yaml

from admission.cli import main as admission
from agent.cli import agent
from agent.config.document import parse
from agent.daemon.flags import settings_from
from agent.policy.options import Feature
from extender import plugin_config
from extender.active_label import ACTIVE_LABEL
from extender.cli import main as extender
from extender.sources.flags import PROVIDERS
from lab.agents import UNPACED
from lab.errors import LabError
from lab.layout import CHECKOUT
from lab.manifests import CHART, CRD, MANIFESTS, generated, render
from lab.names import CONFIG_KEY, CONFIG_MAP


def rendered(*flags):
    objects = filter(None, yaml.safe_load_all(render(*flags)))
    return {(each["kind"], each["metadata"]["name"]): each for each in objects}


def agents_pod(*flags):
    return rendered(*flags)["DaemonSet", "pumice"]["spec"]["template"]["spec"]


def test_the_generated_manifests_are_up_to_date():
    expected = generated()
    on_disk = {*MANIFESTS.glob("*.yaml"), *MANIFESTS.glob("base/*"), CHART / "files" / CRD.name}
    on_disk = on_disk - {CRD} | {CHECKOUT / "ctl/doctor/agent.yaml"}
    assert {path: path.read_text() for path in on_disk} == expected, "run `make manifests`"


def test_the_chart_has_the_projects_version():
    version = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]["version"]
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == version


def test_values_become_flags_that_the_agent_understands():
    pod = agents_pod(
        f'--set-json=supportedFeatures="-CPUBurst,{",".join(Feature)}"',
        "--set=oversubscriptionRatio=45,includeSystemUsage=true,port=4400",
        "--set=batchResources.cpu=example.com/cpu,kubeCgroupRoot=kubelet",
        "--set=extraArgs={--dry-run,--kube-node-name=n}",
    )
    command, *flags = pod["containers"][0]["args"]
    settings = settings_from(agent.make_context(command, flags).params)
    assert (settings.http_port, settings.include_system_usage) == (4400, True)
    assert settings.options.dry_run
    assert "example.com/cpu" in settings.options.batch_names.values()
    assert set(Feature) - settings.options.supported == {"CPUBurst"}


def test_the_charts_defaults_are_the_agents():
    command, *flags = agents_pod()["containers"][0]["args"]
    assert agent.make_context(command, flags).params == agent.make_context(command, []).params


def test_pace_mode_and_logs_have_values_and_later_flags_win():
    values = (
        "--set=dryRun=true,maxEvictionsPerMinute=100000,writeJitterSeconds=9,loggingFormat=json"
    )
    command, *flags = agents_pod(values)["containers"][0]["args"]

    def parsed(*more):
        found = agent.make_context(command, [*flags, *more]).params
        names = ("dry_run", "max_evictions_per_minute", "write_jitter", "logging_format")
        return [found[name] for name in names]

    assert parsed() == [True, 100_000, 9, "json"]
    assert parsed(*UNPACED, "--dry-run=false") == [False, 600, 0, "json"]


def test_no_shipped_configuration_turns_throttling_on():
    shipped = [*MANIFESTS.glob("*.yaml"), *MANIFESTS.glob("examples/*")]
    objects = [each for path in shipped for each in yaml.safe_load_all(path.read_text())]
    objects += rendered().values()
    texts = [text for each in objects if (text := each.get("data", {}).get(CONFIG_KEY))]
    assert {parse(text).for_node({}, 0).cpu_throttling.enable for text in texts} == {False}


def test_the_policy_has_a_value():
    command, *flags = agents_pod("--set=oversubscriptionPolicy=peak")["containers"][0]["args"]
    assert agent.make_context(command, flags).params["oversubscription_policy"] == "peak"


def test_modes_and_schedules_reach_the_config_map_as_written(tmp_path):
    (tmp_path / "values.yaml").write_text(
        "config:\n"
        "  overwrite: true\n"
        "  globalConfig: {modeConfig: {dryRun: true}}\n"
        "  nodesConfig:\n"
        "    - modeConfig: {pause: true}\n"
        "      schedule:\n"
        "        start: 22:00\n"  # A number in base 60, to some readers of YAML.
        "        end: 06:00\n"
        "        timeZone: UTC\n"
    )
    objects = rendered(f"--values={tmp_path / 'values.yaml'}")
    config = json.loads(objects["ConfigMap", CONFIG_MAP]["data"][CONFIG_KEY])
    assert config["globalConfig"]["modeConfig"] == {"dryRun": True}
    assert config["nodesConfig"] == [
        {
            "modeConfig": {"pause": True},
            "schedule": {"start": "22:00", "end": "06:00", "timeZone": "UTC"},
        }
    ]


MONITORING = "--set=" + ",".join(
    f"monitoring.{part}.enabled=true" for part in ("podMonitor", "alerts", "dashboard")
)


def test_monitoring_is_off_by_default_and_ships_the_files_unchanged():
    objects = rendered(MONITORING, "--set=monitoring.alerts.labels.release=stack")
    added = {key[0]: objects[key] for key in objects.keys() - rendered().keys()}
    assert added.keys() == {"PodMonitor", "PrometheusRule", "ConfigMap"}
    rules, dashboard = added["PrometheusRule"], added["ConfigMap"]
    assert rules["spec"] == yaml.safe_load((CHART / "files/alerts.yaml").read_text())
    assert rules["metadata"]["labels"]["release"] == "stack"
    assert dashboard["data"] == {"pumice.json": (CHART / "files/dashboard.json").read_text()}
    assert dashboard["metadata"]["labels"]["grafana_dashboard"] == "1"


def test_the_pod_monitor_selects_the_agents_and_not_the_uninstall_job():
    objects = rendered(MONITORING)
    monitor = objects["PodMonitor", "pumice"]["spec"]
    wanted = monitor["selector"]["matchLabels"].items()
    pods = {
        kind: each["spec"]["template"]
        for (kind, _), each in objects.items()
        if kind in ("DaemonSet", "Job")
    }
    chosen = {kind: wanted <= pod["metadata"]["labels"].items() for kind, pod in pods.items()}
    assert chosen == {"DaemonSet": True, "Job": False}
    (port,) = pods["DaemonSet"]["spec"]["containers"][0]["ports"]
    assert [endpoint["port"] for endpoint in monitor["podMetricsEndpoints"]] == [port["name"]]


def test_every_panel_follows_the_data_source_variable():
    dashboard = json.loads((CHART / "files/dashboard.json").read_text())
    panels = [panel for panel in dashboard["panels"] if panel["type"] != "row"]
    assert {panel["datasource"]["uid"] for panel in panels} == {"${datasource}"}
    assert [each["name"] for each in dashboard["templating"]["list"]] == ["datasource", "node"]


def test_only_one_file_of_kubelets_directory_is_mounted():
    def host_paths(root):
        volumes = agents_pod(f"--set=kubeletRootDir={root}")["volumes"]
        return {volume["hostPath"]["path"] for volume in volumes}

    assert host_paths("") == {"/sys/fs/cgroup", "/var/lib/pumice"}
    assert host_paths("/data/kubelet/") - host_paths("") == {"/data/kubelet/cpu_manager_state"}


def test_whatever_makes_threads_yield_or_undoes_that_may_change_them():
    def may_change(pod):
        return "SYS_NICE" in pod["containers"][0]["securityContext"]["capabilities"]["add"]

    cleanup = yaml.safe_load((MANIFESTS / "examples/cleanup-job.yaml").read_text())
    assert may_change(agents_pod()) and may_change(cleanup["spec"]["template"]["spec"])
    for value in ("threadPriority", "oomPriority"):
        assert not may_change(agents_pod(f"--set={value}=false"))


def test_whatever_stops_or_resumes_processes_may_signal_them():
    def may_signal(pod):
        added = pod["containers"][0]["securityContext"]["capabilities"]["add"]
        return pod["hostPID"], "KILL" in added

    cleanup = yaml.safe_load((MANIFESTS / "examples/cleanup-job.yaml").read_text())
    assert may_signal(agents_pod()) == (True, True)
    assert may_signal(cleanup["spec"]["template"]["spec"]) == (True, True)
    assert may_signal(agents_pod("--set=oomPriority=false")) == (False, False)


def test_optional_parts_can_be_left_out():
    off = "--set=config.create=false,nodePolicy.enabled=false,uninstall.enabled=false"
    found = rendered(off)
    kinds = {kind for kind, _ in found}
    assert "DaemonSet" in kinds and not kinds & {"ConfigMap", "Job"}
    assert ("ValidatingAdmissionPolicy", "pumice-nodes") not in found


@pytest.mark.parametrize(
    "setting",
    [
        "oversubscriptionRatio=0",
        "oversubscriptionRate=50",
        "batchResources.cpu=cpu",
        "supportedFeatures=CpuBurst",
        "stateDir=relative",
        "oversubscriptionPolicy=Peak",
        "maxEvictionsPerMinute=0",
        "writeJitterSeconds=3601",
        "loggingFormat=yaml",
        "monitoring.podMonitor.interval=30",
        "monitoring.dashboard.enable=true",
        "capabilities={SYS_ADMIN}",
        "config.evictingConfig.monitorInterval=1",
        "extender.strategy=Peak",
        "extender.toleranceCpuRate=-1",
        "extender.source.address=prometheus:9090",
        "extender.source.fallbackProvider=Pumice",
        "extender.clusterIP=None",
        "extender.tls.secret=a",
        "extender.telemetry.source=SignalFx",
        "extender.telemetry.syncPeriod=soon",
        "extender.gpu.enableAllowList=true",
        "scheduler.name=default-scheduler",
        "seLinuxOptions.typ=spc_t",
        "openshift.enable=true",
    ],
)
def test_a_bad_value_is_refused_by_name(setting):
    with pytest.raises(LabError) as refusal:
        render(f"--set={setting}")
    complaint = str(refusal.value).partition("schema")[2]
    assert setting.partition("=")[0].partition(".")[0] in complaint


def test_a_tool_that_only_renders_overwrites_no_configmap_unasked_and_drops_no_setting():
    assert ("ConfigMap", CONFIG_MAP) not in rendered()
    dry_run = "--set=config.globalConfig.modeConfig.dryRun=true"
    with pytest.raises(LabError, match="they would be dropped"):
        render(dry_run, "--set=config.create=false")
    with pytest.raises(LabError, match=r"set config\.overwrite=true"):
        render(dry_run)
    assert '"dryRun": true' in render(dry_run, "--set=config.overwrite=true")


def test_a_kubernetes_without_admission_policies_is_refused():
    with pytest.raises(LabError, match="requires kubeVersion"):
        render("--kube-version=1.29.9")
    assert "DaemonSet" in render("--kube-version=1.30.2-eks-1552ad0")


QUOTA = ("ResourceQuota", "pumice-critical-pods")
EXTENDER = "--set=extender.enabled=true"
SCHEDULER = "--set=extender.enabled=true,scheduler.enabled=true"
MUTUAL_TLS = "--set=extender.tls.secretName=server,extender.tls.clientCaSecretName=ca"
TELEMETRY, GPU = "--set=extender.telemetry.enabled=true", "--set=extender.gpu.enabled=true"


def template_of(objects, name):
    return objects["Deployment", name]["spec"]["template"]


def extenders_flags(objects):
    (container,) = template_of(objects, "pumice-extender")["spec"]["containers"]
    return extender.make_context("pumice-extender", container["args"]).params


def mounted_files(pod):
    """The Secret and the key that are at each path."""
    volumes = {volume["name"]: volume.get("secret") for volume in pod["volumes"]}
    return {
        f"{mount['mountPath']}/{item['path']}": (secret["secretName"], item["key"])
        for mount in pod["containers"][0]["volumeMounts"]
        if (secret := volumes[mount["name"]])
        for item in secret["items"]
    }


def schedulers_config(objects):
    return yaml.safe_load(objects["ConfigMap", "pumice-scheduler"]["data"]["config.yaml"])


def test_scheduling_is_off_by_default_and_changes_nothing_else():
    default, whole = rendered(), rendered(SCHEDULER)
    assert [name for kind, name in default if kind == "Deployment"] == ["pumice-admission"]
    assert [key for key in default if whole[key] != default[key]] == [QUOTA]


def pods_of(objects):
    return {
        name: each["spec"]["template"]["spec"]
        for (_, name), each in objects.items()
        if "template" in each.get("spec", {})
    }


@pytest.mark.parametrize(
    "flags", [[], [SCHEDULER], [SCHEDULER, "--set=priorityClassName=mine"], [EXTENDER]]
)
def test_the_quota_covers_just_the_system_classes_in_use(flags):
    objects = rendered(*flags)
    used = {pod.get("priorityClassName") for pod in pods_of(objects).values()} - {None, "", "mine"}
    (scope,) = objects[QUOTA]["spec"]["scopeSelector"]["matchExpressions"]
    assert scope == {"scopeName": "PriorityClass", "operator": "In", "values": sorted(used)}


@pytest.mark.parametrize(
    "setting",
    ["priorityQuota.enabled=false", "priorityClassName=mine"],
)
def test_there_is_no_quota_where_none_is_wanted(setting):
    assert QUOTA not in rendered(f"--set={setting}")


def test_the_webhook_cannot_preempt_a_service():
    assert not pods_of(rendered())["pumice-admission"]["priorityClassName"]


def security_contexts(objects):
    return {name: pod["containers"][0]["securityContext"] for name, pod in pods_of(objects).items()}


@pytest.mark.parametrize(
    ("settings", "label"),
    [
        ("seLinuxOptions.type=control_t", {"type": "control_t"}),
        ("openshift.enabled=true", {"type": "spc_t"}),
        ("openshift.enabled=true,seLinuxOptions.type=own_t", {"type": "own_t"}),
    ],
)
def test_only_the_agent_leaves_selinuxs_confinement(settings, label):
    contexts = security_contexts(rendered(SCHEDULER, f"--set={settings}"))
    labels = {name: c["seLinuxOptions"] for name, c in contexts.items() if "seLinuxOptions" in c}
    assert labels == {"pumice": label}


@pytest.mark.parametrize("more", ["oomPriority=true", "oomPriority=false,capabilities={NET_ADMIN}"])
def test_on_openshift_the_agent_has_constraints_that_fit_and_no_other_pod_names_a_user(more):
    objects = rendered(SCHEDULER, f"--set=openshift.enabled=true,{more}")
    contexts, pod = security_contexts(objects), pods_of(objects)["pumice"]
    own, allowed = contexts.pop("pumice"), objects["SecurityContextConstraints", "pumice"]
    assert allowed["allowedCapabilities"] == own["capabilities"]["add"]
    assert allowed["allowHostPID"] == pod["hostPID"]
    assert {key for volume in pod["volumes"] for key in volume} <= {"name", *allowed["volumes"]}
    (subject,) = objects["RoleBinding", "pumice-scc"]["subjects"]
    assert subject["name"] == pod["serviceAccountName"]
    assert contexts.keys() == {
        "pumice-admission",
        "pumice-extender",
        "pumice-scheduler",
        "pumice-uninstall",
    }
    assert all(each["runAsNonRoot"] and "runAsUser" not in each for each in contexts.values())
    assert security_contexts(rendered())["pumice-uninstall"]["runAsUser"] == 65534


def test_the_charts_defaults_are_the_extenders():
    own = extender.make_context("", ["--leader-elect", "--health-port=8079"]).params
    assert extenders_flags(rendered(EXTENDER)) == own


def test_the_schema_offers_every_strategy_and_provider():
    values = json.loads((CHART / "values.schema.json").read_text())["properties"]["extender"]
    assert values["properties"]["strategy"]["enum"] == ["", *plugin_config.STRATEGIES]
    assert values["properties"]["source"]["properties"]["provider"]["enum"] == ["", *PROVIDERS]


def test_values_become_the_extenders_flags_and_files():
    source = {
        "provider": "Pumice",
        "fallbackProvider": "Prometheus",
        "address": "https://prometheus:9090/a#b",
        "tokenSecretName": "007",
        "caSecretName": "trust",
    }
    objects = rendered(
        EXTENDER,
        MUTUAL_TLS,
        f"--set-json=extender.source={json.dumps(source)}",
        "--set-json=extender.toleranceCpuRate=72.5",
        "--set=extender.strategy=Peaks,extender.serveWatcher=true,port=4400",
    )
    flags = extenders_flags(objects)
    expected = {
        "strategy": "Peaks",
        "tolerance_cpu_rate": 72.5,
        "metric_provider": "Pumice",
        "fallback_metric_provider": "Prometheus",
        "metric_provider_address": source["address"],
        "agent_port": 4400,
    }
    assert {name: flags[name] for name in expected} == expected
    ports = {each["port"] for each in objects["Service", "pumice-extender"]["spec"]["ports"]}
    assert ports == {flags["port"], flags["watcher_port"]}
    assert mounted_files(template_of(objects, "pumice-extender")["spec"]) == {
        str(flags["cert"]): ("server", "tls.crt"),
        str(flags["key"]): ("server", "tls.key"),
        str(flags["cacert"]): ("ca", "ca.crt"),
        str(flags["metric_provider_token_file"]): ("007", "token"),
        str(flags["metric_provider_ca_file"]): ("trust", "ca.crt"),
    }


def test_a_pasted_plugin_config_chooses_the_strategy_and_restarts_the_pods(tmp_path):
    block = [{"name": "TargetLoadPacking", "args": {"defaultRequestsMultiplier": "2"}}]
    objects = rendered(EXTENDER, f"--set-json=extender.config.pluginConfig={json.dumps(block)}")
    flags = extenders_flags(objects)
    path = tmp_path / "config"
    path.write_text(objects["ConfigMap", "pumice-extender"]["data"][flags["config"].name])
    config = plugin_config.load(path, flags["strategy"])
    assert (config.name, config.warnings) == ("TargetLoadPacking", ())
    before, after = (template_of(each, "pumice-extender") for each in (rendered(EXTENDER), objects))
    assert before["metadata"]["annotations"] != after["metadata"]["annotations"]


@pytest.mark.parametrize(
    ("source", "needed"),
    [
        ({}, True),
        ({"provider": "Pumice"}, False),
        ({"provider": "Pumice", "fallbackProvider": "KubernetesMetricsServer"}, True),
        ({"watcherAddress": "http://watcher:2020"}, False),
    ],
)
def test_the_extender_may_ask_metrics_server_only_if_that_is_a_source(source, needed):
    objects = rendered(EXTENDER, f"--set-json=extender.source={json.dumps(source)}")
    groups = [rule["apiGroups"] for rule in objects["ClusterRole", "pumice-extender"]["rules"]]
    assert (["metrics.k8s.io"] in groups) == needed


def test_each_selector_finds_only_its_own_pods():
    objects = rendered(SCHEDULER, MONITORING)
    pods = {
        name: each["spec"]["template"]["metadata"]["labels"]
        for (_, name), each in objects.items()
        if "template" in each.get("spec", {})
    }
    for (kind, name), each in objects.items():
        if wanted := each.get("spec", {}).get("selector", {}).get("matchLabels"):
            assert [pod for pod in pods if wanted.items() <= pods[pod].items()] == [name], kind
    service = objects["Service", "pumice-extender"]["spec"]
    assert service["selector"] == {**pods["pumice-extender"], ACTIVE_LABEL: "true"}
    (endpoint,) = objects["PodMonitor", "pumice-extender"]["spec"]["podMetricsEndpoints"]
    ports = template_of(objects, "pumice-extender")["spec"]["containers"][0]["ports"]
    health = {"name": endpoint["port"], "containerPort": extenders_flags(objects)["health_port"]}
    assert health in ports


def test_the_second_scheduler_has_the_examples_entry_and_the_clusters_version():
    objects = rendered(SCHEDULER, "--kube-version=1.30.2-eks-1552ad0")
    example = yaml.safe_load((MANIFESTS / "examples/scheduler-config.yaml").read_text())
    assert schedulers_config(objects)["extenders"] == example["extenders"]
    (container,) = template_of(objects, "pumice-scheduler")["spec"]["containers"]
    assert container["image"] == "registry.k8s.io/kube-scheduler:v1.30.2"


def test_under_tls_the_scheduler_checks_the_services_name_at_any_address():
    more = "--set=scheduler.tlsSecretName=client,extender.clusterIP=fd00::10"
    (entry,) = schedulers_config(rendered(SCHEDULER, MUTUAL_TLS, more))["extenders"]
    assert entry["urlPrefix"] == "https://[fd00::10]:8080/dysched/extender"
    assert entry["tlsConfig"]["serverName"] == "pumice-extender.volcano-system.svc"
    assert entry["tlsConfig"].keys() == {"serverName", "caFile", "certFile", "keyFile"}


@pytest.mark.parametrize(
    ("flags", "missing"),
    [
        (["--set=scheduler.enabled=true"], "extender.enabled"),
        ([EXTENDER, "--set=extender.tls.clientCaSecretName=ca"], "extender.tls.secretName"),
        ([SCHEDULER, MUTUAL_TLS], "scheduler.tlsSecretName"),
        ([GPU, MUTUAL_TLS], "extender.enabled"),
        ([EXTENDER, GPU], "extender.tls.secretName"),
        ([EXTENDER, TELEMETRY, "--set=extender.tls.secretName=a"], "tls.clientCaSecretName"),
        (
            [
                EXTENDER,
                TELEMETRY,
                MUTUAL_TLS,
                "--set=extender.telemetry.prometheusAddress=http://p",
            ],
            "extender.telemetry.source=Prometheus",
        ),
    ],
)
def test_half_a_setup_is_refused_with_what_it_lacks(flags, missing):
    with pytest.raises(LabError) as refusal:
        render(*flags)
    assert missing in str(refusal.value).partition("execution error")[2]


def test_turning_on_telemetry_and_gpus_only_opens_their_ports():
    before = extenders_flags(rendered(EXTENDER, MUTUAL_TLS))
    objects = rendered(EXTENDER, MUTUAL_TLS, TELEMETRY, GPU)
    assert extenders_flags(objects) == {**before, "telemetry_port": 9001, "gpu_port": 9002}
    ports = objects["Service", "pumice-extender"]["spec"]["ports"]
    assert {each["port"] for each in ports} == {8080, 9001, 9002}


def test_telemetrys_and_gpus_values_become_flags():
    values = (
        "--set=extender.gpu.enableDenylist=true,extender.gpu.balancedResource=memory.max",
        "--set=extender.telemetry.source=Prometheus,extender.telemetry.syncPeriod=1m30s",
        "--set=extender.telemetry.prometheusAddress=http://p:9090,extender.tls.onLoadPort=false",
    )
    flags = extenders_flags(rendered(EXTENDER, MUTUAL_TLS, TELEMETRY, GPU, *values))
    expected = {
        "enableallowlist": False,
        "enabledenylist": True,
        "balancedresource": "memory.max",
        "telemetry_source": "Prometheus",
        "telemetry_prometheus_address": "http://p:9090",
        "sync_period_s": 90,
        "port_tls": False,
    }
    assert {name: flags[name] for name in expected} == expected


def test_each_extender_brings_only_its_own_rights_and_the_policies_that_confine_them():
    def grants(*flags):
        objects = rendered(EXTENDER, MUTUAL_TLS, *flags)
        rights = {
            f"{verb} {resource}"
            for kind in ("Role", "ClusterRole")
            for rule in objects[kind, "pumice-extender"]["rules"]
            for verb in rule["verbs"]
            for resource in rule["resources"]
            if "resourceNames" not in rule
        }
        return rights | {name for kind, name in objects if kind == "ValidatingAdmissionPolicy"}

    base = grants()
    assert grants(GPU) - base == {
        *("get pods", "create pods/binding", "get leases", "create leases", "update leases"),
        *("pumice-extender-bindings", "pumice-extender-leases"),
    }
    own = {
        *("list taspolicies", "watch taspolicies", "patch taspolicies/status"),
        *("patch nodes", "pumice-extender-nodes"),
    }
    assert grants(TELEMETRY, "--set=extender.telemetry.source=Pumice") - base == own
    assert grants(TELEMETRY) - base == {*own, "get *", "list *"}


def test_the_crd_is_the_plain_one_and_outlives_the_release():
    plain = yaml.safe_load(CRD.read_text())
    key = plain["kind"], plain["metadata"]["name"]
    crd = rendered(EXTENDER, MUTUAL_TLS, TELEMETRY)[key]
    assert crd["spec"] == plain["spec"]
    assert crd["metadata"]["annotations"]["helm.sh/resource-policy"] == "keep"
    skip = "--set=extender.telemetry.installCrd=false"
    assert key not in rendered(EXTENDER, MUTUAL_TLS, TELEMETRY, skip)
    assert key not in rendered(EXTENDER)


def test_the_second_scheduler_has_the_examples_entries_for_telemetry_and_gpus():
    more = "--set=scheduler.tlsSecretName=client,extender.tls.onLoadPort=false"
    objects = rendered(SCHEDULER, MUTUAL_TLS, TELEMETRY, GPU, more)
    texts = [
        (MANIFESTS / f"examples/scheduler-config{suffix}.yaml").read_text()
        for suffix in ("", "-intel")
    ]
    load, intel = (
        yaml.safe_load(text.replace("/etc/kubernetes/pumice", "/etc/pumice/tls"))["extenders"]
        for text in texts
    )
    assert schedulers_config(objects)["extenders"] == [*load, *intel]
    assert [(each["ignorable"], each.get("bindVerb")) for each in intel] == [
        (True, None),
        (False, "bind"),
    ]


def test_the_webhooks_values_become_flags_and_rules_that_it_understands(tmp_path):
    rules = [{"name": "ci", "podSelector": {"matchLabels": {"ci": "true"}}, "percent": 5}]
    found = rendered(
        f"--set-json=admission.rules={json.dumps(rules)}",
        "--set=admission.defaultRequests.cpu=2,batchResources.cpu=example.com/cpu",
    )
    (tmp_path / "rules.yaml").write_text(
        found["ConfigMap", "pumice-admission"]["data"]["rules.yaml"]
    )
    spec = found["Deployment", "pumice-admission"]["spec"]
    arguments = spec["template"]["spec"]["containers"][0]["args"]
    here = [each.replace("/etc/pumice/rules", str(tmp_path)) for each in arguments]
    with admission.make_context("pumice-admission", here) as context:
        flags = context.params
    assert (spec["replicas"], flags["extend_resource_cpu_name"]) == (2, "example.com/cpu")
    assert [(each.name, each.percent) for each in flags["rules"]] == [("ci", 5)]
    assert found["PriorityClass", flags["priority_class"]]["value"] < -10
    assert ("Secret", flags["tls_secret"]) in found and flags["secret_path"]
    assert flags["default_requests"] == {"cpu": 2000, "memory": 200 * 2**20}
    webhooks = found["MutatingWebhookConfiguration", "zzz-pumice-admission"]["webhooks"]
    assert {each["failurePolicy"] for each in webhooks} == {"Ignore"}
    spared = [each["namespaceSelector"]["matchExpressions"][-1]["values"] for each in webhooks]
    assert spared == [["kube-system", "volcano-system"]] * 11


def test_with_cert_manager_the_webhook_may_write_no_secret():
    found = rendered("--set=admission.certManager.enabled=true")
    certificate = found["Certificate", "pumice-admission"]["spec"]
    (volume,) = found["Deployment", "pumice-admission"]["spec"]["template"]["spec"]["volumes"]
    assert volume["secret"]["secretName"] == certificate["secretName"]
    assert ("Issuer", certificate["issuerRef"]["name"]) in found
    assert ("Role", "pumice-admission") not in found
