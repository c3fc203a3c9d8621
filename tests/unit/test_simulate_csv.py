"""Reading traces as people export them."""

from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ctl.simulate.columns import Choices
from ctl.simulate.csv_trace import Hints, read_hosts
from ctl.simulate.model import Trace
from ctl.simulate.readings import TraceError, Units

START = datetime(2024, 1, 31, 14, 30, tzinfo=UTC).timestamp()
TIMES = [START, START + 300]
A, B, C = "2024-01-31 14:30:00", "2024-01-31 14:35:00", "2024-01-31 14:40:00"
CLEAN = f"timestamp,value\n{A},12.5\n{B},40\n"


def read(content, **hints):
    warnings = []
    content = content.encode() if isinstance(content, str) else content
    found = read_hosts(content, Hints(**hints), warnings.append)
    return found.get("", found), warnings


SAME = {
    "clean": CLEAN,
    "no header": f"{A},12.5\n{B},40",
    "newest first": f"time,cpu\n{B},40\n{A},12.5\n",
    "repeated": CLEAN + CLEAN,
    "grafana": f'sep=,\r\n"Time","node-1"\r\n{A},12.5%\r\n{B},40 %\r\n',
    "cloudwatch": "Id,m1\nStatusCode,Complete\nMessages,\nFull label,AWS/EC2 CPUUtilization\n"
    "Label,CPUUtilization\n2024/01/31 14:30:00,12.5\n2024/01/31 14:35:00,40\n",
    "datadog": 'query,group,time,value\n"avg:docker.cpu.used{a,b}",host:a,2024-01-31T14:30:00.000Z,'
    '12.5\n"avg:docker.cpu.used{a,b}",host:a,2024-01-31T14:35:00.000Z,40\n',
    "german excel": "\ufeffZeit;CPU\r\n31.01.2024 14:30;12,5\r\n31.01.2024 14:35;40\r\n;\r\n",
    "finnish excel": "Aika;CPU\n31.1.2024 14.30;12,5\xa0%\n31.1.2024 14.35;40\xa0%\n",
    "american excel": "Time,CPU\n1/31/24 2:30 PM,12.5\n1/31/24 2:35\u202fPM,40\n",
    "excel's days": "Time,CPU\n45322.6041666667,12.5\n45322.6076388889,40\n",
    "code page": f"Heure;Utilisé\n{A};12,5\n{B};40\n".encode("cp1252"),
    "chinese code page": f"时间;CPU使用率\n{A};12,5\n{B};40\n".encode("gbk"),
    "russian code page": f"Время;Загрузка\n{A};12,5\n{B};40\n".encode("cp1251"),
    "old mac": CLEAN.replace("\n", "\r"),
    "quoted decimal comma": f'time,cpu\n{A},"12,5"\n{B},40\n',
    "aligned": f"time                 cpu\n{A}  12.5\n{B}  40\n",
    "title and units": f"Report\nExported,{C}\n\ntime,cpu\nUTC,%\n{A},12.5\n{B},40\n",
    "comments": f'# 12" rack\n# time,cpu\n{A},12.5\n# restarted\n{B},40\n',
    "data frame": f",timestamp,value\n0,{A},12.5\n1,{B},40\n",
    "cpu first": f"cpu,time\n12.5,{A}\n40,{B}\n",
    "date and time": "date,time,cpu\n2024-01-31,14:30,12.5\n2024-01-31,14:35,40\n",
}


@pytest.mark.parametrize("content", SAME.values(), ids=SAME)
def test_exports_read_like_a_clean_file(content):
    assert read(content) == (Trace(TIMES, [12.5, 40]), [])


