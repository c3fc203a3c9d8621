import json
import subprocess
import sys
import textwrap
from pathlib import Path

import msgspec
import pytest
import yaml
from click.testing import CliRunner

from agent.config.sections import Config
from ctl.commands.config import config

ROOT = Path(__file__).parents[2]

GOOD = """{
  "globalConfig": {"evictingConfig": {"evictingCPUHighWatermark": 70}},
  "nodesConfig": [{
    "selector": {"matchLabels": {"pool": "a"}},
    "evictingConfig": {"evictingCPUHighWatermark": 50}
  }]
}
"""
BAD_POOL = GOOD.replace("50", "20")
HEAD = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: volcano-agent-configuration\n"


def manifest(document):
    return f"{HEAD}data:\n  colocation-config: |\n{textwrap.indent(document, '    ')}"


def as_json(text):
    return json.dumps(yaml.safe_load(text), indent=1)


def check(content, *labels):
    options = [f"--node-label={label}" for label in labels]
    return CliRunner().invoke(config, ["check", "-", *options], input=content)


def cpu_high(result):
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)["evictingConfig"]["evictingCPUHighWatermark"]


FORMS = {
    "bare": GOOD,
    "UTF-8 with BOM": GOOD.encode("utf-8-sig"),
    "manifest": manifest(GOOD),
    "JSON manifest": as_json(manifest(GOOD)),
    "several documents": f"kind: Namespace\n---\n{manifest(GOOD)}---\nkind: ConfigMap\n",
    "JSON then YAML": f"{as_json(manifest(GOOD))}\n---\nkind: Namespace\n",
    "List": f'{{"kind": "List", "items": [{as_json(manifest(GOOD))}]}}',
}


@pytest.mark.parametrize("name", FORMS)
def test_every_form_of_file_gives_the_same_settings(name):
    result = check(FORMS[name], "pool=a")
    assert (cpu_high(result), result.stderr) == (50, "")


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ([], [False, False]),
        (["volcano.sh/colocation=true"], [True, False]),
        (["volcano.sh/oversubscription=true"], [True, True]),
    ],
)
def test_node_label_config_reflects_the_labels(labels, expected):
    printed = json.loads(check(GOOD, *labels).stdout)
    assert list(printed["nodeLabelConfig"].values()) == expected


def test_without_labels_any_refused_entry_fails_with_the_files_line(tmp_path):
    path = tmp_path / "agent.yaml"
    path.write_text("kind: Namespace\n---\n" + manifest(BAD_POOL))
    result = CliRunner().invoke(config, ["check", str(path)])
    assert (result.exit_code, result.stdout) == (1, "")
    assert f"{path}: line 13: nodesConfig[0].evictingConfig" in result.stderr


def test_with_labels_only_that_node_is_judged():
    other = check(BAD_POOL, "pool=b")
    assert cpu_high(other) == 70
    assert "other nodes would refuse this" in other.stderr
    assert check(BAD_POOL, "pool=a").exit_code == 1


@pytest.mark.parametrize(
    ("content", "warning"),
    [
        (manifest(GOOD.replace("nodesConfig", "nodeConfig")), 'line 9: unknown key "nodeConfig"'),
        (manifest(GOOD).replace("volcano-agent", "other"), "reads only the ConfigMap named"),
    ],
    ids=["unknown key", "other name"],
)
def test_warnings_go_to_stderr(content, warning):
    result = check(content)
    assert cpu_high(result) == 70
    assert warning in result.stderr


REFUSED = {
    "line 8: within colocation-config, line 5: nodesConfig[0]": as_json(manifest(BAD_POOL)),
    "line 1: the ConfigMap has no data.colocation-config": HEAD,
    'the kinds here are "configmap"': manifest(GOOD).replace("ConfigMap", "configmap"),
    "line 7: data.colocation-config: expected text": manifest(GOOD).replace(" |", ""),
    "line 15: a second agent ConfigMap": f"{manifest(GOOD)}---\n{manifest(GOOD)}",
    "line 2: not valid UTF-8": b"{\n\xff}",
    "line 1: control characters": GOOD.encode("utf-16-le"),
    "line 1: not valid UTF-8; save the file as UTF-8": GOOD.encode("utf-16"),
    "line 1: larger than the limit of 4 MiB": " " * (4 * 2**20 + 1),
}


@pytest.mark.parametrize("message", REFUSED)
def test_an_unusable_file_exits_1_with_the_cause(message):
    result = check(REFUSED[message])
    assert (result.exit_code, result.stdout) == (1, "")
    assert message in result.stderr


@pytest.mark.parametrize("label", ["pool", "=a", "pool=a,zone=b"])
def test_a_malformed_label_is_a_usage_error(label):
    result = check(GOOD, label)
    assert result.exit_code == 2
    assert "KEY=VALUE" in result.stderr


def test_the_command_does_not_load_the_kubernetes_client():
    code = "import sys, ctl.commands.config; print('kubernetes' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True) == "False\n"


def test_the_command_starts_without_the_api_client():
    code = "import sys, ctl.cli; print('kubernetes' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True) == "False\n"


def test_the_manual_has_a_row_with_the_default_for_every_key():
    manual = (ROOT / "docs/reference/configuration.md").read_text()
    for section, fields in msgspec.to_builtins(Config()).items():
        for key, default in fields.items():
            assert f"`{section}`" in manual
            assert f"`{key}` | `{json.dumps(default)}` |" in manual


def test_the_manuals_example_passes_without_warnings():
    example = (
        (ROOT / "docs/reference/configuration.md").read_text().split("```yaml\n")[1].split("```")[0]
    )
    result = check(example, "pool=web")
    assert (cpu_high(result), result.stderr) == (60, "")
