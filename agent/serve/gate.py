"""Lets Kubernetes decide who may read what names pods.

The API server's proxy does not say who is calling, and anyone may call the agent's port directly.
So a caller shows a token of an account that has no rights. Whether it can get one is up to RBAC,
and whoever sees the token on its way can use it only for this, and only at this node.
"""

import threading
import time
from functools import lru_cache
from http import HTTPStatus

import msgspec

from agent.apply.token_bucket import TokenBucket
from agent.model.names import READER_ACCOUNT, reader_audience
from kube.client import Api, ApiError

Refusal = tuple[HTTPStatus, str]

# So that nobody can flood the API server through us, and no one caller can shut the others out.
_REVIEWS_PER_MINUTE, _REVIEWS_PER_MINUTE_OF_A_CALLER = 600, 120
_REMEMBERED_CALLERS = 256
_TRUSTED_S = 60


class _User(msgspec.Struct, frozen=True):
    username: str = ""


class _Status(msgspec.Struct):
    authenticated: bool = False
    audiences: tuple[str, ...] = ()
    user: _User = _User()


class _Review(msgspec.Struct):
    status: _Status


class Gate:
    def __init__(self, api: Api, namespace: str, node_name: str) -> None:
        self._api, self._audience = api, reader_audience(node_name)
        self._account = f"system:serviceaccount:{namespace}:{READER_ACCOUNT}"
        self._lock = threading.Lock()
        self._rate = TokenBucket(_REVIEWS_PER_MINUTE)
        self._rate_of = lru_cache(_REMEMBERED_CALLERS)(
            lambda _: TokenBucket(_REVIEWS_PER_MINUTE_OF_A_CALLER)
        )
        self._trusted_until: dict[str, float] = {}

    def refusal(self, token: str, caller: str) -> Refusal | None:
        now = time.monotonic()
        with self._lock:
            self._trusted_until = {t: at for t, at in self._trusted_until.items() if at > now}
            if token in self._trusted_until:
                return None
            own = self._rate_of(caller)
            if not (own.has_room() and self._rate.has_room()):
                return HTTPStatus.TOO_MANY_REQUESTS, "too many tokens to check; try again"
            own.take()
            self._rate.take()
        review = {"spec": {"token": token, "audiences": [self._audience]}}
        try:
            answer = self._api.create("/apis/authentication.k8s.io/v1/tokenreviews", review)
            found = msgspec.json.decode(answer, type=_Review).status
        except (ApiError, msgspec.DecodeError):
            return HTTPStatus.SERVICE_UNAVAILABLE, "cannot check the token; see pumice doctor"
        is_for_us = found.authenticated and self._audience in found.audiences
        if not is_for_us or found.user.username != self._account:
            return (
                HTTPStatus.FORBIDDEN,
                f"the token is not one of {self._account} for {self._audience}",
            )
        with self._lock:
            self._trusted_until[token] = now + _TRUSTED_S
        return None
