"""Lets the manifest of a converted pod be applied again."""

from typing import Any

from kube.conversion.model import Json, Surroundings
from kube.conversion.pod import restored

_NOTHING: tuple[Any, ...] = (None, {}, [])


def still_converted(stored: Json, wanted: Json, around: Surroundings) -> Json:
    """The pod that an update wants, without its attempts to take the conversion back."""
    original = restored(stored, around)
    metadata = wanted.get("metadata", {}) | {
        key: _merged(*(each["metadata"].get(key, {}) for each in (original, stored, wanted)))
        for key in ("labels", "annotations")
    }
    spec = _merged(original["spec"], stored["spec"], wanted["spec"])
    return wanted | {"metadata": metadata, "spec": spec}


def _merged(original: Any, stored: Any, wanted: Any) -> Any:
    if wanted == original or (wanted in _NOTHING and original in _NOTHING):
        return stored
    parts = original, stored, wanted
    if all(isinstance(each, dict) for each in parts):
        merged = {key: _merged(*(each.get(key) for each in parts)) for key in stored | wanted}
        return {key: value for key, value in merged.items() if value is not None}
    if all(
        isinstance(each, list) and len(each) == len(wanted) for each in (wanted, original, stored)
    ):
        return [_merged(*items) for items in zip(*parts, strict=True)]
    return wanted
