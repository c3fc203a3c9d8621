import pytest

from agent.config.sections import Config, Evicting
from agent.policy.overrides import with_annotations

CPU_HIGH = "volcano.sh/evicting-cpu-high-watermark"
OLD_CPU_HIGH = "volcano.sh/oversubscription-evicting-cpu-high-watermark"
TYPES = "volcano.sh/oversubscription-types"


@pytest.mark.parametrize("key", [CPU_HIGH, OLD_CPU_HIGH])
def test_one_watermark_annotation_leaves_the_other_values(key):
    config, problems = with_annotations(Config(evicting=Evicting(memory_high=90)), {key: "85"})
    assert (config.evicting, problems) == (Evicting(cpu_high=85, memory_high=90), ())


@pytest.mark.parametrize(("value", "expected"), [("70", 70), ("typo", 90)])
def test_the_short_spelling_wins_if_it_is_valid(value, expected):
    config, _ = with_annotations(Config(), {OLD_CPU_HIGH: "90", CPU_HIGH: value})
    assert config.evicting.cpu_high == expected


@pytest.mark.parametrize("value", ["", "85%", "-1", "8.5", "²", "8\n5", "9" * 5000], ids=len)
def test_a_bad_watermark_is_ignored_and_reported(value):
    config, (problem,) = with_annotations(Config(), {CPU_HIGH: value})
    assert config == Config()
    assert CPU_HIGH in problem
    assert problem.isprintable()
    assert len(problem) < 200


def test_crossed_watermarks_are_ignored_for_that_resource_only():
    annotations = {CPU_HIGH: "30", "volcano.sh/evicting-memory-low-watermark": "0"}
    config, (problem,) = with_annotations(Config(), annotations)
    assert config.evicting == Evicting(memory_low=0)
    assert "high cpu watermark (30) would not be above the low one (30)" in problem


def test_equal_watermarks_from_the_config_map_are_no_problem():
    config = Config(evicting=Evicting(cpu_high=30))
    assert with_annotations(config, {}) == (config, ())


@pytest.mark.parametrize(("types", "resources"), [(" cpu ", {"cpu"}), ("", {"cpu", "memory"})])
def test_the_types_annotation_overrides_unless_empty(types, resources):
    config, problems = with_annotations(Config(), {TYPES: types})
    assert (config.oversubscription.resources, problems) == (resources, ())


@pytest.mark.parametrize("types", ["cpus", "cpu,memroy", ","])
def test_a_typo_in_the_types_keeps_the_offer(types):
    config, (problem,) = with_annotations(Config(), {TYPES: types})
    assert config == Config()
    assert f'"{types}"' in problem
