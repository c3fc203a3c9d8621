import contextlib
import json
import re

import pytest
import yaml
from hypothesis import example, given, settings
from hypothesis import strategies as st

from agent.config.document import MAX_BYTES, ConfigError, parse
from agent.config.layers import SECTIONS
from agent.config.sections import Config, Evicting, OnByDefault

seeded = settings(derandomize=True, deadline=None, max_examples=300)

JSON = """{
  "globalConfig": {
    "cpuBurstConfig": {"enable": false},
    "evictingConfig": {
      "evictingCPUHighWatermark": 70,
      "monitorInterval": 5
    }
  },
  "nodesConfig": [
    {"selector": {"matchExpressions": [{"key": "pool", "operator": "In", "values": ["a", "b"]}]}},
    {"selector": {"matchLabels": {"pool": "c"}}}
  ]
}
"""
YAML = yaml.safe_dump(json.loads(JSON))
EXPECTED = Config(
    cpu_burst=OnByDefault(enable=False), evicting=Evicting(cpu_high=70, monitor_interval_s=5)
)

SPELLINGS = {
    "trailing commas": JSON.replace("5\n", "5,\n").replace('"b"]', '"b",]'),
    "tabs": JSON.replace("  ", "\t"),
    "no-break spaces": JSON.replace(" ", "\xa0"),
    "BOM and CRLF": "\ufeff" + JSON.replace("\n", "\r\n"),
    "comments": "/* a\n{ */ // b\n" + JSON.replace("70,", '70/* " */, // }').replace("5", "5 # c"),
    "separator": "---\n" + JSON.replace("70,", "70, // c"),
    "quoted scalars": JSON.replace("70", '"70"').replace("false", '"False"'),
    "whole floats": JSON.replace("70", "7e+01").replace("5", "5.0"),
    "escaped key": JSON.replace("cpuBurst", r"\u0063puBurst"),
    "YAML": YAML,
    "YAML from Windows": "\ufeff" + YAML.replace("\n", "\r\n"),
    "YAML with markers": f"# a\n---\n{YAML.replace('false', 'off')}---\n",
    "YAML in braces": JSON.replace('"', ""),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_lenient_spellings_mean_the_same(name):
    parsed = parse(SPELLINGS[name])
    assert (parsed.for_node({}), parsed.warnings) == (EXPECTED, ())


def test_yaml_merge_keys_yield_to_own_keys_then_to_earlier_sources():
    parsed = parse("""
globalConfig: {}
nodesConfig:
- selector: {matchLabels: {pool: a}}
  evictingConfig: &a {monitorInterval: 1, taintHoldSeconds: 1}
- selector: {matchLabels: {pool: b}}
  evictingConfig:
    monitorInterval: 2
    <<: [*a, {taintHoldSeconds: 3, highUsageCountLimit: 3}]
""")
    expected = Evicting(monitor_interval_s=2, taint_hold_s=1, high_usage_count_limit=3)
    assert (parsed.for_node({"pool": "b"}).evicting, parsed.warnings) == (expected, ())


@pytest.mark.parametrize("value", ["true", "1.10", "010", "no", ""])
def test_unquoted_label_values_keep_their_text(value):
    parsed = parse(f"""
globalConfig: {{}}
nodesConfig:
- cpuBurstConfig: {{enable: false}}
  selector:
    matchLabels:
      pool: {value}
""")
    assert not parsed.for_node({"pool": value}).cpu_burst.enable
    assert parsed.for_node({}).cpu_burst.enable


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (JSON.replace("70,", "70"), "line 6: invalid JSON or YAML: did not find expected ','"),
        (JSON.replace("70,", "70").replace("\n", "\r\n"), "line 6: invalid JSON"),
        (JSON.replace("70,", "70,,"), "line 5: invalid JSON"),
        (JSON.replace(": 70", " 70"), "line 5: invalid JSON"),
        (JSON.replace("70", ""), 'line 5: "evictingCPUHighWatermark" has no value'),
        (JSON.replace("70", "70%"), "line 5: .*expected a whole number"),
        (JSON.replace("70", r'"\q"'), "line 5: .*unknown escape"),
        (JSON.replace("70,", "70, /*"), "line 5: this comment never ends"),
        (JSON[:-2], "line 12: invalid JSON.* from line 1"),
        (JSON + "}", "line 14: invalid JSON"),
        ("globalConfig:\n  cpuBurstConfig: {enable:false}", 'line 2: "enable:false" has no value'),
        ("globalConfig:\n\tcpuBurstConfig: {}", "line 2: invalid JSON or YAML"),
        ("globalConfig:\n  a: {{ .Values.a }}", "line 2: .*render any template"),
        ("globalConfig:\n  [a]: 1", "line 2: a key must be text"),
        ("globalConfig: !include other", "line 1: the YAML tag"),
        ("globalConfig: &a\n  b: *a", 'line 2: no anchor "a"'),
        ("globalConfig:\n  <<: 1", "line 2: the merge key"),
        ("globalConfig: {}\n\x1b", "line 2: control characters"),
        ("globalConfig: {}\n---\nglobalConfig: {}", "line 3: a second YAML document"),
        ("[]", "line 1: expected an object, found a list"),
    ],
)
def test_a_mistake_is_an_error_with_its_line(text, message):
    with pytest.raises(ConfigError, match=f"^{message}"):
        parse(text)