@pytest.mark.parametrize(
    "written",
    [
        "1706711400",
        "1706711400000",
        "1706711400000000000",
        "1.7067114e9",
        "1,706,711,400",
        "20240131143000",
        "20240131T143000Z",
        "2024-01-31T15:30:00+01:00",
        "2024-01-31 09:00:00.000 -0530",
        "2024-01-31 14:30:00 +0000 UTC",
        "2024-01-31 15:30 CET",
        "2024-01-31 23:30 Asia/Tokyo",
        "31/01/2024 14:30",
        "31-Jan-24 14:30",
        "Jan 31, 2024, 2:30:00 p.m.",
        "Wed Jan 31 14:30:00 UTC 2024",
        "Wed Jan 31 2024 15:30:00 GMT+0100 (Central European Time)",
    ],
)
def test_spellings_of_a_time(written):
    assert read(f'time,cpu\n"{written}",12.5\n{B},40\n')[0].times_s == TIMES


def test_memory_is_held_over_its_blanks():
    trace, _ = read(f"Memory %,time,CPU %\n,{A},10\n30,{B},20\nNaN,{C},30\n")
    assert (trace.cpu_percent, trace.memory_percent) == ([10, 20, 30], [30, 30, 30])


@pytest.mark.parametrize(
    ("content", "warning"),
    [
        (CLEAN + f"{C},NaN\n", "1 of 3 readings with no CPU value (line 4)"),
        (CLEAN + f"{A},3\n", "a higher one has the same time (line 4)"),
        (CLEAN + "Average,26.25\n", 'no time (line 4: "Average,26.25")'),
        (f"t,cpu,mem,load\n{A},12.5,5,1\n{B},40,6,2\n", 'column 4 "load" was not read'),
    ],
)
def test_what_is_left_out_or_assumed_is_said(content, warning):
    trace, (said,) = read(content)
    assert (trace.times_s, trace.cpu_percent) == (TIMES, [12.5, 40])
    assert warning in said


@pytest.mark.parametrize(
    ("header", "values", "option"),
    [
        ("cpu_cores", "6.5", "--cpu-unit"),
        ("cpu,RAM Used", "12,6.90 GiB", "--memory-column"),
        ("cpu,Mémoire", "12,30", "--memory-column"),
        ("cpu,mem_ratio", "12,0.3", "--memory-unit"),
        ("", "12,30", "--cpu-column"),
        ("cpu,memory_bytes", "12,4000000000", "--memory-column"),
        ("cpu_utilization", "0.5", "--cpu-unit"),
    ],
)
def test_a_column_of_unclear_meaning_or_unit_is_refused_with_the_option(header, values, option):
    with pytest.raises(TraceError, match=option):
        read(f"{header and 'time,' + header}\n{A},{values}\n{B},{values}\n")


def test_cores_and_the_working_set_are_read_rightly():
    content = f"time,cpu_cores,working_set_percent\n{A},6,0.5\n{B},2,1\n"
    assert read(content, units=Units("cores", cores=8)) == (Trace(TIMES, [75, 25], [0.5, 1]), [])


def test_small_values_are_refused_until_their_unit_is_known():
    content = f"time,cpu\n{A},0.25\n{B},0.5\n"
    with pytest.raises(TraceError, match="--cpu-unit fraction"):
        read(content)
    assert read(content.replace("cpu", "cpu %"))[0].cpu_percent == [0.25, 0.5]
    for unit, values in (("percent", [0.25, 0.5]), ("fraction", [25, 50]), ("cores", [12.5, 25])):
        assert read(content, units=Units(unit, cores=2)) == (Trace(TIMES, values), [])


def test_time_since_the_start():
    assert read("minutes,cpu\n0,5\n2,6\n") == (Trace([0, 120], [5, 6]), [])


def test_the_hour_that_comes_twice():
    clocks = ("01:30", "02:00", "02:30", "02:00", "02:30", "03:00")
    content = "".join(f"2024-10-27 {clock},5\n" for clock in clocks)
    first = datetime(2024, 10, 26, 23, 30, tzinfo=UTC).timestamp()
    trace, _ = read(content, zone=ZoneInfo("Europe/Berlin"))
    assert trace.times_s == [first + 1800 * step for step in range(6)]


