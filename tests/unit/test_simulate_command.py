"""`pumice simulate`, from its flags to what it prints."""

import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from click.testing import CliRunner

from ctl.cli import main

# Six hours from midnight UTC, with a spike in the fifth.
TRACE = "time,cpu\n" + "".join(
    f"{1706659200 + 600 * step},{70 if step in (27, 28) else 10}\n" for step in range(36)
)


def simulate(*arguments, trace=TRACE, charset="utf-8"):
    runner = CliRunner(charset, env={"COLUMNS": "80"})
    return runner.invoke(main, ["simulate", *map(str, arguments)], trace, catch_exceptions=False)


def figures(*arguments):
    result = simulate("-", "--json", *arguments)
    assert (result.exit_code, result.stderr) == (0, "")
    return json.loads(result.stdout)


def test_json_is_headed_by_the_chosen_policy():
    default, peak = figures("--bounds"), figures("--oversubscription-policy=peak")
    assert list(default["policies"]) == ["extend", "peak", "fill", "extend-100", "oracle"]
    assert default.items() >= {"policy": "extend", **default["policies"]["extend"]}.items()
    assert peak.items() >= {"policy": "peak", **default["policies"]["peak"]}.items()
    assert default["evictions"] > default["policies"]["oracle"]["evictions"] == 0
    assert default["trace"]["simulated_hours"] == 6
    assert default["online_percent"] == pytest.approx(10 + 60 * 2 / 36, abs=0.1)


def test_the_ratio_the_node_and_the_jobs_are_the_flags():
    at_100 = figures("--oversubscription-ratio=100")["policies"]["extend"]
    assert at_100 == figures("--bounds")["policies"]["extend-100"]
    small = figures("--cores=20", "--job-percent=10", "--job-length=30m")
    assert small["completed_core_hours"] == small["completed_jobs"] > 0


def test_a_policy_in_the_configuration_is_chosen_and_both_are_still_compared(tmp_path):
    entry = {
        "selector": {"matchLabels": {"pool": "a"}},
        "overSubscriptionConfig": {"policy": "peak"},
    }
    path = tmp_path / "config.json"
    path.write_text(json.dumps({"globalConfig": {}, "nodesConfig": [entry]}))
    plain, in_pool = figures("--config", path), figures("--config", path, "--node-label=pool=a")
    assert (plain["policy"], in_pool["policy"]) == ("extend", "peak")
    assert in_pool["policies"] == plain["policies"]


def test_schedules_apply_at_the_times_of_the_trace(tmp_path):
    def with_peak(start, end):
        schedule = {"start": start, "end": end, "timeZone": "UTC"}
        entry = {"selector": {}, "schedule": schedule, "overSubscriptionConfig": {"policy": "peak"}}
        path = tmp_path / "config.json"
        path.write_text(json.dumps({"globalConfig": {}, "nodesConfig": [entry]}))
        return figures("--config", path)

    assert with_peak("12:00", "18:00")["policy"] == "extend"
    mixed = with_peak("02:00", "18:00")
    assert mixed["policy"] == "configured"
    assert mixed["policies"]["configured"] != mixed["policies"]["extend"]


@pytest.mark.parametrize("charset", ["utf-8", "latin-1"])
def test_the_report_fits_a_terminal(charset):
    expected, result = figures(), simulate("-", charset=charset)
    lines = result.stdout.splitlines()
    row = next(line for line in lines if line.startswith("extend *")).split()
    assert row[2] == f"{expected['completed_core_hours']:.1f}"
    assert row[4] == str(expected["evictions"])
    assert max(map(len, lines)) == 80
    marks = next(line for line in lines if "evictions |" in line).partition("|")[2]
    assert marks.index("x") / 62 == pytest.approx(27 / 36, abs=0.04)


def test_a_gap_in_the_trace_is_blank_in_the_chart():
    minutes = (*range(60), *range(180, 240))
    lines = simulate("-", trace="minutes,cpu\n" + "".join(f"{m},20\n" for m in minutes)).stdout
    for band in ("online, highest |", "extend batch |"):
        bars = lines.partition(band)[2].splitlines()[0]
        assert [bars[column] == " " for column in (8, 31, 54)] == [False, True, False]


def test_the_sample_reads_cleanly():
    result = simulate("--sample", "--json")
    assert (result.exit_code, result.stderr) == (0, "")
    assert json.loads(result.stdout)["completed_core_hours"] > 0


@pytest.mark.parametrize(("name", "mark"), [("a.png", b"\x89PNG"), ("a.svg", b"<svg")])
def test_charts(tmp_path, name, mark):
    pytest.importorskip("matplotlib", reason="needs matplotlib, the extra `chart`")
    assert simulate("-", "--chart", tmp_path / name).exit_code == 0
    assert mark in (tmp_path / name).read_bytes()


def test_a_chart_without_matplotlib_names_the_extra(tmp_path, monkeypatch):
    monkeypatch.delitem(sys.modules, "ctl.simulate.chart", raising=False)
    monkeypatch.setitem(sys.modules, "matplotlib.dates", None)
    result = simulate("-", "--chart", tmp_path / "a.png")
    assert (result.exit_code, result.stdout) == (1, "")
    assert "pumice[chart]" in result.stderr


def test_warnings_leave_the_json_alone():
    result = simulate("-", "--json", trace="seconds,cpu\n0,5\n60,5\n90,NaN\n")
    assert json.loads(result.stdout)["online_percent"] == 5
    assert "no CPU value" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        ([], "either a TRACE or --sample"),
        (["missing.csv"], "missing.csv: No such file"),
        (["-", "--cpu-column=load"], '<stdin>: --cpu-column: "load" is not one of'),
        (["-", "--span=1d"], "--span is for Prometheus"),
        (["-", "--job-length=60"], "is not a duration like"),
        (["-", "--job-length=999999999w"], "is not from 1s to 366d"),
        (["-", "--job-percent=nan"], "--job-percent"),
        (["-", "--time-zone=Mars/Base"], "is not a zone"),
        (["-", "--chart=a.gif"], ".png or .svg"),
        (["-", "--node-label=a=b"], "needs --config"),
        (["--sample", "--config=-"], "line 1: "),
    ],
)
def test_mistakes_are_named(arguments, error):
    result = simulate(*arguments)
    assert result.exit_code != 0
    assert error in result.stderr


class Gate(BaseHTTPRequestHandler):
    """Stands in for a proxy that checks credentials: Prometheus itself takes no tokens."""

    def do_GET(self):
        self.server.seen.append(self.headers["Authorization"])
        self.send_response(302 if self.path.startswith("/moved") else 401)
        self.send_header("Location", "/login")
        self.end_headers()

    def log_message(self, *_):
        pass


def test_credentials_are_sent_but_neither_shown_nor_redirected(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    token = tmp_path / "token"
    token.write_text("\ufeffsecret\r\n")
    with HTTPServer(("127.0.0.1", 0), Gate) as server:
        server.seen, address = [], f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        moved = simulate(f"http://{address}/moved", "--node=a", "--token-file", token)
        denied = simulate(f"http://me:secret@{address}", "--node=a")
        server.shutdown()
    assert server.seen == ["Bearer secret", "Basic bWU6c2VjcmV0"]
    assert 'redirected to "/login"' in moved.stderr
    assert "access denied" in denied.stderr
    assert "secret" not in moved.output + denied.output
