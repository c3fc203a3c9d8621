import json

import msgspec
import pytest

from agent.config.document import ConfigError, parse
from agent.config.sections import Config, CpuThrottling, Evicting


def document(base, *entries):
    return parse(json.dumps({"globalConfig": base, "nodesConfig": entries}, indent=1))


def evicting(**keys):
    return {"evictingConfig": keys}


def pool(name, sections):
    return {"selector": {"matchLabels": {"pool": name}}, **sections}


BURST_OFF = {"cpuBurstConfig": {"enable": False}}


def test_an_empty_global_config_gives_the_defaults():
    assert document({}).for_node({}) == Config()


def test_the_defaults_written_out_read_back_without_warnings():
    parsed = document(msgspec.to_builtins(Config()))
    assert (parsed.for_node({}), parsed.warnings) == (Config(), ())


@pytest.mark.parametrize("text", ["", "{}", "null", "# no", "globalConfig:", '{"nodesConfig": []}'])
def test_a_document_without_global_config_is_invalid(text):
    with pytest.raises(ConfigError, match=r"^line 1: .*globalConfig"):
        parse(text)


def test_a_misspelt_global_config_is_named():
    with pytest.raises(ConfigError, match=r'globalConfig is missing.*; found "globalConfg"'):
        parse('{"globalConfg": {}}')


def test_only_the_last_matching_entry_is_merged_field_by_field():
    parsed = document(
        evicting(evictingCPUHighWatermark=70, evictingMemoryHighWatermark=90),
        {"selector": {}, **evicting(evictingCPULowWatermark=5)},
        pool("a", evicting(evictingCPUHighWatermark=50)),
    )
    assert parsed.for_node({"pool": "a"}).evicting == Evicting(cpu_high=50, memory_high=90)
    assert parsed.for_node({}).evicting == Evicting(cpu_high=70, memory_high=90, cpu_low=5)


def test_an_explicit_false_holds_under_an_entry_that_leaves_it_null():
    parsed = document(BURST_OFF, pool("a", {"cpuBurstConfig": {"enable": None}}))
    assert not parsed.for_node({"pool": "a"}).cpu_burst.enable


def test_throttling_fields_have_independent_defaults():
    config = document({"cpuThrottlingConfig": {"cpuRecoverLimitPercent": 50}}).for_node({})
    assert config.cpu_throttling == CpuThrottling(recover_limit_percent=50)


@pytest.mark.parametrize(
    ("section", "key", "value", "cause"),
    [
        ("evictingConfig", "evictingCPUHighWatermark", 0, "must be at least 1, found 0"),
        ("evictingConfig", "evictingCPULowWatermark", 90, "90 is above evictingCPUHighWatermark"),
        ("evictingConfig", "evictingMemoryHighWatermark", 29, "29 is below evictingMemoryLow"),
        ("evictingConfig", "monitorInterval", 3601, "must be from 1 to 3600"),
        ("evictingConfig", "taintHoldSeconds", -1, "must be from 0 to 86400"),
        ("networkQosConfig", "offlineLowBandwidthPercent", 41, "41 is above offlineHigh"),
        ("networkQosConfig", "onlineBandwidthWatermarkPercent", 1001, "must be from 1 to 1000"),
        ("overSubscriptionConfig", "overSubscriptionTypes", "cpu,gpu", 'may list .* found "gpu"'),
    ],
)
def test_a_value_out_of_range_is_refused_with_line_and_path(section, key, value, cause):
    parsed = document({section: {key: value}})
    with pytest.raises(ConfigError, match=f"^line 4: globalConfig.{section}.{key}: {cause}"):
        parsed.for_node({})


def test_watermarks_may_be_equal_and_above_100():
    base = evicting(evictingCPUHighWatermark=150, evictingCPULowWatermark=150)
    assert document(base).for_node({}).evicting == Evicting(cpu_high=150, cpu_low=150)


def test_one_pools_bad_range_does_not_block_other_nodes():
    parsed = document(
        evicting(evictingCPULowWatermark=50), pool("a", evicting(evictingCPUHighWatermark=40))
    )
    assert parsed.for_node({"pool": "b"}).evicting.cpu_low == 50
    with pytest.raises(ConfigError, match=r"nodesConfig\[0\].*40 is below .* 50 \(line 4\)") as bad:
        parsed.for_node({"pool": "a"})
    assert list(map(str, parsed.refusals())) == [str(bad.value)]


