"""Time windows in nodesConfig."""

import json
from datetime import datetime

import pytest
from click.testing import CliRunner

from agent.config.document import ConfigError, parse
from agent.observe.configuration import Configuration
from agent.store.last_config import LastConfig
from ctl.cli import main
from kube.objects import ConfigMap

NIGHTS = 'days: Mon-Fri, start: 22:00, end: "6:00", timeZone: Europe/Berlin'


def document(schedule=NIGHTS, high=90):
    return f"""
globalConfig: {{}}
nodesConfig:
  - selector: {{}}
    schedule: {{{schedule}}}
    evictingConfig: {{evictingCPUHighWatermark: {high}}}
  - selector: {{matchLabels: {{pool: web}}}}
    evictingConfig: {{evictingCPUHighWatermark: 60, evictingCPULowWatermark: 50}}
    modeConfig: {{dryRun: true}}
"""


def at(text):
    return datetime.fromisoformat(text).timestamp()


def is_open(schedule, moment):
    return parse(document(schedule)).for_node({}, at(moment)).evicting.cpu_high == 90


@pytest.mark.parametrize(
    ("moment", "expected"),
    [
        ("2030-01-07T21:59+01:00", False),  # a Monday
        ("2030-01-07T22:00+01:00", True),
        ("2030-01-08T05:59+01:00", True),
        ("2030-01-08T06:00+01:00", False),
        ("2030-01-07T03:00+01:00", False),  # Sunday's night
        ("2030-01-12T03:00+01:00", True),  # Friday's night
        ("2030-01-12T23:00+01:00", False),
        ("2030-07-01T20:30Z", True),  # summer time
        ("2030-01-07T20:30Z", False),
    ],
)
def test_a_night_belongs_to_the_day_on_which_it_begins(moment, expected):
    assert is_open(NIGHTS, moment) == expected


@pytest.mark.parametrize("days", ['"Sat,Sun"', "[saturday, SUN]", "Sat-Sun", '"Sat - Mon"'])
def test_days_without_hours_are_whole_days(days):
    moments = ("2030-01-11T23:59Z", "2030-01-12T00:00Z", "2030-01-13T23:59Z", "2030-01-15T00:00Z")
    opened = [is_open(f"days: {days}, timeZone: UTC", moment) for moment in moments]
    assert opened == [False, True, True, False]


@pytest.mark.parametrize("end", ["00:00", "24:00"])
def test_midnight_ends_the_day(end):
    schedule = f"start: 20:00, end: {end}, timeZone: UTC"
    assert is_open(schedule, "2030-01-07T23:59Z")
    assert not is_open(schedule, "2030-01-08T00:00Z")


def test_a_window_lies_on_top_of_the_pools_entry_and_takes_nothing_else_away():
    parsed = parse(document())
    night = parsed.for_node({"pool": "web"}, at("2030-01-07T23:00+01:00"))
    assert (night.evicting.cpu_high, night.evicting.cpu_low, night.mode.dry_run) == (90, 50, True)
    assert parsed.warnings == ()


def test_what_would_be_invalid_at_night_is_refused_by_day():
    parsed = parse(document(high=40))
    assert parsed.for_node({}, at("2030-01-07T23:00+01:00")).evicting.cpu_high == 40
    with pytest.raises(ConfigError, match=r"line 6: .* 40 is below"):
        parsed.for_node({"pool": "web"}, at("2030-01-07T12:00+01:00"))
    assert [error.line for error in parsed.refusals()] == [6]


@pytest.mark.parametrize(
    ("schedule", "cause"),
    [
        ("start: 22:00", "timeZone is missing"),
        ("timeZone: Berlin", "no time zone"),
        ("timeZone: ../../etc/passwd", "no time zone"),
        ("timeZone: Europe", "no time zone"),
        (f"timeZone: {'a' * 5000}", "no time zone"),
        ("timeZone: UTC, start: 25:00", "expected a time"),
        ("timeZone: UTC, start: 10pm", "expected a time"),
        ("timeZone: UTC, start: 08:00, end: 8:00", "the same"),
        ("timeZone: UTC, days: weekend", "expected days"),
        ("timeZone: UTC, days: []", "lists no day"),
        ("timeZone: UTC, from: 22:00", "may hold only"),
    ],
)
def test_a_bad_schedule_is_refused_with_its_line(schedule, cause):
    with pytest.raises(ConfigError, match=f"line 5: nodesConfig.0..schedule.*{cause}"):
        parse(document(schedule))


def test_too_many_schedules_are_refused():
    entries = [{"selector": {}, "schedule": {"timeZone": "UTC"}}] * 51
    with pytest.raises(ConfigError, match="limit of 50 schedules"):
        parse(json.dumps({"globalConfig": {}, "nodesConfig": entries}))


def test_the_agent_follows_the_clock_and_announces_only_changes():
    configuration = Configuration(LastConfig(None))
    configmap = ConfigMap(data={"colocation-config": document()})
    moments = ("07T21:58:00", "07T21:59:59", "07T22:00:00", "08T02:00:00", "08T06:00:00")
    highs = [
        configuration.current(configmap, {}, at(f"2030-01-{moment}+01:00")).evicting.cpu_high
        for moment in moments
    ]
    events = [each for each in configuration.news(None) if each.event]
    assert (highs, len(events)) == ([80, 80, 90, 90, 80], 3)


def test_config_check_shows_any_hour():
    def high(moment):
        result = CliRunner().invoke(main, ["config", "check", "-", "--at", moment], document())
        return json.loads(result.stdout)["evictingConfig"]["evictingCPUHighWatermark"]

    assert (high("2030-01-07T23:00+01:00"), high("2030-01-07T12:00Z")) == (90, 80)