def test_no_punctuation_can_be_dropped_from_json_unnoticed():
    for mark in re.finditer(r'[][{}:,"]', JSON):
        with contextlib.suppress(ConfigError):
            assert parse(JSON[: mark.start()] + JSON[mark.end() :]).warnings


def test_the_size_limit_counts_bytes():
    assert parse(JSON.ljust(MAX_BYTES)).for_node({}) == EXPECTED
    with pytest.raises(ConfigError, match="limit of 256 KiB"):
        parse(JSON + "//" + "é" * (MAX_BYTES // 2))


@pytest.mark.parametrize("start", ["", "a: "])
def test_deep_nesting_is_refused(start):
    with pytest.raises(ConfigError, match="limit of 100 levels"):
        parse(start + "[" * 500)


def test_runaway_aliases_are_refused():
    levels = [f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]" for n in range(60)]
    with pytest.raises(ConfigError, match="aliases expand past the limit"):
        parse("\n".join(["a0: &a0 []", *levels]))


def read_or_refuse_in_one_line(text):
    try:
        parsed = parse(text)
        messages = [*parsed.warnings, *map(str, parsed.refusals())]
    except ConfigError as error:
        messages = [str(error)]
        assert re.match(r"line [1-9][0-9]*: ", messages[0])
    assert all(message.isprintable() and len(message) < 1000 for message in messages)


fragments = st.sampled_from(
    [
        *"{}[]:,\"'\\#&*!|>?%-\n\t \0\x85\ud800",
        "/*",
        "<<: ",
        "&a ",
        "*a",
        "---\n",
        "\\ud800",
        "1e99",
    ]
)
keys = st.sampled_from(
    [*SECTIONS, *SECTIONS["evictingConfig"], "enable", "selector", "matchLabels", "values", "\n"]
)
trees = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner, max_size=3),
    max_leaves=8,
)


@seeded
@given(st.text() | st.lists(fragments).map("".join))
@example('a: "\\U99999999"')
@example("a: !%ff%fe b")
@example("a: !%ed%a0%80 b")
@example("globalConfig: {evictingConfig: {monitorInterval: " + "9" * 9000 + "}}")
def test_any_text_raises_only_config_error(text):
    read_or_refuse_in_one_line(text)


@seeded
@given(st.sampled_from([JSON, YAML]), st.integers(0, len(JSON)), st.integers(0, 5), fragments)
def test_any_edit_raises_only_config_error(text, position, removed, inserted):
    read_or_refuse_in_one_line(text[:position] + inserted + text[position + removed :])


@settings(seeded, max_examples=100)
@given(st.dictionaries(keys, trees), st.lists(trees, max_size=2))
def test_any_shape_raises_only_config_error(base, entries):
    for dump in (json.dumps, yaml.safe_dump):
        read_or_refuse_in_one_line(dump({"globalConfig": base, "nodesConfig": entries}))


@pytest.mark.parametrize("text", [JSON, YAML], ids=["JSON", "YAML"])
def test_no_break_spaces_read_as_spaces(text):
    parsed = parse(text.replace(" ", "\xa0"))
    assert (parsed.for_node({}), parsed.warnings) == (EXPECTED, ())
