"""AdmissionReviews: what is asked, and the answer with its patch."""

import base64
from collections.abc import Iterator
from enum import StrEnum
from typing import Annotated, Any, Literal, NamedTuple

import msgspec
from msgspec import Meta, Struct

from kube.conversion.model import Json
from kube.text import printable

MAX_REQUEST_BYTES = 4 * 2**20
# JSON can grow a hundredfold when it is decoded, so its commas and brackets are counted first.
MAX_SEPARATORS = 100_000
_MAX_WARNING_LENGTH = 250  # The API server cuts off longer ones.

_Name = Annotated[str, Meta(max_length=253)]


class BadRequestError(Exception):
    """The message says what is wrong with the request."""


class _Kind(Struct):
    group: str = ""
    kind: str = ""


class Request(Struct, rename="camel"):
    uid: Annotated[str, Meta(min_length=1, max_length=253)]
    kind: _Kind = msgspec.field(default_factory=_Kind)
    namespace: _Name = ""
    operation: str = "CREATE"
    sub_resource: str = ""
    dry_run: bool | None = None
    object: dict[str, Any] | None = None
    old_object: dict[str, Any] | None = None

    @property
    def is_pod_update(self) -> bool:
        is_pod = (self.kind.group, self.kind.kind) == ("", "Pod")
        return is_pod and self.operation == "UPDATE" and bool(self.object and self.old_object)

    @property
    def created_kind(self) -> str | None:
        """Pod or Job, if the request makes one."""
        kind = self.kind.group, self.kind.kind
        is_new = self.operation == "CREATE" and not self.sub_resource and self.object
        return self.kind.kind if is_new and kind in (("", "Pod"), ("batch", "Job")) else None


class _Review(Struct, rename="camel"):
    api_version: Literal["admission.k8s.io/v1"]
    kind: Literal["AdmissionReview"]
    request: Request


class Handling(StrEnum):
    """The values of a metric's label."""

    CONVERTED = "converted"
    NOT_SELECTED = "not_selected"
    EXEMPT = "exempt"
    NO_ROOM = "no_room"
    FELL_BACK = "fell_back"
    OVER_QUOTA = "over_quota"
    UNSAFE = "unsafe"
    FAILED = "failed"
    PASSED_ON = "passed_on"
    KEPT = "kept"  # An update would have taken the conversion back.
    UNCOUNTED = "uncounted"  # Its Job is not to count its end.


class Verdict(NamedTuple):
    outcome: Handling
    why: str = ""
    warnings: tuple[str, ...] = ()
    patch: tuple[Json, ...] = ()
    is_refused: bool = False


def decode(body: bytes) -> Request:
    if sum(map(body.count, (b",", b"[", b"{"))) > MAX_SEPARATORS:
        raise BadRequestError(f"it has more than the limit of {MAX_SEPARATORS} commas and brackets")
    try:
        return msgspec.json.decode(body, type=_Review).request
    except RecursionError:
        raise BadRequestError("its JSON is nested too deeply") from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise BadRequestError(f"it is no AdmissionReview: {error}") from None


def patch_between(before: Json, after: Json) -> Iterator[Json]:
    """Pumice changes only some fields of the metadata and the spec. Each goes whole."""
    if "metadata" not in before and "metadata" in after:
        yield {"op": "add", "path": "/metadata", "value": {}}
    for part in ("metadata", "spec"):
        old, new = before.get(part, {}), after.get(part, {})
        for key in old.keys() - new.keys():
            yield {"op": "remove", "path": f"/{part}/{key}"}
        for key, value in new.items():
            if old.get(key) != value:
                yield {"op": "add", "path": f"/{part}/{key}", "value": value}


def encode(request: Request, verdict: Verdict) -> bytes:
    response: Json = {"uid": request.uid, "allowed": not verdict.is_refused}
    if verdict.is_refused:
        response["status"] = {"code": 403, "reason": "Forbidden", "message": verdict.why}
    if verdict.patch:
        patch = base64.b64encode(msgspec.json.encode(verdict.patch)).decode()
        response |= {"patchType": "JSONPatch", "patch": patch}
    if verdict.warnings:
        lines = (printable(f"Pumice: {each}")[:_MAX_WARNING_LENGTH] for each in verdict.warnings)
        response["warnings"] = list(lines)
    if verdict.why:
        response["auditAnnotations"] = {verdict.outcome.value.replace("_", "-"): verdict.why}
    review = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}
    return msgspec.json.encode(review)
