import io
import json
import socket
import subprocess
import sys

import msgspec
import pytest
from click.testing import CliRunner
from rich.console import Console

from agent.model.snapshot import Snapshot, Usage
from agent.model.statement import EventReason, Importance, Statement, warning
from agent.policy.options import Options
from agent.serve.metrics import Metrics
from agent.serve.routes import Routes
from agent.serve.status import report
from agent.serve.status.decisions import Decisions
from agent.serve.status.readings import Reading
from agent.store import address
from ctl.cli import main
from ctl.screen import Screen
from ctl.status import output
from kube.objects import Reference
from netqos.model import Status
from tests.unit.builders import GIB, FakeClockNode, batch_pod, config, node, pod


def report_of(fake, cpu=0, readings=None, notices=(), network=None):
    usage = Usage(fake.now, {"cpu": cpu, "memory": GIB})
    snapshot = Snapshot(fake.now, fake.view, tuple(fake.pods), usage)
    insight = fake.insight(snapshot, (*fake.plan.statements, *notices), network)
    made = report.build(insight, readings or {}, ())
    return msgspec.structs.replace(made, age_seconds=0.0)


def screen(made, most=output.PODS_SHOWN):
    console = Console(file=io.StringIO(), width=80, force_terminal=False)
    console.print(output.render(made, 80, most), crop=False)
    return console.file.getvalue()


def words(made):
    return " ".join(screen(made).split())


def calm(**fields):
    fake = FakeClockNode(**fields)
    fake.run(1, cpu=2000, memory=GIB)
    return fake


def test_extend_shows_its_samples_and_the_floor():
    fake = calm(pods=[batch_pod(millicores=5000)])
    fake.run(10, cpu=4000, memory=GIB)
    text = words(report_of(fake))
    assert "cpu: 5000m published; floor 5000m (requested)" in text
    assert "60% of idle is 2400m now, 2800m over 2 samples" in text


def test_peak_shows_its_forecast():
    fake = calm(options=Options(policy="peak"))
    expected = "(6320m ceiling - 2000m peak) x 25% for 0 min of history = 1080m"
    assert expected in words(report_of(fake))
    assert fake.offer == 1080


def test_a_pause_explains_the_missing_offer():
    text = words(report_of(calm(configuration=config(modeConfig={"pause": True}))))
    assert "0m, because Pumice is paused" in text
    assert "eviction is off" in text


def test_the_taint_lifts_when_the_report_said_it_would():
    fake = FakeClockNode(pods=[batch_pod()])
    fake.run(65, cpu=7200)
    text = words(report_of(fake, cpu=7200))
    assert "high in 6 checks in a row; eviction starts at 6" in text
    assert "lifts when cpu use is at or under 30% (now 90%)" in text
    fake.pods = []
    fake.run(100, cpu=4000)
    left_s = report_of(fake, cpu=4000).taint.hold_left_seconds
    assert left_s == 500
    fake.run(left_s - 1, cpu=4000)
    assert fake.view.tainted
    fake.run(fake.config.evicting.monitor_interval_s + 1, cpu=4000)
    assert not fake.view.tainted
    assert "the cap goes when cpu use is at or under 30% (now 50%)" in words(report_of(fake, 4000))


@pytest.mark.parametrize(("victim", "applies"), [(batch_pod(), True), (pod(level="BE"), False)])
def test_peaks_way_out_is_named_only_where_an_offer_holds_pods_back(victim, applies):
    fake = FakeClockNode(pods=[victim], options=Options(policy="peak"))
    fake.run(65, cpu=7200)
    assert ("published offer admits no more cpu" in words(report_of(fake, 7200))) is applies


def test_victims_go_by_priority_and_use_and_for_memory_first_by_their_request():
    pods = [batch_pod("busy"), batch_pod("large"), batch_pod("dear", priority=5), pod("online")]
    readings = {"busy": Reading(900, 1), "large": Reading(1, GIB), "dear": Reading(999, 2 * GIB)}
    ranked = report_of(calm(pods=pods), readings=readings).next_evictions
    assert [v.pod for v in ranked["cpu"]] == ["default/busy", "default/large", "default/dear"]
    assert [v.pod for v in ranked["memory"]] == ["default/large", "default/dear", "default/busy"]


def test_a_skipped_pod_has_its_reason():
    view = node(annotations={"volcano.sh/network-bandwidth-rate": "100"})
    fake = calm(view=view, pods=[batch_pod("a"), batch_pod("b", hostNetwork=True)])
    pods = report_of(fake, network=Status(shaped=frozenset("a"))).pods
    assert [(p.shaped, p.not_shaped_because) for p in pods] == [
        (True, None),
        (False, "the pod uses the host's network"),
    ]