def test_a_global_value_that_every_node_overrides_is_refused_by_none():
    base, mend = evicting(evictingCPULowWatermark=90), evicting(evictingCPUHighWatermark=95)
    assert document(base, {"selector": {}, **mend}).refusals() == []
    assert len(document(base, pool("a", mend)).refusals()) == 1


@pytest.mark.parametrize(
    "entry",
    [
        pool("a", evicting(monitorInterval="10s")),
        pool("a", evicting(monitorInterval=1.5)),
        pool("a", evicting(monitorInterval=True)),
        pool("a", evicting(evictingCPUHighWatermark=2**63)),
        pool("a", {"networkQosConfig": {"qosCheckInterval": "10.000"}}),
        pool("a", {"cpuBurstConfig": False}),
        pool("a", {"cpuBurstConfig": {"enable": 1}}),
        pool("a", {"overSubscriptionConfig": {"overSubscriptionTypes": ["cpu"]}}),
        pool("a", {"overSubscriptionConfig": {"overSubscriptionTypes": False}}),
        pool(["a"], {}),
        {"selector": "pool=a"},
        evicting(monitorInterval=[]),
    ],
)
def test_a_type_error_in_any_entry_invalidates_the_document(entry):
    with pytest.raises(ConfigError, match=r"nodesConfig\[0\]\S+: expected .*, found"):
        document({}, entry)


@pytest.mark.parametrize(
    "selector",
    [None, {"pool": "a"}, {"matchExpressions": [{"key": "pool", "operator": "NotIn"}]}],
)
def test_a_missing_or_invalid_selector_matches_nothing_and_warns(selector):
    parsed = document({}, {"selector": selector, **BURST_OFF})
    assert parsed.for_node({"pool": "a"}) == Config()
    assert any("matches no node" in warning for warning in parsed.warnings)


@pytest.mark.parametrize("later", [{"selector": {}}, pool("a", {})])
def test_an_entry_that_a_later_one_hides_warns(later):
    parsed = document({}, pool("a", evicting(monitorInterval=0)), later)
    assert parsed.refusals() == []
    assert "nodesConfig[0]: never applies: nodesConfig[1]" in parsed.warnings[0]


def test_keys_match_in_any_case_but_labels_do_not():
    entry = {"SELECTOR": {"matchlabels": {"Pool": "a"}}, "cpuburstconfig": {"Enable": False}}
    parsed = document({}, entry)
    assert not parsed.for_node({"Pool": "a"}).cpu_burst.enable
    assert parsed.for_node({"pool": "a"}).cpu_burst.enable


def test_unknown_keys_warn_with_line_and_advice():
    parsed = parse(
        '{"globalConfig": {\n"cpuBurstConfig": {"enabled": false}},\n"evictingConfig": {}}'
    )
    assert parsed.for_node({}) == Config()
    assert parsed.warnings == (
        'line 2: globalConfig.cpuBurstConfig: unknown key "enabled" is ignored',
        'line 3: unknown key "evictingConfig" is ignored;'
        " it belongs in globalConfig or a nodesConfig entry",
    )


def test_the_last_duplicate_key_wins_and_warns():
    parsed = parse('{"globalConfig": {"cpuBurstConfig": {"enable": true,\n"ENABLE": false}}}')
    assert not parsed.for_node({}).cpu_burst.enable
    assert parsed.warnings[0].startswith("line 2: globalConfig.cpuBurstConfig: duplicate key")


def test_node_label_config_warns_that_it_has_no_effect():
    parsed = document({"nodeLabelConfig": {"nodeOverSubscriptionEnable": True}})
    assert parsed.for_node({}) == Config()
    assert "nodeOverSubscriptionEnable: has no effect" in parsed.warnings[0]


def test_warnings_are_bounded():
    warnings = document({f"key{number}": 1 for number in range(500)}).warnings
    assert (len(warnings), warnings[-1]) == (21, "and 480 more warnings")


@pytest.mark.parametrize(
    ("types", "resources"), [(" cpu , Memory,", {"cpu", "memory"}), ("cpu", {"cpu"}), ("", set())]
)
def test_oversubscription_types_allow_spaces(types, resources):
    config = document({"overSubscriptionConfig": {"overSubscriptionTypes": types}}).for_node({})
    assert config.oversubscription.resources == resources
