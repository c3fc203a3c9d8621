"""What the last release documented still works. The lists in released/ are never regenerated."""

import json
import shutil
from pathlib import Path

import msgspec
import pytest
import urllib3
import yaml

from agent.config.document import parse
from agent.serve.routes import Routes
from lab.commands import run
from lab.manifests import CHART, WITHOUT_WEBHOOK, helm_command
from tests.unit import provoked_events, surface
from tests.unit.host_node import HostNode

FROZEN = Path(__file__).parent / "released"
RELEASED = yaml.safe_load((FROZEN / "surface.yaml").read_text())
RETIRED_KEY = "onlineStallPercent"  # A ConfigMap that has it is still accepted.


def lacking(released, present):
    """The paths in `released` that `present` lacks. Both are nested dictionaries and lists."""
    if not isinstance(released, dict):
        return sorted(set(released) - set(present))
    found = [str(key) for key in released if key not in present]
    for key in released.keys() & present.keys():
        found += [f"{key} {path}" for path in lacking(released[key], present[key])]
    return found


def test_commands_flags_and_variables():
    assert lacking(RELEASED["flags"], surface.all_options()) == []


def test_every_configuration_key_is_read():
    document = parse(json.dumps({"globalConfig": RELEASED["configuration"]}))
    (warning,) = document.warnings
    assert RETIRED_KEY in warning
    read = msgspec.to_builtins(document.for_node({}, 0))
    for section, values in RELEASED["configuration"].items():
        assert {key: read[section].get(key) for key in values if key != RETIRED_KEY} == {
            key: value for key, value in values.items() if key != RETIRED_KEY
        }


def test_an_entry_with_every_key_of_a_selector_and_a_schedule_applies():
    document = parse(json.dumps({"globalConfig": {}, "nodesConfig": [RELEASED["entry"]]}))
    noon_on_a_thursday, labels = 12 * 3600, {"pool": "a", "zone": "b"}
    assert not document.warnings and document.for_node(labels, noon_on_a_thursday).mode.pause
    assert not document.for_node(labels, 0).mode.pause


def test_every_chart_value_still_exists():
    def keys(values):
        return {key: keys(each) if isinstance(each, dict) else {} for key, each in values.items()}

    old, new = (yaml.safe_load((folder / "values.yaml").read_text()) for folder in (FROZEN, CHART))
    old["config"]["globalConfig"] = {}  # Those keys are the agent's.
    assert lacking(keys(old), keys(new)) == []


def test_the_chart_renders_whole_from_the_released_values_alone(tmp_path):
    """That is all that `helm upgrade --reuse-values` gives it."""
    shutil.copy(FROZEN / "values.yaml", shutil.copytree(CHART, tmp_path / "chart"))
    parts = ("extender", "extender.telemetry", "extender.gpu", "scheduler", "tenantPolicy")
    parts += ("monitoring.podMonitor", "monitoring.alerts", "monitoring.dashboard")
    secrets = (
        "extender.tls.secretName",
        "extender.tls.clientCaSecretName",
        "scheduler.tlsSecretName",
    )
    flags = [f"--set={part}.enabled=true" for part in parts] + [f"--set={s}=a" for s in secrets]
    flags.append("--set=config.overwrite=true,config.globalConfig.cpuThrottlingConfig.enable=true")
    old = run(*helm_command("template", "p", tmp_path / "chart", *flags))
    assert old == run(*helm_command("template", "p", CHART, *flags, WITHOUT_WEBHOOK))
    assert old == run(*helm_command("template", "p", tmp_path / "chart", *flags, WITHOUT_WEBHOOK))


@pytest.fixture
def metrics(kernel):
    kernel.make("kubepods/besteffort", "kubepods/burstable")
    host = HostNode(kernel)
    host.tick()
    host.metrics.watch_up.labels("Node")
    return host.metrics


def test_the_agents_series_with_their_labels(metrics):
    assert lacking(RELEASED["agent series"], surface.series(metrics.registry)) == []


def test_the_agents_routes(metrics):
    routes = Routes(lambda: None, metrics.view, lambda: b"{}", lambda: b"{}")
    thread, port = routes.listen("127.0.0.1", 0)
    thread.start()
    for route in RELEASED["agent routes"]:
        method, path = route.split()
        url = f"http://127.0.0.1:{port}{path}"
        assert urllib3.request(method, url, retries=False).status == 200, route


def test_the_agent_sends_each_released_event(kernel):
    assert lacking(RELEASED["event reasons"], provoked_events.every_reason(kernel)) == []


def test_the_extenders_routes_and_series(monkeypatch, tmp_path):
    app = surface.whole_extender(monkeypatch, tmp_path)
    assert lacking(RELEASED["extender routes"], surface.routes(app)) == []
    assert lacking(RELEASED["extender series"], surface.series(app.shared.metrics.registry)) == []


def test_the_alerts():
    (group,) = yaml.safe_load((CHART / "files/alerts.yaml").read_text())["groups"]
    assert lacking(RELEASED["alerts"], [rule["alert"] for rule in group["rules"]]) == []