def test_a_full_node_fits_a_screen_with_the_notable_pods_on_it():
    batch = [batch_pod(f"{'long-' * 30}job-{n}") for n in range(50)]
    fake = calm(pods=[*batch, *(pod(f"web-{n}") for n in range(60))])
    made = report_of(fake, readings={"web-42": Reading(700, GIB, throttled=True)})
    text = screen(made)
    assert len(text.splitlines()) < 45
    assert "long-job-0\n" in text and "default/web-42" in text
    assert "and 98 more pods, 42 of them BE (--all)" in text
    assert screen(made, None).count("default/web-") == 60


@pytest.mark.parametrize(("height", "last"), [(40, "more pods"), (5, "More than fits")])
def test_a_watched_screen_fits_its_window(height, last):
    made = report_of(calm(pods=[pod(f"web-{n}") for n in range(60)]))
    lines = Screen(output.render, 12, False)._fit(made, Console(width=80, height=height))
    assert len(lines.rows) == height and last in lines.rows[-1][0]


def test_names_and_messages_stay_text():
    fake = calm(pods=[batch_pod("[/red]\x1b[2J")])
    notice = warning(
        fake.view.reference, EventReason.READING_FAILED, "[bold]a[/bold] :smile: \x9b\n\u202e"
    )
    text = screen(report_of(fake, notices=[notice]))
    assert r"default/[/red]\x1b[2J" in text
    assert r"[bold]a[/bold] :smile: \x9b\n\u202e" in text
    assert text.replace("\n", "").isprintable()


def test_only_the_latest_decisions_are_kept_and_each_is_bounded():
    decisions = Decisions()
    for number in range(1000):
        decisions.keep(Statement(None, f"did {number}", "x" * 5000))
    latest = decisions.latest()
    assert [each.what for each in latest] == [f"did {n}" for n in range(900, 1000)]
    assert 900 < len(latest[-1].why) < 1010


def test_routine_changes_do_not_push_an_eviction_off_the_screen():
    decisions = Decisions()
    subject = Reference("Pod", "b", "a")
    decisions.keep(Statement(subject, "evict with 9 s of grace", "of load"))
    for _ in range(500):
        decisions.keep(Statement(subject, "1 -> 2", "why", Importance.ROUTINE, part=", cpu.max"))
    made = msgspec.structs.replace(report_of(calm()), decisions=decisions.latest())
    assert "pod a/b: evict with 9 s of grace, because of load" in screen(made)


@pytest.fixture
def served(tmp_path):
    """The real server with a list of answers, of which the last one stays."""
    answers = [msgspec.json.encode(report_of(calm(pods=[batch_pod("job")])))]

    def answer():
        return answers.pop(0) if answers[1:] else answers[0]

    thread, port = Routes(lambda: None, Metrics("n").registry, answer).listen("127.0.0.1", 0)
    thread.start()
    address.leave(tmp_path, "127.0.0.1", port)
    return answers


def status(state_dir, *flags, env=None):
    return CliRunner().invoke(main, ["status", f"--state-dir={state_dir}", *flags], env=env)


def test_the_command_finds_the_agent_and_ignores_proxies_and_forced_colour(served, tmp_path):
    env = {"http_proxy": "http://127.0.0.1:1", "no_proxy": "", "FORCE_COLOR": "1"}
    result = status(tmp_path, env=env)
    assert "default/job" in result.stdout
    assert "\x1b" not in result.stdout


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (None, "waiting for the API server"),
        (b"<html>", "its answer cannot be read"),
        (b'{"version": 2}', "has format 2"),
    ],
)
def test_an_answer_that_is_no_report_is_an_error(served, tmp_path, answer, cause):
    served[:] = [answer]
    result = status(tmp_path)
    assert result.exit_code == 1
    assert cause in result.stderr


def test_without_an_agent_the_error_says_where_it_looked(tmp_path):
    (tmp_path / "address.json").write_text("{damaged")
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        port = unused.getsockname()[1]
        result = status(tmp_path, f"--healthz-port={port}")
    assert result.exit_code == 1
    assert f"127.0.0.1:{port}: no answer: Connection refused" in result.stderr


def test_watch_prints_a_line_for_each_report_and_outlasts_a_restart(served, tmp_path, monkeypatch):
    served[1:] = [None, None, served[0]]
    pauses = iter(range(3))

    def sleep(_):
        if next(pauses, None) is None:
            raise KeyboardInterrupt

    monkeypatch.setattr("ctl.screen.time.sleep", sleep)
    result = status(tmp_path, "--watch", "--json")
    assert result.exit_code == 0
    assert [json.loads(line)["node"] for line in result.stdout.splitlines()] == ["n", "n"]
    assert result.stderr.count("Waiting") == 1


def test_the_daemon_does_not_load_rich():
    code = "import sys, ctl.cli, agent.daemon.process; sys.exit('rich' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
