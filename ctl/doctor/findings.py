"""What a check has to say."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum

from agent.policy.options import Feature

EVERY_FEATURE = tuple(Feature)


class Verdict(StrEnum):
    """From best to worst."""

    WORKS = "works"
    WARNING = "warning"  # Worth knowing, but no feature is the worse for it.
    UNKNOWN = "unknown"
    PARTLY = "partly"
    FAILS = "fails"


@dataclass(frozen=True)
class Finding:
    check: str
    verdict: Verdict
    detail: str
    fix: str | None = None
    features: tuple[Feature, ...] = ()  # Without any, it is about the agent as a whole.


def worst(findings: Iterable[Finding]) -> Verdict:
    verdicts = (each.verdict for each in findings if each.verdict is not Verdict.WARNING)
    return max(verdicts, key=list(Verdict).index, default=Verdict.WORKS)
