"""A TASPolicy, checked. Tenants write these, so nothing in one is trusted."""

import re
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from kube.objects import Object
from kube.quantity import INT64_MAX
from kube.selectors import is_label_value
from kube.text import excerpt

GROUP_PATH = "/apis/telemetry.intel.com/v1alpha1"
LABEL_PREFIX = "telemetry.aware.scheduling."
VIOLATING = "violating"
STRATEGIES = ("dontschedule", "scheduleonmetric", "deschedule", "labeling")
METRIC_NAME = re.compile(r"[a-zA-Z0-9_-]{1,200}")

MAX_RULES = 64  # Of a strategy.
MAX_METRICS = 64
MAX_LABELS = 64
_MAX_SPEC_BYTES = 128 * 1024
_MAX_PROBLEMS = 5
_MAX_PREFIX_LENGTH = 253

Label = tuple[str, str]
Operator = Literal["LessThan", "GreaterThan", "Equals"]


class Status(Struct, frozen=True):
    compliance: str = ""
    message: str = ""


class TasPolicy(Object, frozen=True):
    spec: msgspec.Raw = msgspec.Raw(b"{}")  # One that cannot be read must not stop the watch.
    status: Status = Status()


class _WrittenRule(Struct):
    metricname: str
    operator: Operator
    target: Annotated[int, Meta(ge=-INT64_MAX - 1, le=INT64_MAX)] = 0
    labels: list[str] = []


class _WrittenStrategy(Struct, rename="camel"):
    rules: list[_WrittenRule]
    logical_operator: Literal["anyOf", "allOf", ""] = ""


class _Spec(Struct):
    strategies: dict[str, _WrittenStrategy]


class Rule(Struct, frozen=True):
    metric: str
    operator: Operator
    target: int
    labels: tuple[Label, ...] = ()  # Valid, and with their prefix.


class Strategy(Struct, frozen=True):
    rules: tuple[Rule, ...] = ()
    needs_all: bool = False

    @property
    def metrics(self) -> set[str]:
        return {rule.metric for rule in self.rules}


class Policy(Struct, frozen=True):
    namespace: str
    name: str
    created: str
    status: Status
    dontschedule: Strategy = Strategy()
    scheduleonmetric: Strategy = Strategy()
    deschedule: Strategy = Strategy()
    labeling: Strategy = Strategy()
    problems: tuple[str, ...] = ()  # Parts that are left out.
    refusal: str = ""  # Why none of it is in force.

    @property
    def path(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def metrics(self) -> set[str]:
        strategies = (self.dontschedule, self.scheduleonmetric, self.deschedule, self.labeling)
        return {rule.metric for strategy in strategies for rule in strategy.rules}

    @property
    def labels(self) -> set[Label]:
        """All that it could put on a node."""
        own = {label for rule in self.labeling.rules for label in rule.labels}
        return own | {(self.name, VIOLATING)} if self.deschedule.rules else own

    def refused(self, why: str) -> "Policy":
        return Policy(self.namespace, self.name, self.created, self.status, refusal=why)


class _RefusalError(Exception):
    pass


def policy_of(raw: TasPolicy) -> Policy:
    metadata = raw.metadata
    bare = Policy(metadata.namespace, metadata.name, metadata.creation_timestamp or "", raw.status)
    try:
        return _filled(bare, raw.spec)
    except _RefusalError as error:
        return bare.refused(str(error))


def _filled(bare: Policy, spec: msgspec.Raw) -> Policy:
    if len(spec) > _MAX_SPEC_BYTES:
        raise _RefusalError(f"its spec is over the limit of {_MAX_SPEC_BYTES // 1024} KiB")
    try:
        written = msgspec.json.decode(spec, type=_Spec).strategies
    except (msgspec.DecodeError, RecursionError) as error:
        raise _RefusalError(f"its spec cannot be read: {excerpt(str(error))}") from None
    problems, strategies = list[str](), dict[str, Strategy]()
    for kind, strategy in sorted(written.items()):
        if kind not in STRATEGIES:
            problems.append(f"the strategy {kind[:64]!r} is none of {', '.join(STRATEGIES)}")
        elif kind == "deschedule" and not is_label_value(bare.name):
            problems.append("deschedule needs a policy name that is a label: 63 characters at most")
        elif kind == "labeling" and len(LABEL_PREFIX + bare.name) > _MAX_PREFIX_LENGTH:
            longest = _MAX_PREFIX_LENGTH - len(LABEL_PREFIX)
            problems.append(f"labeling needs a policy name of {longest} characters at most")
        else:
            strategies[kind] = _strategy(kind, strategy, bare.name, problems)
    if len(problems) > _MAX_PROBLEMS:
        problems[_MAX_PROBLEMS:] = [f"{len(problems) - _MAX_PROBLEMS} more problems"]
    policy = msgspec.structs.replace(bare, problems=tuple(problems), **strategies)
    if len(policy.metrics) > MAX_METRICS:
        raise _RefusalError(f"it has more than the limit of {MAX_METRICS} metrics")
    if len(policy.labels) > MAX_LABELS:
        raise _RefusalError(f"it has more than the limit of {MAX_LABELS} labels")
    return policy


def _strategy(kind: str, written: _WrittenStrategy, name: str, problems: list[str]) -> Strategy:
    if len(written.rules) > MAX_RULES:
        raise _RefusalError(f"{kind} has more than the limit of {MAX_RULES} rules")
    rules = []
    for rule in written.rules[:1] if kind == "scheduleonmetric" else written.rules:
        if not METRIC_NAME.fullmatch(rule.metricname):
            raise _RefusalError(
                f"the metricname {rule.metricname[:64]!r} is not 1 to 200 letters, digits, _ or -"
            )
        labels = _labels(rule.labels, name, problems) if kind == "labeling" else ()
        rules.append(Rule(rule.metricname, rule.operator, rule.target, labels))
    return Strategy(tuple(rules), written.logical_operator == "allOf")


def _labels(texts: list[str], name: str, problems: list[str]) -> tuple[Label, ...]:
    labels: dict[str, str] = {}
    for text in texts:
        key, equals, value = text.partition("=")
        if equals and key and is_label_value(key) and is_label_value(value):
            labels.setdefault(f"{LABEL_PREFIX}{name}/{key}", value)
        else:
            problems.append(f"{text[:64]!r} is not a valid label like key=value")
    return tuple(labels.items())
