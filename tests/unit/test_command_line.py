import logging

import pytest
from click import BadParameter
from click.testing import CliRunner

from agent.cli import agent
from agent.daemon.flags import settings_from
from agent.observe.host import Host
from agent.policy.options import Feature, supported_features
from ctl.cli import main
from kube import logs


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch):
    for name in ("KUBECONFIG", "KUBE_NODE_NAME", "KUBERNETES_SERVICE_HOST"):
        monkeypatch.delenv(name, raising=False)
    handlers = logging.root.handlers[:]
    yield
    logging.root.handlers[:] = handlers


def parse(*flags):
    return settings_from(agent.make_context("agent", ["--kube-node-name=n", *flags]).params)


def test_volcanos_flags_and_kubernetes_logging_flags_are_accepted():
    settings = parse(
        "--supported-features=OverSubscription,Eviction,Resources",
        "--healthz-address=127.0.0.1",
        "--healthz-port",
        "3301",
        "--kube-cgroup-root=kubelet",
        "--kube-pod-name=agent-x",
        "--kube-pod-namespace=ops",
        "--oversubscription-policy=extend",
        "--oversubscription-ratio=150",
        "--include-system-usage",
        "--extend-resource-cpu-name=",
        "--extend-resource-memory-name=example.com/memory",
        "--v=2",
        "-v=4",
        "-v",
        "3",
        "--logtostderr",
        "--alsologtostderr=false",
        "--log_dir=/tmp",
        "--log-flush-frequency=5s",
        "--vmodule=a=2",
        "--stderrthreshold=2",
        "--logging-format=json",
    )
    assert settings.options.supported == {"OverSubscription", "Eviction", "Resources"}
    assert settings.options.batch_names == {
        "cpu": "kubernetes.io/batch-cpu",
        "memory": "example.com/memory",
    }
    assert (settings.http_port, settings.namespace) == (3301, "ops")
    assert settings.include_system_usage and settings.host.cgroup_hints.root == "kubelet"


def test_defaults():
    settings = parse("--include-system-usage=false")
    assert (settings.namespace, settings.http_port) == ("volcano-system", 3300)
    assert settings.options.supported == set(Feature)
    assert not settings.include_system_usage and not settings.options.dry_run


@pytest.mark.parametrize(
    ("entries", "allowed"),
    [("*", True), ("*,-Eviction", False), ("Eviction,-Eviction", True), ("Resources", False)],
)
def test_the_first_mention_of_a_feature_decides(entries, allowed):
    assert (Feature.EVICTION in supported_features(entries.split(","))) is allowed


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ([], "KUBE_NODE_NAME"),
        (["--kube-node-name=a,b"], "not a Kubernetes name"),
        (["--kube-node-name=n", "--oversubscription-policy=other"], "extend"),
        (["--kube-node-name=n", "--oversubscription-ratio=0"], "--oversubscription-ratio"),
        (["--kube-node-name=n", "--extend-resource-cpu-name=cpu"], "with a prefix"),
        (["--kube-node-name=n", "--kubeconfig=/nonexistent"], "/nonexistent"),
        (["--kube-node-name=n"], "this is not a pod"),
    ],
)
def test_a_bad_start_names_its_cause(flags, cause):
    result = CliRunner().invoke(main, ["agent", *flags])
    assert result.exit_code in (1, 2) and isinstance(result.exception, SystemExit)
    assert cause in result.stderr


@pytest.mark.parametrize(
    ("flag", "cause"),
    [
        ("--extend-resource-cpu-name=a..b/c", "not a resource name"),
        ("--extend-resource-cpu-name=a.-b/c", "not a resource name"),
        (f"--extend-resource-cpu-name={'a' * 250}/c", "not a resource name"),
        ("--extend-resource-cpu-name=requests.example.com/cpu", "reserves"),
        ("--extend-resource-memory-name=hugepages-2.example/memory", "reserves"),
        ("--extend-resource-cpu-name=nvidia.com/gpu", "device plugin"),
        ("--extend-resource-memory-name=gpu.intel.com/memory.max", "device plugin"),
        ("--extend-resource-cpu-name=kubernetes.io/batch-memory", "another unit"),
        ("--kube-node-name=a..b", "not a Kubernetes name"),
        ("--kube-pod-namespace=a.b", "for a namespace"),
        ("--state-dir=", "empty"),
    ],
)
def test_a_value_that_cannot_work_is_refused(flag, cause):
    with pytest.raises(BadParameter, match=cause):
        parse(flag)


@pytest.mark.parametrize(
    ("flag", "warning"),
    [
        ("--oversubscription-ratio=101", "more CPU and memory than is idle"),
        ("--supported-features=*,-Eviction", "never taken back"),
        ("--supported-features=*,-Resources", "no limits"),
        ("--supported-features=-NetworkQoS", "allows no feature"),
        ("--write-jitter=600", "even a pause"),
    ],
)
def test_a_risky_value_gets_a_warning(flag, warning, caplog):
    parse("--oversubscription-ratio=100", "--extend-resource-cpu-name=volcano.sh/batch-cpu")
    parse(flag)
    (message,) = caplog.messages
    assert warning in message


def test_host_paths_fall_back_to_the_native_ones_and_variables_are_checked():
    host = Host.from_environment(
        {"PROC_STAT_PATH": "/host/absent/stat", "SYS_FS_PATH": "/x", "CGROUP_DRIVER": "systemd"}
    )
    assert (host.stat_path, host.cgroup_base) == ("/absent/stat", "/x/cgroup")
    assert host.cgroup_hints.driver == "systemd"
    with pytest.raises(ValueError, match="CGROUP_DRIVER"):
        Host.from_environment({"CGROUP_DRIVER": "upstart"})


def test_users_text_cannot_forge_a_log_line(capsys):
    logs.configure(0, as_json=False)
    logging.getLogger("agent.test").info("pod %s", "a\nFORGED\x1b[2J")
    assert capsys.readouterr().err.endswith(" pod a\\nFORGED\\x1b[2J\n")
