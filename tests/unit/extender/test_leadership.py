"""The election's timing, on a clock that the test moves. The lab has it on a real API server."""

import json

import msgspec
import pytest

from extender.active_label import ACTIVE_LABEL, ActiveLabel
from extender.leadership import LEASE_DURATION_S, RENEW_DEADLINE_S, Leadership
from kube.client import ApiError


class Server:
    """One Lease with its resource version, and pods' labels."""

    def __init__(self):
        self.now = 1000.0
        self.lease = None
        self.version = 0
        self.labelled = set()
        self.before_write = None

    def get(self, path):
        if self.lease is None:
            raise ApiError("not found", 404)
        return json.dumps(self.lease).encode()

    def replace(self, path, body):
        interlude, self.before_write = self.before_write, None
        if interlude:
            interlude()
        if self.lease and body["metadata"].get("resourceVersion") != str(self.version):
            raise ApiError("conflict", 409)
        self.version += 1
        self.lease = msgspec.to_builtins(body)
        self.lease["metadata"]["resourceVersion"] = str(self.version)

    def undecoded_pages(self, path, query):
        yield "", [json.dumps({"metadata": {"name": name}}) for name in self.labelled]

    def merge_patch(self, path, body):
        change = set.add if body["metadata"]["labels"][ACTIVE_LABEL] else set.remove
        change(self.labelled, path.rpartition("/")[2])

    def replica(self, name, **more):
        return Leadership(self, "ns", name, clock=lambda: self.now, **more)


@pytest.fixture
def server():
    return Server()


@pytest.fixture
def pair(server):
    """A leader and a standby."""
    replicas = server.replica("a"), server.replica("b")
    for replica in replicas:
        replica.step()
    return replicas


def leaders(replicas):
    return [replica.is_leader for replica in replicas]


def refuse():
    raise ApiError("no answer")


def test_a_leader_that_renews_stays_in_one_term(server, pair):
    for _ in range(30):
        server.now += 2
        for replica in pair:
            replica.step()
        assert leaders(pair) == [True, False]
    assert [replica.term for replica in pair] == [1, 0]


def test_a_stuck_leader_stops_before_the_standby_starts(server, pair):
    seen = []
    for _ in range(LEASE_DURATION_S):
        seen.append(leaders(pair))
        server.now += 1
        pair[1].step()
    gap_s = LEASE_DURATION_S - RENEW_DEADLINE_S
    assert seen == [[True, False]] * RENEW_DEADLINE_S + [[False, False]] * gap_s
    pair[0].step()
    assert leaders(pair) == [False, True]
    assert server.lease["spec"]["leaseTransitions"] == 1


@pytest.mark.parametrize("year", [1999, 2999])
def test_the_holders_clock_does_not_count_but_its_duration_does(server, year):
    record = {"holderIdentity": "x", "renewTime": f"{year}-01-01T00:00:00.000000Z"}
    server.replace("", {"metadata": {}, "spec": {**record, "leaseDurationSeconds": 60}})
    replica = server.replica("a")
    for wait_s, leads in ((0, False), (59, False), (1, True)):
        server.now += wait_s
        replica.step()
        assert replica.is_leader == leads


def test_of_two_that_try_at_once_one_wins(server):
    replicas = server.replica("a"), server.replica("b")
    server.before_write = replicas[1].step
    replicas[0].step()
    assert leaders(replicas) == [False, True]


def test_a_failed_renewal_ends_nothing_before_the_deadline(server, pair):
    server.now += RENEW_DEADLINE_S - 1
    server.before_write = refuse
    pair[0].step()
    assert pair[0].is_leader
    server.now += 1
    assert not pair[0].is_leader


def test_a_slow_renewal_counts_from_its_start_and_a_lapse_makes_a_new_term(server):
    changes = []
    replica = server.replica("a", on_change=lambda: changes.append(replica.term))
    replica.step()
    server.now += RENEW_DEADLINE_S - 1
    server.before_write = lambda: setattr(server, "now", server.now + 3)
    replica.step()
    assert (replica.is_leader, changes) == (True, [1, 2])
    server.now += RENEW_DEADLINE_S - 3
    assert not replica.is_leader


def test_resigning_hands_over_at_once_and_for_good(server, pair):
    pair[0].resign()
    pair[0].step()
    assert leaders(pair) == [False, False]
    pair[1].step()
    assert leaders(pair) == [False, True]


def test_resigning_leaves_anothers_lease_alone(server, pair):
    server.now += LEASE_DURATION_S
    pair[1].step()
    pair[0].resign()
    assert server.lease["spec"]["holderIdentity"] == "b"


def test_deleting_the_lease_makes_no_second_leader(server, pair):
    server.lease = None
    pair[1].step()
    assert leaders(pair) == [True, False]
    pair[0].step()
    assert server.lease["spec"]["holderIdentity"] == "a"


def test_the_leader_takes_the_label_from_a_replica_that_crashed(server, pair):
    server.labelled = {"crashed"}
    ActiveLabel(server, "ns", "b", pair[1]).step()
    assert server.labelled == {"crashed"}
    ActiveLabel(server, "ns", "a", pair[0]).step()
    assert server.labelled == {"a"}


def test_a_standby_drops_the_label_that_it_had_before_a_restart(server, pair):
    server.labelled = {"a", "b"}
    ActiveLabel(server, "ns", "b", pair[1]).step()
    assert server.labelled == {"a"}
