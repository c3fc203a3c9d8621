"""Works out the agent's mode, and says what keeps an agent from acting."""

from collections.abc import Iterator

from agent.config.sections import Config
from agent.model.mode import Mode
from agent.model.names import CLEANUP_ANNOTATION, PAUSE_ANNOTATION
from agent.policy.situation import Situation
from ctl.doctor.facts import Facts
from ctl.doctor.findings import Finding, Verdict


def in_force(facts: Facts, config: Config, is_configured: bool) -> Mode:
    cluster = facts.cluster
    could_list_nodes = not cluster.unreachable and "nodes" not in cluster.errors
    return Situation.of(
        facts.options,
        config if is_configured else None,
        labels={},
        annotations=cluster.node.annotations if cluster.node else {},
        is_cleaning_up=_is_cleaning_up(facts),
        has_node=cluster.node is not None or not could_list_nodes,
    ).mode


def _is_cleaning_up(facts: Facts) -> bool:
    """Looks at the agent's pod, or at any in its namespace where the pod's name is unknown."""
    return any(
        pod.asked_to_clean_up
        and not pod.finished
        and pod.reference.namespace == facts.namespace
        and facts.pod_name in ("", pod.reference.name)
        for pod in facts.cluster.pods or ()
    )


def check(facts: Facts, config: Config, mode: Mode) -> Iterator[Finding]:
    if mode is Mode.CLEANING_UP:
        detail = (
            f"An uninstall has begun: the agent's pod has {CLEANUP_ANNOTATION}. Running batch "
            "pods keep their limits, but nothing is offered and only a shortage evicts"
        )
        fix = (
            "To finish, delete the pods that use batch resources and uninstall again. To keep "
            "Pumice, delete the agent's pod"
        )
        yield Finding("mode", Verdict.FAILS, detail, fix)
    if facts.options.dry_run or config.mode.dry_run:
        cause = "--dry-run" if facts.options.dry_run else "modeConfig.dryRun"
        detail = f"This is a dry run, because of {cause}: the agent changes nothing"
        yield Finding("mode", Verdict.WARNING, detail, f"To go live, remove {cause}")
    if config.mode.pause:
        detail = "The node is paused: no new offers or throttles, and only a shortage evicts"
        fix = f"To resume, remove the annotation {PAUSE_ANNOTATION} or modeConfig.pause"
        yield Finding("mode", Verdict.WARNING, detail, fix)
