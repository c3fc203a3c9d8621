"""Every name by which Kubernetes objects speak to the agent: labels, annotations and resources."""

from collections.abc import Mapping
from enum import Enum

from kube import names as shared

CPU, MEMORY = shared.CPU, shared.MEMORY
DEFAULT_BATCH_NAMES = shared.DEFAULT_BATCH_NAMES

CONFIGMAP_NAME, CONFIGMAP_KEY = "volcano-agent-configuration", "colocation-config"
# Volcano's name, since users' event filters and alerts match on it.
EVENT_SOURCE = "volcano-agent"

NAME_LABEL = shared.NAME_LABEL
AGENT_SELECTOR = f"{NAME_LABEL}={shared.AGENT_NAME}"
DOCTOR_NAME = "pumice-doctor"  # What `doctor --node` makes has a name that begins so.
FLAGS_FROM_VARIABLE = "PUMICE_DOCTOR_FLAGS_FROM"  # In the pod of `doctor --node`.
# Whoever may ask for this account's token, with a node's audience, may read what names its pods.
READER_ACCOUNT, TOKEN_HEADER = "pumice-reader", "X-Pumice-Token"
# Whoever knows the UID of an agent's pod may read its figures by namespace.
POD_UID_PARAMETER = "pod_uid"

# On the Node.
COLOCATION_LABEL = "volcano.sh/colocation"
OVERSUBSCRIPTION_LABEL = "volcano.sh/oversubscription"
MANAGED_LABEL = shared.MANAGED_LABEL
STATE_ANNOTATION = "pumice.io/state"
PAUSE_ANNOTATION = "pumice.io/pause"
BANDWIDTH_ANNOTATION = "volcano.sh/network-bandwidth-rate"
TYPES_ANNOTATION = "volcano.sh/oversubscription-types"
WATERMARK_PREFIXES = ("volcano.sh/evicting-", "volcano.sh/oversubscription-evicting-")
TAINT_KEY = "volcano.sh/offline-job-evicting"

# On a pod.
BATCH_LABEL = shared.BATCH_LABEL
LEVEL_ANNOTATION = shared.LEVEL_ANNOTATION
BURST_ANNOTATION = "volcano.sh/enable-quota-burst"
BURST_TIME_ANNOTATION = "volcano.sh/quota-burst-time"
MEMORY_RATIOS_ANNOTATION = "volcano.sh/colocation-config"
CONVERTED_ANNOTATION = shared.CONVERTED_ANNOTATION
CLEANUP_ANNOTATION = "pumice.io/cleanup"
CNI_BANDWIDTH_ANNOTATIONS = {d: f"kubernetes.io/{d}-bandwidth" for d in ("ingress", "egress")}
MIRROR_ANNOTATION = shared.MIRROR_ANNOTATION
STATIC_HASH_ANNOTATION = "kubernetes.io/config.hash"

TRUE_SPELLINGS = ("1", "t", "T", "true", "True", "TRUE")
_FALSE_SPELLINGS = ("0", "f", "F", "false", "False", "FALSE")


class Level(Enum):
    """A pod's place in the order of priority. Only BE is batch work; all others are online."""

    LC = "LC"
    HLS = "HLS"
    LS = "LS"
    NONE = None
    BE = "BE"

    @property
    def is_high(self) -> bool:
        return self in (Level.LC, Level.HLS)


def reader_audience(node_name: str) -> str:
    return f"pumice-agents/{node_name}"


def parse_bool(text: str) -> bool | None:
    """Go's spellings of a boolean; None for anything else."""
    if text in TRUE_SPELLINGS:
        return True
    return False if text in _FALSE_SPELLINGS else None


def oversubscription_on(labels: Mapping[str, str]) -> bool:
    return labels.get(OVERSUBSCRIPTION_LABEL) in TRUE_SPELLINGS


def colocation_on(labels: Mapping[str, str]) -> bool:
    return labels.get(COLOCATION_LABEL) in TRUE_SPELLINGS or oversubscription_on(labels)
