import logging
import queue

from extender.sources.model import Reading, Round, SourceError
from extender.sources.poller import Poller
from tests.unit.extender.test_source_choice import facts

GOOD = Round({"n": Reading(1)})


class Scripted:
    name = "Script"

    def __init__(self, *outcomes):
        self._outcomes = iter(outcomes)

    def fetch(self, nodes):
        outcome = next(self._outcomes, GOOD)
        if isinstance(outcome, Exception):
            raise outcome
        return outcome


def test_it_retries_sooner_and_says_each_thing_once(caplog):
    caplog.set_level(logging.INFO)
    down, partly = SourceError("down"), Round(GOOD.readings, ("no cpu",))
    delivered = []
    source = Scripted(GOOD, *[down] * 6, partly, partly, GOOD, down)
    poller = Poller(source, 10, lambda: facts("n"), delivered.append)
    assert [poller.poll() for _ in range(11)] == [10, 1, 2, 4, 8, 10, 10, 10, 10, 10, 1]
    assert (poller.rounds, poller.failure) == (4, "down")
    assert delivered == [GOOD, partly, partly, GOOD]
    assert caplog.messages == [
        "Script gives metrics, for 1 nodes",
        "no metrics from Script: down",
        "Script gives metrics again, for 1 nodes",
        "Script: no cpu",
        "Script has no problems any more",
        "no metrics from Script: down",
    ]


def test_the_thread_waits_for_nodes_and_survives_a_bug():
    delivered, views = queue.Queue(), iter([{}])
    source = Scripted(ZeroDivisionError("oops"))
    poller = Poller(source, 0.01, lambda: next(views, facts("n")), delivered.put)
    poller.thread.start()
    try:
        assert delivered.get(timeout=30) is GOOD
    finally:
        poller.stop()
        poller.thread.join()
    assert poller.failure is None
