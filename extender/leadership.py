"""Which replica is the active one: an election on a Lease, by client-go's rules."""

import logging
import threading
import time
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

import msgspec

from kube.client import Api, ApiError, read_object
from kube.logs import FailureLog

log = logging.getLogger(__name__)

LEASE_DURATION_S = 15
# Less than the duration, so a leader that is cut off stops before another can start.
RENEW_DEADLINE_S = 10
_RENEW_INTERVAL_S = 2
_STANDBY_INTERVAL_S = 1
_RESIGN_WAIT_S = 2
_LOST_A_RACE = (409, 422)


class _Record(msgspec.Struct, frozen=True, rename="camel", omit_defaults=True):
    holder_identity: str = ""
    lease_duration_seconds: int = 0
    acquire_time: str | None = None
    renew_time: str | None = None
    lease_transitions: int = 0


class _Lease(msgspec.Struct, frozen=True):
    metadata: dict[str, Any]  # Its resource version makes a write fail if another came first.
    spec: _Record = _Record()


class Leadership:
    """A candidate, which stands for election once `thread` starts. `on_change` must not block."""

    def __init__(
        self,
        api: Api,
        namespace: str,
        identity: str,
        lease_name: str = "pumice-extender",
        on_change: Callable[[], None] = lambda: None,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.thread = threading.Thread(target=self._run, name="leadership", daemon=True)
        self.term = 0  # Rises whenever it becomes the leader, also after the shortest lapse.
        self._api = api
        self._identity = identity
        self._lease_name = lease_name
        self._path = f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases/{lease_name}"
        self._on_change = on_change
        self._clock = clock
        self._resigned = threading.Event()
        self._asking = threading.Lock()  # Held across requests.
        self._deciding = threading.Lock()  # Never held across a request.
        self._leads_until = float("-inf")
        self._seen = _Record()
        self._seen_at = 0.0
        self._announced = (False, 0)
        self._failures = FailureLog(log)

    @property
    def is_leader(self) -> bool:
        with self._deciding:
            return self._clock() < self._leads_until

    def resign(self) -> None:
        """Stops for good, and frees the Lease so that a standby need not wait for it to expire."""
        with self._deciding:
            self._resigned.set()
            self._leads_until = float("-inf")
        if not self._asking.acquire(timeout=_RESIGN_WAIT_S):
            return  # The API server does not answer, so the Lease is left to expire.
        try:
            self._announce()
            lease = self._read() if self._seen.holder_identity == self._identity else None
            if lease and lease.spec.holder_identity == self._identity:
                self._write(lease, msgspec.structs.replace(lease.spec, holder_identity=""))
        except (ApiError, msgspec.DecodeError) as error:
            log.warning("Cannot free the Lease %s, so it must expire: %s", self._lease_name, error)
        finally:
            self._asking.release()

    def step(self) -> None:
        """Tries once to take or renew the Lease."""
        with self._asking:
            if self._resigned.is_set():
                return
            try:
                self._take_or_renew()
                self._failures.clear()
            except (ApiError, msgspec.DecodeError) as error:
                if not (isinstance(error, ApiError) and error.status in _LOST_A_RACE):
                    self._failures.warn(f"Cannot hold the Lease {self._lease_name}: {error}")
            self._announce()

    def _run(self) -> None:
        while not self._resigned.is_set():
            self.step()
            self._resigned.wait(_RENEW_INTERVAL_S if self.is_leader else _STANDBY_INTERVAL_S)

    def _take_or_renew(self) -> None:
        lease = self._read()
        # A Lease that was deleted still binds: its holder does not know yet.
        if lease and lease.spec != self._seen:
            self._seen, self._seen_at = lease.spec, self._clock()
        seen = self._seen
        is_own = seen.holder_identity == self._identity
        if not is_own:
            with self._deciding:
                self._leads_until = float("-inf")
            # By how long it has stood unchanged here. The holder's clock may be anywhere.
            if seen.holder_identity and self._clock() < self._seen_at + seen.lease_duration_seconds:
                return

        asked_at, now = self._clock(), datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        own = _Record(
            holder_identity=self._identity,
            lease_duration_seconds=LEASE_DURATION_S,
            acquire_time=seen.acquire_time if is_own else now,
            renew_time=now,
            lease_transitions=seen.lease_transitions + (lease is not None and not is_own),
        )
        self._write(lease, own)
        self._seen, self._seen_at = own, asked_at
        with self._deciding:
            if not self._resigned.is_set():
                self.term += self._leads_until <= self._clock() < asked_at + RENEW_DEADLINE_S
                self._leads_until = asked_at + RENEW_DEADLINE_S

    def _read(self) -> _Lease | None:
        return read_object(self._api, self._path, _Lease)

    def _write(self, lease: _Lease | None, record: _Record) -> None:
        # PUT also creates a Lease, and unlike POST, RBAC can hold it to one name.
        metadata = lease.metadata if lease else {"name": self._lease_name}
        self._api.replace(self._path, {"metadata": metadata, "spec": record})

    def _announce(self) -> None:
        state = (self.is_leader, self.term)
        if state != self._announced:
            self._announced = state
            log.info("This replica is %s the active one", "now" if state[0] else "no longer")
            self._on_change()
