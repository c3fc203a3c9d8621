"""The names on pods and namespaces that more than one of the programs reads or writes."""

CPU, MEMORY = "cpu", "memory"
DEFAULT_BATCH_NAMES = {CPU: "kubernetes.io/batch-cpu", MEMORY: "kubernetes.io/batch-memory"}

BATCH_LABEL = "pumice.io/batch"
LEVEL_ANNOTATION = "volcano.sh/qos-level"
CONVERTED_ANNOTATION = "pumice.io/converted"
NOT_CONVERTED_ANNOTATION = "pumice.io/not-converted"
CONVERTED_LABEL = "pumice.io/converted"
# On a pod that Pumice has taken out of its Job's count. The value is the format's version.
UNCOUNTED_ANNOTATION, UNCOUNTED = "pumice.io/uncounted", "1"
JOB_FINALIZER = "batch.kubernetes.io/job-tracking"
MIRROR_ANNOTATION = "kubernetes.io/config.mirror"

MANAGED_LABEL = "pumice.io/managed"
KARPENTER_POOL_LABEL = "karpenter.sh/nodepool"
DO_NOT_DISRUPT_ANNOTATION = "karpenter.sh/do-not-disrupt"
# On a node whose batch pods keep Karpenter from removing it. The webhook sets it.
VACATE_ANNOTATION = "pumice.io/vacate"
NAME_LABEL, AGENT_NAME = "app.kubernetes.io/name", "pumice"

ADMISSION_NAME = "pumice-admission"  # The webhook's Deployment and Service.
# The API server calls webhooks in the order of these names, and others must see a pod unconverted.
WEBHOOK_CONFIGURATION_PATH = (
    f"/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations/zzz-{ADMISSION_NAME}"
)

# A probe with this timeout can be answered by a BE pod in a CPU peak.
PATIENT_PROBE_S = 60

LONGEST_STEM = 58


def pod_name_prefix(workload: str) -> str:
    """How its pods' names begin. The API server cuts a long name before it adds the random part."""
    return f"{workload}-"[:LONGEST_STEM]
