"""How much of each batch resource every container of a pod is to get."""

from collections.abc import Iterator
from dataclasses import dataclass

from kube.conversion import limit_ranges
from kube.conversion.model import Surroundings, UnsafeError, is_default_style
from kube.names import CPU, MEMORY
from kube.objects import Container, Pod
from kube.requests import declared, is_sidecar, peak_total
from kube.text import quoted


@dataclass
class Amount:
    """Millicores or bytes. Zero is none."""

    request: int
    limit: int


Amounts = dict[str, dict[str, Amount]]  # By container, and by cpu or memory.


def amounts_of(pod: Pod, around: Surroundings) -> Amounts:
    """What the pod asks for, with its pod-level resources shared out among its containers."""
    found = {
        container.name: {each: _own(container, each, around) for each in (CPU, MEMORY)}
        for container in pod.all_containers
    }
    if len(found) < len(pod.all_containers):
        raise UnsafeError("two containers have the same name")
    whole = pod.spec.resources
    if others := sorted({*whole.requests, *whole.limits} - {CPU, MEMORY}):
        raise UnsafeError(f"its pod-level resources include {quoted(others[0])}")
    for resource in (CPU, MEMORY):
        _share_out(pod, resource, {name: each[resource] for name, each in found.items()}, around)
    if around.has_tenant_policy:
        _need_memory_limits(found, "the tenant policy requires one on a BE pod")
    return found


def make_equal(amounts: Amounts, around: Surroundings) -> Iterator[str]:
    """Under a name of one's own, a request has to be its limit. Yields what that changes."""
    if not is_default_style(name := around.batch_names[MEMORY]):
        asking = {key: each for key, each in amounts.items() if each[MEMORY].request}
        _need_memory_limits(asking, f"{name} would turn its request into one")
    for resource, name in around.batch_names.items():
        own = [] if is_default_style(name) else [each[resource] for each in amounts.values()]
        if any(each.request and not each.limit for each in own):
            yield f"its CPU request is now a limit too, as {name} requires"
        if any(each.request < each.limit for each in own):
            yield f"it now requests as much as its limit, as {name} requires"
        for each in own:
            each.request = each.limit = each.limit or each.request


def add_default_requests(amounts: Amounts, pod: Pod, around: Surroundings) -> Iterator[str]:
    """A pod that requests none of a resource would ignore its offer. Yields what it is given."""
    for resource, name in around.batch_names.items():
        default, main = around.default_requests[resource], amounts[pod.spec.containers[0].name]
        is_requested = any(each[resource].request for each in amounts.values())
        # Under a name of one's own, the request would be a limit too.
        if default and not is_requested and is_default_style(name):
            main[resource].request = min(default, main[resource].limit or default)
            yield f"it requests no {resource}, so it is given the default request"


def _need_memory_limits(amounts: Amounts, why: str) -> None:
    for name, each in amounts.items():
        if not each[MEMORY].limit:
            raise UnsafeError(f"container {quoted(name)} has no memory limit, and {why}")


def _own(container: Container, resource: str, around: Surroundings) -> Amount:
    """Batch quantities that its author wrote win over native ones, which may be mere defaults."""
    sections = container.resources.requests, container.resources.limits
    name = around.batch_names[resource]
    if any(each.get(key, "").startswith("-") for each in sections for key in (resource, name)):
        raise UnsafeError(f"container {quoted(container.name)} has a negative quantity")
    native, batch = (
        Amount(*(declared(each, key) for each in sections)) for key in (resource, name)
    )

    def is_written(key: str) -> bool:
        own = (each[key] for each in sections if declared(each, key))
        return not all(limit_ranges.is_default(text, key, around.limit_ranges) for text in own)

    found = native
    if batch != Amount(0, 0) and (is_written(name) or not is_written(resource)):
        # A native limit stays in force, unless it is a default that the request has outgrown.
        found = Amount(batch.request, batch.limit or native.limit * (native.limit >= batch.request))
    if 0 < found.limit < found.request:
        raise UnsafeError(
            f"container {quoted(container.name)} requests more {resource} than its limit"
        )
    return found


def _share_out(pod: Pod, resource: str, amounts: dict[str, Amount], around: Surroundings) -> None:
    """Kubernetes takes no batch resource at the pod's level."""
    limit = declared(pod.spec.resources.limits, resource)
    asked = peak_total(pod, lambda container: amounts[container.name].request)
    request = declared(pod.spec.resources.requests, resource) or (0 if asked else limit)
    if limit and max(request, asked, *(each.limit for each in amounts.values())) > limit:
        raise UnsafeError(f"it asks for more {resource} than its pod-level limit")
    unlimited = [each for each in amounts.values() if limit and not each.limit]
    if unlimited and len(amounts) > 1 and not is_default_style(around.batch_names[resource]):
        raise UnsafeError(
            f"its containers share a pod-level {resource} limit, which "
            f"{around.batch_names[resource]} would reserve for each of them"
        )
    for each in unlimited:
        each.limit = limit  # The agent holds them to it together, by the pod's annotation.

    def lacking() -> int:
        return request - peak_total(pod, lambda container: amounts[container.name].request)

    # What none of them could use, by its own limit, is not requested.
    lasting = (*pod.spec.containers, *filter(is_sidecar, pod.spec.init_containers))
    for each in (amounts[container.name] for container in lasting):
        # A second step is needed where an init container asked for more than the others together.
        while (more := min(lacking(), (each.limit or request) - each.request)) > 0:
            each.request += more
