"""The shaper's thread, held at the journal so that it never reaches the kernel."""

import threading

import pytest

from lab.waiting import wait_until
from netqos import shaper as shaper_module
from netqos.shaper import Shaper


class HeldJournal:
    def __init__(self):
        self.asked, self.released = threading.Event(), threading.Event()

    def network_items(self):
        self.asked.set()
        self.released.wait(10)
        raise RuntimeError("a fault in the journal")


@pytest.fixture
def held():
    journal = HeldJournal()
    shaper = Shaper(journal, lambda change, write: write(), lambda: None)
    yield shaper, journal
    journal.released.set()
    shaper.stop()


def test_nothing_happens_before_the_first_wish(held):
    shaper, journal = held
    assert shaper.alive()
    assert not shaper.status().settled
    shaper.stop()
    assert not journal.asked.is_set()


def test_a_stuck_thread_blocks_no_caller_and_is_not_alive(held, monkeypatch):
    shaper, journal = held
    shaper.want(None)
    assert journal.asked.wait(10)
    shaper.want(None)
    assert shaper.alive()
    assert not shaper.status().settled
    monkeypatch.setattr(shaper_module, "_STUCK_S", 0)
    assert not shaper.alive()


def test_an_unforeseen_error_is_reported_and_the_thread_lives(held, caplog):
    shaper, journal = held
    journal.released.set()
    shaper.want(None)
    assert "a fault in the journal" in wait_until(lambda: shaper.status().problem, 10, "a problem")
    assert shaper.alive() and not shaper.status().settled
    assert "Traceback" in caplog.text
