"""The `custom.metrics.k8s.io` API, which an adapter serves through the API server."""

import re
import time
from collections.abc import Iterator, Sequence
from datetime import datetime
from http import HTTPStatus

from kubernetes.utils.quantity import parse_quantity
from msgspec import Raw, Struct

from extender.sources.model import SourceError
from extender.sources.relayed import get_relayed
from extender.telemetry.columns import NO_ROW, Answers, Column, Number, Roster, Value
from extender.telemetry.pacing import in_turns
from kube.client import Api, ApiError
from kube.sources.endpoint import decode
from kube.text import excerpt

_GROUP = "/apis/custom.metrics.k8s.io"
_VERSIONS = ("v1beta2", "v1beta1")
_MEANING = "a MetricValueList"
_ITEMS_IN_A_TURN = 60
_USUAL = re.compile(r"[0-9]{1,18}m?")
_QUANTITY = re.compile(r"[-+]?[0-9.]{1,40}([eE][-+]?[0-9]{1,3}|[a-zA-Z]{0,2})")
_HINTS = {
    403: "; the extender's account must be allowed to read custom.metrics.k8s.io",
    404: "; is a custom metrics adapter installed? Else choose another --telemetry-source",
}


class _Version(Struct):
    version: str


class _Group(Struct):
    versions: list[_Version]


class _Described(Struct, gc=False):
    name: str = ""


class _Item(Struct, rename="camel", gc=False):
    described_object: _Described
    value: str | int | float
    timestamp: datetime | None = None


class _Listing(Struct):
    items: list[Raw] | None


class CustomMetrics:
    def __init__(self, api: Api) -> None:
        self._api = api

    def read(self, metrics: Sequence[str], roster: Roster) -> Answers:
        version = self._discover()
        for metric in metrics:
            try:
                body = get_relayed(self._api, f"{_GROUP}/{version}/nodes/*/{metric}")
                items = decode(body, _Listing, _MEANING).items or []
                yield metric, Column.of(roster, _values(items, roster))
            except SourceError as error:
                yield metric, error
            except ApiError as error:
                is_unknown = error.status == HTTPStatus.NOT_FOUND
                yield metric, Column.of(roster) if is_unknown else _explained(error)

    def _discover(self) -> str:
        """Finds the version to ask. That is done in every round, as the adapter may be replaced."""
        try:
            group = decode(get_relayed(self._api, _GROUP), _Group, "an APIGroup")
        except ApiError as error:
            raise _explained(error) from error
        served = {each.version for each in group.versions}
        if version := next((each for each in _VERSIONS if each in served), None):
            return version
        raise SourceError(f"{_GROUP} serves neither {' nor '.join(_VERSIONS)}")


def _explained(error: ApiError) -> SourceError:
    return SourceError(f"{_GROUP}: {excerpt(str(error))}{_HINTS.get(error.status or 0, '')}")


def _values(items: list[Raw], roster: Roster) -> Iterator[list[Value]]:
    now = time.time()
    for part in in_turns(items, _ITEMS_IN_A_TURN):
        yield [
            (
                roster.rows.get(item.described_object.name, NO_ROW),
                number,
                min(now, item.timestamp.timestamp()) if item.timestamp else now,
            )
            for item in decode(b"[%b]" % b",".join(part), list[_Item], _MEANING)
            if (number := quantity(str(item.value))) is not None
        ]


def quantity(text: str) -> Number | None:
    """Returns the number that the text stands for, or None if it is no quantity."""
    if _USUAL.fullmatch(text):  # This is several times as fast as `parse_quantity`.
        return Number(text.replace("m", "e-3"))
    try:
        return Number(str(parse_quantity(text))) if _QUANTITY.fullmatch(text) else None
    except (ValueError, ArithmeticError):
        return None
