"""The two node labels that opt a node in."""

from collections.abc import Mapping

COLOCATION_LABEL = "volcano.sh/colocation"
OVERSUBSCRIPTION_LABEL = "volcano.sh/oversubscription"

TRUE_SPELLINGS = ("1", "t", "T", "true", "True", "TRUE")
_FALSE_SPELLINGS = ("0", "f", "F", "false", "False", "FALSE")


def parse_bool(text: str) -> bool | None:
    """Go's spellings of a boolean; None for anything else."""
    if text in TRUE_SPELLINGS:
        return True
    return False if text in _FALSE_SPELLINGS else None


def oversubscription_on(labels: Mapping[str, str]) -> bool:
    return labels.get(OVERSUBSCRIPTION_LABEL) in TRUE_SPELLINGS


def colocation_on(labels: Mapping[str, str]) -> bool:
    return labels.get(COLOCATION_LABEL) in TRUE_SPELLINGS or oversubscription_on(labels)
