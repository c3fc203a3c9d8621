"""`pumice simulate` on many nodes, with real job lengths, and on exports of idle time."""

import json
from itertools import islice
from statistics import mean

import pytest

from ctl.simulate import lengths
from ctl.simulate.csv_trace import Hints, read_hosts
from ctl.simulate.readings import TraceError
from tests.unit.test_simulate_command import simulate
from tests.unit.test_simulate_csv import A, B, read

USE = {"web-1": (10, 20), "web-2": (50, 20), "db-1": (10, 65)}
MINUTES = range(0, 30 * 60, 10)
FILL = ("--oversubscription-policy=fill", "--json")
CALM = ("--kernel=7.3", "--node-life=forever", "--rollouts-per-day=0", "--spikes-per-day=0")


def figures(*arguments, **more):
    result = simulate(*FILL, *CALM, *arguments, **more)
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


@pytest.fixture
def folder(tmp_path):
    for name, (cpu, memory) in USE.items():
        rows = "".join(f"{minute},{cpu},{memory}\n" for minute in MINUTES)
        (tmp_path / f"{name}.csv").write_text(f"minutes,cpu,memory\n{rows}")
    (tmp_path / "README.md").write_text("Not a trace")
    (tmp_path / "._web-1.csv").write_bytes(b"\0\5\26\7")
    return tmp_path


def test_files_a_folder_and_one_long_table_give_the_sums_with_each_node_below(folder):
    fleet = figures(folder)
    rows = (f"{m},{name},{cpu},{mem}\n" for m in MINUTES for name, (cpu, mem) in USE.items())
    assert fleet == figures("-", trace="minutes,host,cpu,memory\n" + "".join(rows))
    assert fleet == figures(*(folder / f"{name}.csv" for name in USE))
    assert fleet["nodes"].keys() == USE.keys() and fleet["cores"] == 24
    for key in ("completed_core_hours", "completed_jobs", "nodes_worth", "idle_core_hours"):
        assert fleet[key] == pytest.approx(sum(n[key] for n in fleet["nodes"].values()), abs=0.01)
    alone = figures(folder / "web-2.csv")
    assert fleet["nodes"]["web-2"]["policies"] == {"fill": alone["policies"]["fill"]}
    assert alone["nodes_worth"] == pytest.approx(0.5, abs=0.02)
    assert list(figures(folder, "--compare")["policies"]) == ["extend", "peak", "fill"]


def test_the_bound_and_its_gain_agree_with_a_replay_in_which_it_is_raised(folder):
    (config := folder / "config.json").write_text(
        '{"globalConfig": {"fillConfig": {"memoryCeilingPercent": 95}}}'
    )
    bound, raised = (figures(folder / "db-1.csv", *more) for more in ((), ("--config", config)))
    assert (bound["bound"], bound["bound_percent"]) == ("memory", 100)
    gain = raised["completed_core_hours"] - bound["completed_core_hours"]
    assert bound["gain_core_hours"] == pytest.approx(gain, rel=0.1)
    assert figures(folder / "web-2.csv")["bound"] == "cpu"


def test_a_fleets_report_fits_a_terminal_and_one_nodes_draws_memory(folder):
    text = simulate(folder, FILL[0], "--chart", folder / "fleet.svg").stdout
    assert max(map(len, text.splitlines())) <= 80
    assert all(name in text for name in USE) and "batch nodes beside these 3" in text
    assert "Memory use" in simulate(folder / "db-1.csv").stdout


@pytest.mark.parametrize(
    ("flags", "is_free"),
    [
        (["--rollouts-per-day=24"], True),
        (["--spikes-per-day=2", "--spike-percent=5"], True),
        (["--spikes-per-day=2", "--spike-percent=40"], False),
        (["--node-life=10h"], False),
    ],
)
def test_rollouts_are_free_and_large_spikes_and_new_nodes_evict(folder, flags, is_free):
    calm, eventful = figures(folder / "web-1.csv"), figures(folder / "web-1.csv", *flags)
    assert (eventful["evictions"] == 0) == is_free
    # No spike closes the node for long.
    assert 0.8 < eventful["completed_core_hours"] / calm["completed_core_hours"] <= 1


def test_the_gain_is_no_more_than_the_batch_work_that_there_is(folder):
    some = figures(folder, "--batch-cores=4", "--node-price=2")
    assert some["bound"] == "demand"
    assert some["freed_nodes"] == pytest.approx(4 / 8, rel=0.05)
    assert some["saving_per_month"] == pytest.approx(some["freed_nodes"] * 2 * 730, abs=1)
    plenty = figures(folder, "--batch-cores=4000")["freed_nodes"]
    assert plenty == pytest.approx(figures(folder)["freed_nodes"], rel=0.05)


