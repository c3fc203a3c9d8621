"""What is kept on the node for `pumice why`, and what gets into it."""

import json
import stat

import pytest

from agent.model.statement import Result, Statement
from agent.model.story import Kind
from agent.store import journal as module
from agent.store.journal import FILE_NAME, MAX_FILE_BYTES, Journal
from kube.objects import Reference

# As the first agent that kept a journal wrote it. Every later one must read this.
VERSION_1 = (
    '{"version":1,"time":1798276211.5,"kind":"evicted","pod":"a/job","uid":"u","what":"it went",'
    '"why":"memory use is 82%","figures":{"grace_s":30}}\n'
)


def decided(name="job", kind=Kind.EVICTED, why="of load", **fields):
    subject = Reference("Pod", name, "a", f"uid-{name}")
    return Statement(subject, "it went", why, kind=kind, figures={"n": 3}, **{"time": 9, **fields})


def after_a_life(directory, *decisions):
    journal = Journal(directory)
    for each in decisions:
        journal.keep(each)
    journal.close()
    return Journal(directory)


def test_a_decision_outlives_the_agent_and_only_root_may_read_it(tmp_path):
    after_a_life(tmp_path, decided(time=5))
    journal = after_a_life(tmp_path, decided("job-2"), decided(kind=Kind.CLAMPED, time=4))
    clamped, evicted = journal.entries(pod="a/job")
    assert (clamped.kind, evicted.kind, evicted.time) == ("clamped", "evicted", 5)
    assert (evicted.what, evicted.why, evicted.figures) == ("it went", "of load", {"n": 3})
    assert stat.S_IMODE((tmp_path / FILE_NAME).stat().st_mode) == 0o600


def test_version_1_reads_and_is_what_is_written(tmp_path):
    (tmp_path / FILE_NAME).write_text(VERSION_1)
    (entry,) = after_a_life(tmp_path, decided("other")).entries(pod="a/job")
    assert (entry.why, entry.figures) == ("memory use is 82%", {"grace_s": 30})
    old, new = map(json.loads, (tmp_path / FILE_NAME).read_text().splitlines())
    assert old.keys() < new.keys() and new["version"] == 1


@pytest.mark.parametrize("damage", [b'{"version":1,"ti', b"\0" * 300, b"\xff\n[[[\n", b"[" * 10**5])
def test_a_damaged_line_costs_only_itself(tmp_path, damage):
    (tmp_path / FILE_NAME).write_bytes(VERSION_1.encode() + damage)
    assert [e.pod for e in after_a_life(tmp_path, decided("new", time=2e9)).entries()] == [
        "a/job",
        "a/new",
    ]


def test_a_flood_neither_grows_the_file_nor_pushes_an_eviction_out(tmp_path):
    others = [kind for kind in Kind if kind is not Kind.EVICTED]
    flood = (decided(f"p{n}", others[n % len(others)], "é" * 5000) for n in range(8000))
    journal = after_a_life(tmp_path, decided(), *flood)
    assert (tmp_path / FILE_NAME).stat().st_size < MAX_FILE_BYTES
    assert journal.entries(pod="a/job") and journal.entries(pod="a/p7999")
    assert not journal.entries(pod="a/p0")


def test_only_what_was_done_is_kept_and_a_restart_repeats_no_limit(tmp_path):
    limit = decided(kind=Kind.LIMITED)
    after_a_life(tmp_path, limit, decided(result=Result.DRY_RUN), decided(kind=None))
    assert [each.kind for each in after_a_life(tmp_path, limit).entries()] == ["limited"]


def test_what_a_full_disk_refused_is_saved_later(tmp_path, monkeypatch, caplog):
    def full(*_, **__):
        raise OSError(28, "No space left on device")

    journal = Journal(tmp_path)
    with monkeypatch.context() as patched:
        patched.setattr(module.statefile, "replace", full)
        journal.keep(decided("first"))
        journal._saver.submit(int).result()
    journal.keep(decided("second"))
    journal.close()
    assert "No space left" in caplog.text
    assert [each.pod for each in Journal(tmp_path).entries()] == ["a/first", "a/second"]


def test_recent_evictions_are_counted():
    journal = Journal(None)
    for name, at in (("old", 10), ("hurried", 20), ("hurried", 21), ("new", 30)):
        journal.keep(decided(name, time=at))
    assert journal.pods_since(Kind.EVICTED, since=15) == {"uid-hurried", "uid-new"}
