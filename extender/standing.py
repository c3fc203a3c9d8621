"""Which pods a filter must let through, although it would refuse the node to another pod."""

from msgspec import Struct

_CRITICAL_PRIORITY = 2_000_000_000
_CRITICAL_CLASSES = ("system-cluster-critical", "system-node-critical")


class _Fields(Struct, rename="camel", frozen=True, gc=False):
    pass


class _Owner(_Fields, frozen=True):
    kind: str = ""


class _Metadata(_Fields, frozen=True):
    owner_references: tuple[_Owner, ...] | None = None


class _Requirement(_Fields, frozen=True):
    key: str = ""
    operator: str = ""
    values: tuple[str, ...] | None = None


class _Term(_Fields, frozen=True):
    match_fields: tuple[_Requirement, ...] | None = None

    @property
    def node_name(self) -> str | None:
        """The one node that the term names, if it does."""
        for each in self.match_fields or ():
            if (each.key, each.operator) == ("metadata.name", "In") and each.values:
                return each.values[0]  # The API server allows only one.
        return None


class _Selector(_Fields, frozen=True):
    node_selector_terms: tuple[_Term, ...] | None = None


class _NodeAffinity(_Fields, frozen=True):
    required_during_scheduling_ignored_during_execution: _Selector | None = None


class _Affinity(_Fields, frozen=True):
    node_affinity: _NodeAffinity | None = None


class _Spec(_Fields, frozen=True):
    priority: int = 0
    priority_class_name: str = ""
    affinity: _Affinity | None = None


class _Status(_Fields, frozen=True):
    nominated_node_name: str = ""


class Standing(_Fields, frozen=True):
    """Decode it from a Pod's JSON."""

    metadata: _Metadata = _Metadata()
    spec: _Spec = _Spec()
    status: _Status = _Status()

    @property
    def is_essential(self) -> bool:
        """Whether a node or the cluster needs this pod, so that it cannot wait for less load."""
        return (
            self.spec.priority >= _CRITICAL_PRIORITY
            or self.spec.priority_class_name in _CRITICAL_CLASSES
            or any(owner.kind == "DaemonSet" for owner in self.metadata.owner_references or ())
            or self._is_made_for_one_node()
        )

    @property
    def nominated_node(self) -> str:
        """Where the scheduler has preempted pods for this one, or empty.

        The scheduler does not ask a filter before it preempts. To refuse that node afterwards
        would leave the victims gone and the pod pending.
        """
        return self.status.nominated_node_name

    def _is_made_for_one_node(self) -> bool:
        """Controllers that work like a DaemonSet tie their pods to a node in this way."""
        affinity = self.spec.affinity.node_affinity if self.spec.affinity else None
        if not affinity or not (
            required := affinity.required_during_scheduling_ignored_during_execution
        ):
            return False
        names = {term.node_name for term in required.node_selector_terms or ()}
        return len(names) == 1 and None not in names
