"""Which names the batch resources may be given."""

from agent.model.names import DEFAULT_BATCH_NAMES
from kube.selectors import is_label_key

_QUOTA_PREFIX = "requests."
_RESERVED_PREFIXES = (
    _QUOTA_PREFIX,
    "hugepages-",
    "attachable-volumes-",
    "deviceclass.resource.kubernetes.io/",
)
# Where well-known device plugins publish. Pumice would overwrite their counts, and remove them.
_DEVICE_DOMAINS = (
    "amazon.com",
    "amazonaws.com",
    "amd.com",
    "gke.io",
    "google.com",
    "habana.ai",
    "huawei.com",
    "intel.com",
    "kubevirt.io",
    "nvidia.com",
    "rdma",
    "volcano.sh",
    "xilinx.com",
)


def problem_with(name: str, resource: str) -> str | None:
    """Why batch `resource`, which is cpu or memory, cannot be published under this name."""
    domain, _, local_name = name.rpartition("/")
    # Kubernetes wants the name to be valid in a ResourceQuota too.
    if not (domain and is_label_key(name) and is_label_key(_QUOTA_PREFIX + name)):
        return "is not a resource name with a prefix, like example.com/cpu"
    if name.startswith(_RESERVED_PREFIXES):
        return "starts with a prefix that Kubernetes reserves"
    is_device_domain = any(f".{domain}".endswith(f".{each}") for each in _DEVICE_DOMAINS)
    if is_device_domain and not local_name.startswith("batch"):
        return "may be a device plugin's; use a domain of your own, like example.com/batch-cpu"
    if name in DEFAULT_BATCH_NAMES.values() and name != DEFAULT_BATCH_NAMES[resource]:
        return f"is not a name for {resource}: pods ask for it in another unit"
    return None