@pytest.mark.parametrize(
    ("content", "error", "hints", "start"),
    [
        (
            "t,cpu\n01/02/2024 0:00,12.5\n01/02/2024 0:05,40",
            'line 2: "01/02/2024 0:00".*--date-order',
            {"date_order": "dmy"},
            START + 9.5 * 3600,
        ),
        (
            f"t,a,b\n{A},1,12.5\n{B},2,40",
            'line 1: .* 2 "a", 3 "b".*--cpu-column',
            {"columns": Choices(cpu="B")},
            START,
        ),
        (
            f"t,cpu,mem MB\n{A},12.5,9\n{B},40,9",
            'line 1: "mem MB".*--memory-column',
            {"columns": Choices(memory="none")},
            START,
        ),
        (
            f"a,b,cpu\n{B},{A},12.5\n{C},{B},40",
            "line 1: .*--time-column",
            {"columns": Choices(time="2")},
            START,
        ),
        (
            f"t,of,cpu\n{A},min,1\n{A},max,12.5\n{B},min,2\n{B},max,40",
            'line 3: .*"max", "min".*--series',
            {"series": "max"},
            START,
        ),
        (
            f"t,cpu\n{A} IST,12.5\n{B} IST,40",
            "line 2: .*--time-zone",
            {"zone": ZoneInfo("Asia/Kolkata")},
            START - 5.5 * 3600,
        ),
    ],
)
def test_an_ambiguous_file_is_refused_until_the_named_option_is_given(content, error, hints, start):
    with pytest.raises(TraceError, match=error):
        read(content)
    assert read(content, **hints)[0] == Trace([start, start + 300], [12.5, 40])


REFUSED = {
    "found no rows": "",
    "two times or more": f"time,cpu\n{A},5\n",
    r'line 4: "\\u001b\[2J" in column 2': CLEAN + f"{C},\x1b[2J\n",
    'line 2: "12x" in column 2': CLEAN.replace("12.5", "12x") + f"{C},5\n",
    "line 4: cpu use of 250 is not": CLEAN + f"{C},250\n",
    "line 4: cpu use of -1 is not": CLEAN + f"{C},-1\n",
    'line 4: "2024-02-30 10:00" is not a time': CLEAN + "2024-02-30 10:00,5\n",
    'line 1: "2024-0x" is not a time': f"2024-0x,5\n{A},5\n{B},5\n",
    "line 4: .* more cells than the header": CLEAN + f"{C},12,5\n",
    "line 2: a quote opens": 'time,cpu\n"' + f"{A},5\n" * 9,
    "cpu_free.* does not sound like": CLEAN.replace("value", "cpu_free"),
    r"\(line 4\) is longer than the limit of 366 days": CLEAN + "2026-01-01 00:00,5\n",
    "limit of 32 MiB": b"1" * (32 * 2**20 + 1),
    "limit of 500,000 rows": b"1,1\n" * 600_000,
    "limit of 500 columns": "1," * 600,
    "save it as CSV in UTF-8": CLEAN.encode("utf-16"),
    "name the column host": f"time,box,cpu\n{A},a,5\n{A},b,5\n{B},a,5\n{B},b,5\n",
    "has no unit; name its column seconds": "time,cpu\n0,5\n300,6\n",
}


@pytest.mark.parametrize(("error", "content"), REFUSED.items(), ids=range(len(REFUSED)))
def test_a_bad_file_is_refused_with_the_cause(error, content):
    with pytest.raises(TraceError, match=error):
        read(content)


CELLS = (
    A,
    B,
    "",
    "5",
    "1e999",
    "1e11",
    "-3",
    "45322.5",
    "1/2/3",
    "14:30",
    "9999-12-31 24:00",
    '"',
    "cpu",
    "mem",
    "May 5",
    "#",
    "²",
)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.lists(st.lists(st.sampled_from(CELLS), max_size=4).map(",".join), max_size=5))
def test_any_table_gives_a_sound_trace_or_a_printable_error(lines):
    try:
        trace, _ = read("\n".join(lines))
    except TraceError as error:
        assert str(error).isprintable()
    else:
        assert trace.times_s == sorted(set(trace.times_s))
        assert all(0 <= percent <= 100 for percent in trace.cpu_percent)
