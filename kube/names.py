"""The names on pods and namespaces that more than one of the programs reads or writes."""

CPU, MEMORY = "cpu", "memory"
DEFAULT_BATCH_NAMES = {CPU: "kubernetes.io/batch-cpu", MEMORY: "kubernetes.io/batch-memory"}

BATCH_LABEL = "pumice.io/batch"
LEVEL_ANNOTATION = "volcano.sh/qos-level"
CONVERTED_ANNOTATION = "pumice.io/converted"
NOT_CONVERTED_ANNOTATION = "pumice.io/not-converted"
MIRROR_ANNOTATION = "kubernetes.io/config.mirror"

# The webhook's Deployment, Service and configuration.
ADMISSION_NAME = "pumice-admission"
WEBHOOK_CONFIGURATION_PATH = (
    f"/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations/{ADMISSION_NAME}"
)

# A probe with this timeout can be answered by a BE pod in a CPU peak.
PATIENT_PROBE_S = 60
