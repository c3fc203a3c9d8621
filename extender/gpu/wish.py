"""What a pod wants of a node's cards."""

from collections.abc import Mapping
from dataclasses import dataclass

from kube.objects import Container, Pod
from kube.quantity import is_fractional, whole

PREFIX = "gpu.intel.com/"
TILES = "tiles"
_CARD_RESOURCES = ("i915", "xe")
# One for the whole node, which kube-scheduler counts itself.
_MONITORING = ("i915_monitoring", "xe_monitoring")
_SAME_GPU, _XE_LINK, _SINGLE_NUMA = (
    "gas-same-gpu",
    "gas-allocate-xelink",
    "gas-allocate-single-numa",
)


class NoFitError(Exception):
    """The message is the reason, as `kubectl describe pod` will show it."""


@dataclass(frozen=True)
class Lists:
    """Whether the pods' `gas-allow` and `gas-deny` count."""

    allow: bool = False
    deny: bool = False


@dataclass(frozen=True)
class Need:
    """Of one container."""

    cards: int
    per_card: Mapping[str, int]  # By the resource's name without its prefix.


@dataclass(frozen=True)
class Wish:
    needs: tuple[Need, ...]  # For each container, in order.
    same_card: tuple[int, ...] = ()  # Containers, by their place.
    is_linked: bool = False
    is_single_numa: bool = False
    allowed: frozenset[str] | None = None
    denied: frozenset[str] = frozenset()

    @property
    def wants_cards(self) -> bool:
        return any(need.cards for need in self.needs)


def amounts_of(container: Container) -> dict[str, int]:
    """Its GPU resources by short name. Raises NoFitError for one that is no whole number."""
    amounts = {}
    for name, text in {**container.resources.limits, **container.resources.requests}.items():
        if not name.startswith(PREFIX):
            continue
        try:
            is_whole, amount = not (is_fractional(text) or text.startswith("-")), whole(text)
        except (ValueError, ArithmeticError):
            is_whole, amount = False, 0
        if not is_whole:
            raise NoFitError(f"the pod's {name} is {text[:40]!r}, which is no whole number")
        if amount:
            amounts[name.removeprefix(PREFIX)] = amount
    return amounts


def shared_out(amounts: Mapping[str, int], cards: int) -> dict[str, int]:
    return {name: amount // cards for name, amount in amounts.items() if name not in _MONITORING}


def wish_of(pod: Pod, lists: Lists) -> Wish:
    """Raises NoFitError if no node could ever grant it. Init containers get no cards."""
    annotations = pod.metadata.annotations
    amounts = [amounts_of(container) for container in pod.spec.containers]
    needs = tuple(map(_need, amounts))
    if not any(need.cards for need in needs):
        return Wish(needs)
    allowed = annotations.get("gas-allow") if lists.allow else None
    wish = Wish(
        needs,
        _same_card(pod, amounts),
        _XE_LINK in annotations,
        _SINGLE_NUMA in annotations,
        None if allowed is None else frozenset(_listed(allowed)),
        frozenset(_listed(annotations.get("gas-deny", "") if lists.deny else "")),
    )
    if wish.is_linked:
        _check_linked(wish, amounts)
    return wish


def _need(amounts: Mapping[str, int]) -> Need:
    kinds = [name for name in _CARD_RESOURCES if name in amounts]
    if len(kinds) > 1:
        raise NoFitError(f"a container requests both {PREFIX}i915 and {PREFIX}xe")
    if not kinds:
        if other := sorted(amounts.keys() - set(_MONITORING)):
            raise NoFitError(f"a container requests {PREFIX}{other[0]} without {PREFIX}i915 or xe")
        return Need(0, {})
    cards = amounts[kinds[0]]
    if 0 < amounts.get(TILES, 0) < cards:
        raise NoFitError(f"a container requests fewer {PREFIX}{TILES} than cards")
    return Need(cards, shared_out(amounts, cards))


def _listed(text: str) -> list[str]:
    return [name for part in text.split(",") if (name := part.strip())]


def _same_card(pod: Pod, amounts: list[dict[str, int]]) -> tuple[int, ...]:
    if _SAME_GPU not in pod.metadata.annotations:
        return ()
    names = _listed(pod.metadata.annotations[_SAME_GPU])
    places = {container.name: place for place, container in enumerate(pod.spec.containers)}
    if len(names) < 2 or len(set(names)) < len(names) or not places.keys() >= set(names):
        raise NoFitError(f"{_SAME_GPU} must name two or more different containers of the pod")
    for name in names:
        own = amounts[places[name]]
        if sum(own.get(each, 0) for each in _CARD_RESOURCES) != 1:
            raise NoFitError(
                f"with {_SAME_GPU}, {name} must request exactly one {PREFIX}i915 or xe"
            )
        if banned := [each for each in (TILES, *_MONITORING) if each in own]:
            raise NoFitError(f"with {_SAME_GPU}, {name} may not request {PREFIX}{banned[0]}")
    return tuple(sorted(places[name] for name in names))


def _check_linked(wish: Wish, amounts: list[dict[str, int]]) -> None:
    if wish.same_card:
        raise NoFitError(f"{_XE_LINK} and {_SAME_GPU} exclude each other")
    for need, own in zip(wish.needs, amounts, strict=True):
        if need.cards % 2:
            raise NoFitError(f"{_XE_LINK} needs an even number of {PREFIX}i915 or xe")
        if own.get(TILES, 0) != need.cards:
            raise NoFitError(f"{_XE_LINK} needs as many {PREFIX}{TILES} as cards")
