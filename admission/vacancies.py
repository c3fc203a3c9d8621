"""What is left of each node's batch resources, and what each namespace has taken.

A pod that has no node yet is given a seat on the first that it fits, as if it were bound there. So
is a pod that has been promised room, until the API server shows it or the promise lapses.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping

from admission.placement import Claim, Demand, Host, Wish

# A pod that a later step refuses is never seen.
PROMISE_S = 5


class Vacancies:
    """Only the event loop uses it."""

    def __init__(self) -> None:
        self._hosts: dict[str, Host] = {}
        self._host_names: dict[str, str] = {}  # By the Node's UID.
        self._free: dict[str, dict[str, int]] = {}  # By the host's name.
        self._used: defaultdict[str, Counter[str]] = defaultdict(Counter)  # By any node's name.
        self._taken: defaultdict[str, Counter[str]] = defaultdict(Counter)  # By namespace.
        self._claims: dict[str, Claim] = {}  # By a pod's UID, or a promise's key.
        self._bound: defaultdict[str, set[str]] = defaultdict(set)  # Their keys, by node name.
        self._promises: dict[str, float] = {}  # When each lapses, the earliest first.
        self._seats: dict[str, str] = {}  # The node of each queued claim that fits one.
        self._seated: defaultdict[str, set[str]] = defaultdict(set)
        self._standing: defaultdict[Wish, set[str]] = defaultdict(set)  # The other queued claims.
        # These fit nowhere, unless on a node that has changed since.
        self._tried: set[Wish] = set()
        self._changed: set[str] = set()

    def set_host(self, uid: str, host: Host | None) -> None:
        before = self._host_names.pop(uid, None)
        if host:
            self._host_names[uid] = host.name
            if host != self._hosts.get(host.name):
                self._hosts[host.name] = host
                self._count(host.name, (), 0)
                self._unseat(host.name)
        elif before and before not in self._host_names.values():
            del self._hosts[before], self._free[before]
            self._unseat(before)

    def set_claim(self, key: str, claim: Claim | None) -> None:
        if claim and claim.ticket:
            self.withdraw(claim.namespace, claim.ticket)
        if claim != self._claims.get(key):
            self._drop(key)
            if claim:
                self._add(key, claim)

    def promise(self, claim: Claim, now: float) -> None:
        self.withdraw(claim.namespace, claim.ticket)
        self._add(key := f"{claim.namespace}/{claim.ticket}", claim)
        self._promises[key] = now + PROMISE_S

    def withdraw(self, namespace: str, ticket: str) -> None:
        if self._promises.pop(key := f"{namespace}/{ticket}", None) is not None:
            self._drop(key)

    def lapse(self, now: float) -> None:
        while self._promises and self._promises[key := next(iter(self._promises))] <= now:
            del self._promises[key]
            self._drop(key)

    def taken_by(self, namespace: str) -> Mapping[str, int]:
        """What its pods on batch resources request, bound or not."""
        return self._taken.get(namespace, {})

    def fits(self, claim: Claim) -> bool:
        """Whether there is room once the pods that are ahead of it in the queue have theirs."""
        self._seat_the_queue()
        names = [claim.node_name] if claim.node_name else self._free
        return self._first_fit(claim.wish, names) is not None

    def offered(self, resource: str) -> int:
        return sum(host.allocatable.get(resource, 0) for host in self._hosts.values())

    def could_spare(self, node_name: str, others: Collection[str]) -> bool:
        """Whether the requests of a node's services would fit on other nodes that have services.

        A node that has none is the one to remove, since that disturbs no service.
        """
        hosts = [
            self._hosts[name]
            for name in others
            if name != node_name
            and name in self._hosts
            and any(self._claims[key].is_service for key in self._bound.get(name, ()))
        ]
        free = {host.name: dict(self._free[host.name]) for host in hosts}
        claims = (self._claims[key] for key in self._bound.get(node_name, ()))
        for claim in sorted(claims, key=lambda each: each.wish.demand, reverse=True):
            if not claim.is_service:
                continue
            demand = claim.wish.demand
            rooms = (free[host.name] for host in hosts if claim.wish.accepts(host))
            room = next((r for r in rooms if all(r.get(k, 0) >= need for k, need in demand)), None)
            if room is None or claim.is_tied:
                return False
            room |= {key: room[key] - need for key, need in demand}
        return True

    def _add(self, key: str, claim: Claim) -> None:
        self._claims[key] = claim
        if claim.is_batch:
            self._taken[claim.namespace].update(dict(claim.wish.demand))
        if claim.node_name:
            self._bound[claim.node_name].add(key)
            self._count(claim.node_name, claim.wish.demand, 1)
            # The scheduler may have chosen otherwise, so that these seats are no longer there.
            if min(self._free.get(claim.node_name, {}).values(), default=0) < 0:
                self._unseat(claim.node_name)
        elif claim.is_queued:
            self._standing[claim.wish].add(key)

    def _drop(self, key: str) -> None:
        if (claim := self._claims.pop(key, None)) is None:
            return
        if claim.is_batch:
            _subtract(self._taken, claim.namespace, claim.wish.demand)
        if claim.node_name:
            self._bound[claim.node_name].remove(key)
            if not self._bound[claim.node_name]:
                del self._bound[claim.node_name]
        if name := claim.node_name or self._seats.pop(key, ""):
            self._count(name, claim.wish.demand, -1)
            self._seated.get(name, set()).discard(key)
            if name in self._hosts:
                self._changed.add(name)
        elif claim.is_queued:
            self._leave_standing(claim.wish, key)

    def _leave_standing(self, wish: Wish, key: str) -> None:
        self._standing[wish].remove(key)
        if not self._standing[wish]:
            del self._standing[wish]
            self._tried.discard(wish)

    def _count(self, node_name: str, demand: Demand, sign: int) -> None:
        if sign > 0:
            self._used[node_name].update(dict(demand))
        elif sign:
            _subtract(self._used, node_name, demand)
        if host := self._hosts.get(node_name):
            used = self._used.get(node_name, Counter())
            self._free[node_name] = {k: total - used[k] for k, total in host.allocatable.items()}

    def _unseat(self, node_name: str) -> None:
        self._changed.add(node_name)
        for key in self._seated.pop(node_name, ()):
            wish = self._claims[key].wish
            self._count(self._seats.pop(key), wish.demand, -1)
            self._standing[wish].add(key)
            self._tried.discard(wish)

    def _seat_the_queue(self) -> None:
        changed, self._changed = self._changed, set()
        for wish, keys in list(self._standing.items()):
            names = changed if wish in self._tried else self._free
            self._tried.add(wish)
            while keys and (host := self._first_fit(wish, names)):
                self._leave_standing(wish, key := next(iter(keys)))
                self._seats[key] = host
                self._seated[host].add(key)
                self._count(host, wish.demand, 1)

    def _first_fit(self, wish: Wish, names: Iterable[str]) -> str | None:
        (first, least), *others = wish.demand
        for name in names:
            free = self._free.get(name)
            if (
                free
                and free.get(first, 0) >= least
                and all(free.get(resource, 0) >= need for resource, need in others)
                and wish.accepts(self._hosts[name])
            ):
                return name
        return None


def _subtract(totals: defaultdict[str, Counter[str]], key: str, demand: Demand) -> None:
    totals[key] -= Counter(dict(demand))
    if not totals[key]:
        del totals[key]
