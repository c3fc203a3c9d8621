import json
import textwrap

import pytest
import yaml

from extender.plugin_config import STRATEGIES, MetricProvider, PluginConfigError, load
from extender.strategies.file import MAX_BYTES
from extender.strategies.least_loaded import LeastLoaded
from extender.strategies.load_variation import LoadVariationRiskBalancing
from extender.strategies.low_risk import LowRiskOverCommitment
from extender.strategies.peaks import PowerModel
from extender.strategies.target_load_packing import TargetLoadPacking
from kube.document.values import MAX_WARNINGS

PACKING, VARIATION, LOW_RISK, PEAKS = STRATEGIES[1:]
ARGS = {
    "targetUtilization": 70,
    "defaultRequests": {"cpu": "2000m"},
    "defaultRequestsMultiplier": "2",
    "watcherAddress": "http://watcher:2020",
    "metricProvider": {"type": "Prometheus", "address": "https://p:9090", "token": "0123"},
}
PLUGIN = {"name": PACKING, "args": ARGS}
OTHER = {"name": "NodeResourcesFit", "args": {"scoringStrategy": {"type": "MostAllocated"}}}
PROFILE = {
    "schedulerName": "trimaran",
    "plugins": {
        "score": {"enabled": [{"name": PACKING, "weight": 2}], "disabled": [{"name": PEAKS}]}
    },
    "pluginConfig": [OTHER, PLUGIN],
}
WHOLE = {"kind": "KubeSchedulerConfiguration", "leaderElection": {}, "profiles": [PROFILE]}
SHAPES = {
    "typed args": {"kind": f"{PACKING}Args", **ARGS},
    "plugin": PLUGIN,
    "list": [OTHER, PLUGIN],
    "pluginConfig": {"pluginConfig": [PLUGIN]},
    "profile": [PROFILE],
    "whole": WHOLE,
    "equal profiles": {"profiles": [PROFILE, PROFILE]},
}
SAVINGS = {
    "yaml": lambda shape: yaml.dump(shape).encode(),
    "json with tabs": lambda shape: json.dumps(shape, indent="\t").encode(),
    "windows": lambda shape: yaml.dump(shape).replace("\n", "\r\n").encode("utf-8-sig"),
    "json with comments": lambda shape: f"// ours\n{json.dumps(shape)}\n  // end".encode(),
    "yaml in brackets": lambda shape: yaml.dump(shape, default_flow_style=True).encode(),
    "indented": lambda shape: textwrap.indent(yaml.dump(shape), "    ").encode(),
}


@pytest.fixture
def loaded(tmp_path, monkeypatch):
    monkeypatch.delenv("NODE_POWER_MODEL", raising=False)

    def run(content, strategy=None):
        path = tmp_path / "args.yaml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load(path, strategy)

    return run


@pytest.mark.parametrize("saving", SAVINGS)
@pytest.mark.parametrize("shape", SHAPES)
def test_every_way_to_paste_it_reads_the_same(loaded, shape, saving):
    config = loaded(SAVINGS[saving](SHAPES[shape]))
    assert (config.name, config.warnings) == (PACKING, ())
    assert config.strategy == TargetLoadPacking(70, 2000, 2)
    assert config.watcher_address == "http://watcher:2020"
    assert config.metric_provider == MetricProvider("Prometheus", "https://p:9090", "0123", False)
    assert "0123" not in repr(config.metric_provider)


def test_without_a_word_the_default_applies(loaded):
    for config in load(None, None), loaded(""), loaded("# later\n"), loaded("{}"):
        assert isinstance(config.strategy, LeastLoaded)
        assert config.name == STRATEGIES[0]
        assert (config.watcher_address, config.metric_provider) == ("", MetricProvider())
        assert config.warnings == ()


@pytest.mark.parametrize(
    ("name", "text", "expected", "warnings"),
    [
        (PACKING, "", TargetLoadPacking(40, 1000, 1.5), 0),
        (PACKING, "targetUtilization: 0", TargetLoadPacking(40), 1),
        (PACKING, "TargetUtilization: '55'\ndefaultRequests:", TargetLoadPacking(55), 0),
        (PACKING, "args: {defaultRequests: {cpu: 0.5}}", TargetLoadPacking(40, 500), 0),
        (PACKING, "<<: {targetUtilization: 9}\ntargetUtilization: 8", TargetLoadPacking(8), 0),
        (PACKING, "targetUtilization: 9\ntargetUtilization: 8", TargetLoadPacking(8), 1),
        (VARIATION, "", LoadVariationRiskBalancing(1, 1), 0),
        (VARIATION, "safeVarianceMargin: 2.5", LoadVariationRiskBalancing(2.5, 1), 0),
        (VARIATION, "safeVarianceMargin: -2", LoadVariationRiskBalancing(1, 1), 1),
        (VARIATION, "safeVarianceSensitivity: 0", LoadVariationRiskBalancing(1, 0), 0),
        (LOW_RISK, "smoothingWindowSize: -1", LowRiskOverCommitment(5, 0.5, 0.5), 1),
        (LOW_RISK, "smoothingWindowSize: 3", LowRiskOverCommitment(3), 0),
        (LOW_RISK, "riskLimitWeights: {cpu: 0, memory: 2}", LowRiskOverCommitment(5, 0, 0.5), 1),
    ],
)
def test_defaults_and_fallbacks(loaded, name, text, expected, warnings):
    config = loaded(text, name)
    assert (config.strategy, len(config.warnings)) == (expected, warnings)


def test_the_flag_chooses_among_several(loaded):
    text = yaml.dump([PLUGIN, {"name": VARIATION, "args": {"safeVarianceMargin": 3}}])
    with pytest.raises(PluginConfigError, match=r"one strategy runs at a time.*cancel.*--strategy"):
        loaded(text)
    config = loaded(text, VARIATION)
    assert (config.strategy, config.watcher_address) == (LoadVariationRiskBalancing(3), "")
    assert "TargetLoadPacking's args are ignored" in config.warnings[0]


