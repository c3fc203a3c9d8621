"""Kubernetes label selectors, matched and validated by the API server's rules."""

import re
from collections.abc import Iterator, Mapping

from msgspec import Struct

from kube.text import quoted

_NAME = re.compile(r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?")
_DNS_LABEL = re.compile(r"[a-z0-9]([-a-z0-9]*[a-z0-9])?")
_MAX_PREFIX_LENGTH = 253


def is_label_key(key: str) -> bool:
    """A name of up to 63 characters, optionally after a DNS subdomain and a slash."""
    prefix, slash, name = key.rpartition("/")
    prefix_is_valid = not slash or (
        len(prefix) <= _MAX_PREFIX_LENGTH and all(map(_DNS_LABEL.fullmatch, prefix.split(".")))
    )
    return prefix_is_valid and _NAME.fullmatch(name) is not None


def is_label_value(value: str) -> bool:
    return not value or _NAME.fullmatch(value) is not None


class Requirement(Struct, frozen=True):
    """One element of `matchExpressions`."""

    key: str = ""
    operator: str = ""
    values: tuple[str, ...] = ()

    def _holds(self, labels: Mapping[str, str]) -> bool:
        if self.operator in ("In", "NotIn"):
            return (labels.get(self.key) in self.values) == (self.operator == "In")
        return (self.key in labels) == (self.operator == "Exists")

    def _problems(self) -> Iterator[str]:
        if not is_label_key(self.key):
            yield f"{quoted(self.key)} is not a valid label key"
        if self.operator in ("In", "NotIn"):
            if not self.values:
                yield f"operator {self.operator} needs at least one value"
        elif self.operator in ("Exists", "DoesNotExist"):
            if self.values:
                yield f"operator {self.operator} takes no values"
        else:
            yield f"operator {quoted(self.operator)} is not In, NotIn, Exists or DoesNotExist"
        for value in self.values:
            if not is_label_value(value):
                yield f"{quoted(value)} is not a valid label value"


class LabelSelector(Struct, frozen=True, rename="camel"):
    """All requirements must hold, so an empty selector matches everything."""

    match_labels: dict[str, str] = {}
    match_expressions: tuple[Requirement, ...] = ()

    @property
    def requirements(self) -> tuple[Requirement, ...]:
        """Both fields in one form."""
        equalities = (Requirement(key, "In", (value,)) for key, value in self.match_labels.items())
        return (*equalities, *self.match_expressions)

    def problem(self) -> str | None:
        """Why Kubernetes would refuse this selector, or None if it is valid."""
        return next((text for each in self.requirements for text in each._problems()), None)

    def matches(self, labels: Mapping[str, str]) -> bool:
        """An invalid selector matches nothing."""
        return all(each._holds(labels) for each in self.requirements) and self.problem() is None