def test_the_kernel_and_the_services_memory_bound_the_gain(folder):
    def gain(*flags):
        found = figures(folder / "web-1.csv", "--job-memory-percent=2", *flags)
        return found["bound"], round(found["utilisation_percent"] / 10)

    assert gain() == ("cpu", 10)
    assert gain("--kernel=6.18.3-amd64") == ("wait", 6)
    assert gain("--kernel=6.18", "--tune-host-scheduler")[1] >= 9
    assert gain("--services-memory=70")[0] == "memory"


def test_a_bad_file_among_many_is_named(folder):
    (folder / "odd.csv").write_text("minutes,cpu\n0,5\n5,x7\n9,4\n")
    result = simulate(folder)
    assert result.exit_code == 1 and "odd.csv: line 3" in result.stderr


def test_the_mix_has_the_mean_and_the_long_jobs_of_its_source():
    drawn = list(islice(lengths.queue(None), 100_000))
    assert mean(drawn) == pytest.approx(lengths.MIX_MEAN_S, rel=0.05)
    assert sum(each for each in drawn if each > 3600) / sum(drawn) == pytest.approx(0.88, abs=0.03)
    assert figures("-", "--job-length=mix")["completed_jobs"] > figures("-")["completed_jobs"] / 2


SAR = "# hostname;interval;timestamp;CPU;%user;%nice;%system;%iowait;%steal;%idle\n"


@pytest.mark.parametrize(
    "content",
    [
        f"{SAR}n;300;{A} UTC;-1;10;0;2.5;0;0;87.5\nn;300;{B} UTC;-1;30;0;10;0;0;60\n",
        f"{SAR}n;300;{A} UTC;-1;9;0;3;0;0;87,5\nn;300;{A} UTC;0;1;0;1;0;0;98\n"
        f"n;-1;{A} UTC;LINUX-RESTART\t(2 CPU)\nn;300;{B} UTC;-1;30;0;10;0;0;60\n",
        f"Time,Busy System,Busy User,Idle\n{A},2.5%,10%,87.5%\n{B},10%,30%,60%\n",
        f"time,cpu_usage_user,cpu_usage_idle\n{A},10,87.5\n{B},30,60\n",
        f"time,host,mode,value\n{A},n,idle,87.5\n{B},n,idle,60\n",
    ],
    ids=["sadf", "sadf for each CPU", "grafana", "telegraf", "a label"],
)
def test_an_idle_column_is_read_as_idle_time(content):
    trace, warnings = read(content)
    assert trace.cpu_percent == [12.5, 40] and "read as idle time" in warnings[0]


@pytest.mark.parametrize(
    "name", ["100 - idle", "100 * (1 - avg(rate(cpu{mode='idle'}[5m])))", "cpu{mode!='idle'}"]
)
def test_a_query_that_turns_idle_time_into_use_is_not_turned_back(name):
    trace, warnings = read(f"time,{name}\n{A},12.5\n{B},40\n")
    assert (trace.cpu_percent, warnings) == ([12.5, 40], [])


def test_hosts_with_names_like_those_of_readings_are_hosts_or_are_refused():
    rows = "".join(f"{at},{host},5\n" for at in (A, B) for host in ("loadbalancer", "idle"))
    found = read_hosts(f"time,host,cpu\n{rows}".encode(), Hints(), pytest.fail)
    assert list(found) == ["loadbalancer", "idle"]
    with pytest.raises(ValueError, match="--cpu-column, or rename them"):
        read(f"time,cpu-pool-1,mem-pool-1\n{A},5,6\n{B},7,8\n")


def test_one_mode_of_cpu_time_gets_a_warning_and_modes_in_rows_are_no_hosts():
    assert "only one mode" in read(f"Time,Busy System\n{A},2%\n{B},3%\n")[1][0]
    assert "only one mode" in read(f"time,mode,value\n{A},user,2\n{B},user,3\n")[1][0]
    assert read(f"Time,system-a cpu\n{A},2%\n{B},3%\n")[1] == []
    rows = "".join(f"{at},{mode},5\n" for at in (A, B) for mode in ("user", "system"))
    with pytest.raises(TraceError, match="--series"):
        read(f"time,mode,value\n{rows}")


def test_kubectl_tops_unknown_is_a_gap():
    content = (
        "TIME NAME CPU(cores) CPU% MEMORY(bytes) MEMORY%\n"
        "1706711400 n1 250m 12% 1000Mi 40%\n1706711400 n2 <unknown> <unknown> <unknown> <unknown>\n"
        "1706711700 n1 <unknown> <unknown> <unknown> <unknown>\n1706711700 n2 9m 1% 9Mi 1%\n"
        "1706712000 n1 500m 25% 1100Mi 44%\n"
    )
    traces, warnings = read(content)
    assert [(t.cpu_percent, t.memory_percent) for t in traces.values()] == [([12, 25], [40, 44])]
    assert 'left out "n2"' in warnings[-1]


def test_a_column_for_each_host():
    traces, _ = read(f"Time,web-1,10.0.0.2:9100\n{A},5,6\n{B},7,8\n")
    assert {name: each.cpu_percent for name, each in traces.items()} == {
        "web-1": [5, 7],
        "10.0.0.2:9100": [6, 8],
    }