def test_a_plugin_that_is_only_enabled_counts(loaded):
    text = f"profiles: [{{plugins: {{multiPoint: {{enabled: [{{name: {LOW_RISK}}}]}}}}}}]"
    assert loaded(text).strategy == LowRiskOverCommitment()


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        (
            "watcherAdress: x",
            'unknown key "watcherAdress" is ignored',
        ),
        ("targetUtilization: 50", "it is for --strategy TargetLoadPacking"),
        ("name: TargetLoadPaking", "so nothing is used"),
        (yaml.dump([OTHER]), "so nothing is used"),
        ('"a\\e[2J\\nb": 1', 'unknown key "a\\u001b[2J\\nb"'),
    ],
)
def test_what_is_ignored_warns(loaded, text, warning):
    assert warning in loaded(text).warnings[0]


def test_warnings_are_bounded(loaded):
    assert len(loaded("".join(f"k{i}: 1\n" for i in range(500))).warnings) == MAX_WARNINGS + 1


def test_power_models_come_from_the_arguments_and_else_the_variable(loaded, tmp_path, monkeypatch):
    with pytest.raises(PluginConfigError, match=r"nodePowerModel.*NODE_POWER_MODEL"):
        load(None, PEAKS)
    file = tmp_path / "power.json"
    monkeypatch.setenv("NODE_POWER_MODEL", str(file))
    with pytest.raises(PluginConfigError, match=r"NODE_POWER_MODEL: .*power.json: No such file"):
        load(None, PEAKS)
    file.write_text('{"a": {"K0": 1, "K1": -2, "K2": -3e-2}}')
    assert loaded("nodePowerModel: {}", PEAKS).strategy.models == {"a": PowerModel(1, -2, -0.03)}
    config = loaded("nodePowerModel: {010: &m {k1: 2, k2: 1}, no: *m}", PEAKS)
    assert config.strategy.models == dict.fromkeys(["010", "no"], PowerModel(0, 2, 1))


BOMB = "a0: &a0 {k: v}\n" + "".join(
    f"a{i + 1}: &a{i + 1} {{<<: [*a{i}, *a{i}]}}\n" for i in range(60)
)
REFUSED = [
    ("- name: TargetLoadPacking\n  args:\n    targetUtilization: 40%", "line 3: [0].args.targetU"),
    ("targetUtilization: 0.4", 'expected a whole number, found "0.4"'),
    ("targetUtilization: 101", "at most 100"),
    ("defaultRequestsMultiplier: 1,5", 'expected a number, found "1,5"'),
    ("defaultRequestsMultiplier: 1e999", "expected a number"),
    ("defaultRequests: {cpu: lots}", "defaultRequests.cpu: expected a quantity"),
    ("defaultRequests: {cpu: NaN}", "expected a quantity"),
    ("defaultRequests: {cpu: -1}", "not negative"),
    ("defaultRequests: 1", "expected an object"),
    ("metricProvider: {type: Datadog}", "metricProvider.type: expected one of"),
    ("metricProvider: {insecureSkipVerify: maybe}", "true or false"),
    ("watcherAddress: [a]", "expected text, found a list"),
    ("targetUtilization: 1\n---\ntargetUtilization: 2", "other arguments at line 1"),
    ("kind: ConfigMap\ndata: {}", "this is a ConfigMap"),
    ("a: 1\n# für".encode("latin-1"), "line 2: not valid UTF-8"),
    ("```yaml\na: 1\n```", "line 1: invalid JSON or YAML"),
    ("just words", "expected an object"),
    ("args:\n\ta: 1", "line 2: invalid JSON or YAML"),
    ('{"a": ', "line 1: invalid JSON or YAML"),
    ("a: \0", "line 1: control characters"),
    ("&a [*a]", "no anchor"),
    ("[" * 33 + "]" * 33, "deeper than the limit"),
    ("[" * 100_000, "limit of 32"),
    (BOMB, "limit of 100,000 values"),
    ("#" * (MAX_BYTES + 1), "limit of 2 MiB"),
]


@pytest.mark.parametrize(("text", "cause"), REFUSED, ids=[cause for _, cause in REFUSED])
def test_bad_input_is_refused_with_file_and_cause(loaded, text, cause):
    with pytest.raises(PluginConfigError) as refusal:
        loaded(text, PACKING)
    assert "args.yaml: " in str(refusal.value)
    assert cause in str(refusal.value)


@pytest.mark.parametrize(
    ("model", "cause"), [("k1: 1", "k2 is missing"), ("k1: 1, k2: 9", "most 5")]
)
def test_a_power_model_that_would_mislead_is_refused(loaded, model, cause):
    with pytest.raises(PluginConfigError, match=cause):
        loaded(f"nodePowerModel: {{a: {{{model}}}}}", PEAKS)


def test_an_unknown_strategy_lists_the_known():
    with pytest.raises(PluginConfigError, match="LeastLoaded, TargetLoadPacking"):
        load(None, "Fastest")


def test_json_escapes_are_read_as_json_does(loaded):
    address = "\U0001f600 \\ud83d\\ude00"
    assert loaded(json.dumps({"watcherAddress": address})).watcher_address == address


@pytest.mark.parametrize("dump", [json.dumps, yaml.dump])
def test_the_limit_on_values_counts_keys_too(loaded, dump):
    assert len(loaded(dump({"k": [0] * 99_997})).warnings) == 1
    with pytest.raises(PluginConfigError, match="limit of 100,000 values"):
        loaded(dump({"k": [0] * 99_998}))
