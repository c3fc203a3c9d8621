"""Queries to Prometheus, or to anything with its HTTP API."""

from collections.abc import Mapping, Sequence
from math import isfinite

from msgspec import Raw, Struct

from kube.sources.endpoint import Endpoint, decode
from kube.sources.errors import SourceError
from kube.text import quoted

_MEANING = "that of a Prometheus query"


class Sample(Struct, frozen=True, gc=False):
    labels: Mapping[str, str]
    evaluated_at: float  # By Prometheus's clock. It says nothing of the value's age.
    value: float  # Finite.


class Series(Struct, gc=False):
    """An instant query fills `value`, and a range query `values`. A native histogram has none."""

    metric: dict[str, str] = {}
    value: tuple[float, str] | None = None
    values: tuple[tuple[float, str], ...] = ()


class _Data(Struct, rename="camel"):
    result_type: str
    result: Raw


class _Answer(Struct):
    data: _Data
    warnings: list[str] | None = None


class PromQl:
    """The one client of Prometheus."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint

    def ask_all(self, expressions: Sequence[str]) -> list[bytes | SourceError]:
        """Sends instant queries all at once, and leaves the answers undecoded."""
        timeout = f"{self._endpoint.timeout_s:g}"
        requests = [("/api/v1/query", {"query": each, "timeout": timeout}) for each in expressions]
        return self._endpoint.get_all(requests)

    def query_range(self, parameters: Mapping[str, str]) -> tuple[list[Series], list[str]]:
        """Returns the series, and the server's warnings. Raises SourceError."""
        answer = decode(self._endpoint.get("/api/v1/query_range", parameters), _Answer, _MEANING)
        return decode(bytes(answer.data.result), list[Series], _MEANING), answer.warnings or []


def number(text: str) -> float:
    """Reads a sample's value, which may be NaN or infinite. Raises SourceError."""
    try:
        return float(text)
    except ValueError:
        raise SourceError(f"the answer has {quoted(text)} for a number") from None


def vector_of(body: bytes) -> list[Raw]:
    """Returns an instant query's series undecoded, for `samples_of`. Raises SourceError."""
    data = decode(body, _Answer, _MEANING).data
    if data.result_type != "vector":
        raise SourceError(f"the result is a {quoted(data.result_type)}, not an instant vector")
    return decode(bytes(data.result), list[Raw], _MEANING)


def samples_of(series: Sequence[Raw]) -> list[Sample]:
    """Decodes series, and leaves out values that are NaN or infinite. Raises SourceError."""
    found = decode(b"[%b]" % b",".join(series), list[Series], _MEANING)
    samples = [Sample(s.metric, s.value[0], number(s.value[1])) for s in found if s.value]
    return [sample for sample in samples if isfinite(sample.value)]
