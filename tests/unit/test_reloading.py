import json

import pytest

from agent.config.sections import Config
from agent.observe.configuration import Configuration
from agent.store.last_config import LastConfig
from kube.objects import ConfigMap, Reference

BOMB = "a{0}: &a{0} [*a{1}, *a{1}]\n"
MERGES = "a{0}: &a{0} {{<<: [*a{1}, *a{1}]}}\n"


def configmap(document):
    text = document if isinstance(document, str) else json.dumps(document)
    return ConfigMap(data={"colocation-config": text})


def high(value):
    return {"evictingConfig": {"evictingCPUHighWatermark": value}}


def pool(name, sections):
    return {"selector": {"matchLabels": {"pool": name}}, **sections}


GOOD = configmap(
    {"globalConfig": high(70), "nodesConfig": [pool("a", high(90)), pool("bad", high(5))]}
)


@pytest.fixture
def source():
    return Configuration(LastConfig(None))


def events(source):
    return [each.event for each in source.news(Reference("Pod", "agent")) if each.event]


def test_no_configmap_means_the_defaults(source):
    assert source.current(None, {}) == source.current(None, {}) == Config()
    assert events(source) == ["ConfigApplySuccess"]


@pytest.mark.parametrize("bad", [configmap("{"), configmap("{}"), ConfigMap(), None])
def test_the_last_good_document_stays_and_still_follows_the_labels(source, bad):
    source.current(GOOD, {})
    assert source.current(bad, {}).evicting.cpu_high == 70
    assert source.current(bad, {"pool": "a"}).evicting.cpu_high == 90
    assert events(source) == ["ConfigApplySuccess", "ConfigApplyFailed"]


def test_a_label_that_selects_an_invalid_entry_changes_nothing(source):
    source.current(GOOD, {"pool": "a"})
    assert source.current(GOOD, {"pool": "bad"}).evicting.cpu_high == 90
    assert events(source)[-1] == "ConfigApplyFailed"


def test_with_none_valid_yet_there_is_no_configuration(source):
    assert source.current(configmap({"globalConfig": high(5)}), {}) is None
    assert source.current(GOOD, {}).evicting.cpu_high == 70


def test_the_last_good_document_outlives_a_restart(tmp_path):
    kept = LastConfig(tmp_path)
    Configuration(kept).current(GOOD, {})
    kept.flush()
    stored = json.loads((tmp_path / "configuration.json").read_text())
    assert stored == {"version": 1, "text": GOOD.data["colocation-config"], "labels": {}}
    restarted = Configuration(LastConfig(tmp_path))
    assert restarted.current(configmap("{"), {"pool": "a"}).evicting.cpu_high == 90


def restart(state_dir, *seen):
    """Runs an agent's configuration through (ConfigMap, labels) pairs, and gives the last one."""
    kept = LastConfig(state_dir)
    source = Configuration(kept)
    configs = [source.current(*each) for each in seen]
    kept.flush()
    return configs[-1], source.error


@pytest.mark.parametrize(
    ("lost", "labels"),
    [
        (None, {"pool": "a"}),
        (ConfigMap(), {"pool": "a"}),
        (ConfigMap(data={"other": "{}"}), {"pool": "a"}),
        (configmap(""), {"pool": "a"}),
        (configmap("{"), {"pool": "a"}),
        (GOOD, {"pool": "bad"}),
        (None, {"pool": "bad"}),
    ],
    ids=["deleted", "emptied", "no key", "no text", "invalid", "invalid entry", "both"],
)
def test_no_restart_changes_what_a_lost_configuration_left_in_force(tmp_path, lost, labels):
    before = restart(tmp_path, (GOOD, {"pool": "a"}), (lost, labels))
    assert before[0].evicting.cpu_high == 90 and before[1]
    assert [restart(tmp_path, (lost, labels)) for _ in range(2)] == [before, before]


def test_a_file_without_labels_opens_and_an_empty_document_brings_the_defaults_back(tmp_path):
    stored = {"version": 1, "text": GOOD.data["colocation-config"]}
    (tmp_path / "configuration.json").write_text(json.dumps(stored))
    assert restart(tmp_path, (None, {}))[0].evicting.cpu_high == 70
    assert restart(tmp_path, (configmap({"globalConfig": {}}), {})) == (Config(), None)
    assert restart(tmp_path, (None, {})) == (Config(), None)


def test_a_later_installation_inherits_nothing(tmp_path):
    kept = LastConfig(tmp_path)
    source = Configuration(kept)
    source.current(GOOD, {})
    kept.discard()
    assert source.current(None, {"pool": "a"}).evicting.cpu_high == 90
    kept.flush()
    assert restart(tmp_path, (None, {})) == (Config(), None)


@pytest.mark.parametrize(
    ("text", "limit"),
    [
        ('{"globalConfig": {}}'.ljust(2**20), "256 KiB"),
        ('{"globalConfig":' * 10_000, "100 levels"),
        ("globalConfig: " + "[" * 200_000, "100 levels"),
        ("- " * 100_000, "100 levels"),
        ("a0: &a0 [x]\n" + "".join(BOMB.format(n + 1, n) for n in range(50)), "1,000,000"),
        ("a0: &a0 {x: y}\n" + "".join(MERGES.format(n + 1, n) for n in range(50)), "1,000,000"),
        (f"a: &a {'x' * 100_000}\nb: [{'*a, ' * 10_000}]", "1,000,000"),
    ],
    ids=["1 MiB", "JSON", "brackets", "dashes", "aliases", "merge keys", "one long alias"],
)
def test_a_configmap_past_a_limit_is_refused_by_naming_it(source, text, limit):
    source.current(GOOD, {})
    assert source.current(configmap(text), {}).evicting.cpu_high == 70
    assert f"the limit of {limit}" in source.error


def test_a_low_watermark_above_the_default_high_one_is_no_configuration(source):
    document = {"globalConfig": {"evictingConfig": {"evictingCPULowWatermark": 90}}}
    assert source.current(configmap(document), {}) is None
    assert "90 is above evictingCPUHighWatermark" in source.error
