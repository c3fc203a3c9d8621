"""Builds each strategy from Trimaran's arguments, with Trimaran's defaults and fallbacks."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

from extender.nodes import RESOURCES
from extender.strategies.file import PluginConfigError, documents_in
from extender.strategies.least_loaded import LeastLoaded
from extender.strategies.load_variation import LoadVariationRiskBalancing
from extender.strategies.low_risk import LowRiskOverCommitment
from extender.strategies.model import Strategy
from extender.strategies.peaks import Peaks, PowerModel
from extender.strategies.target_load_packing import TargetLoadPacking
from kube.document.values import Value
from kube.quantity import milli

POWER_MODEL_VARIABLE = "NODE_POWER_MODEL"

# Far beyond any use, and low enough that no formula overflows.
_LARGEST = 1e9
_LARGEST_EXPONENT = 5

Fields = Mapping[str, Value]


class Recipe(NamedTuple):
    keys: tuple[str, ...]
    build: Callable[[Fields, list[str]], Strategy]  # Adds its warnings to the list.


def _number(value: Value | None, default: float, usable: Callable[[float], bool]) -> float:
    if value is None:
        return default
    if usable(number := value.number(_LARGEST)):
        return number
    value.warn(f"{number:g} is out of range, so the default of {default:g} applies")
    return default


def _whole(value: Value | None, default: float) -> int:
    number = _number(value, default, lambda number: number > 0)
    if value and number % 1:
        raise value.expected("a whole number")
    return int(number)


def _target_load_packing(fields: Fields, warnings: list[str]) -> Strategy:
    default = TargetLoadPacking()
    target = _whole(fields.get("targetUtilization"), default.target_percent)
    if target > 100:
        raise fields["targetUtilization"].expected("a percentage of at most 100")
    millicores = default.default_millicores
    requests = fields.get("defaultRequests")
    if requests and (cpu := requests.fields(RESOURCES).get("cpu")):
        text = cpu.trimmed("a quantity such as 500m")
        try:
            millicores = milli(text)
        except (ValueError, ArithmeticError):
            raise cpu.expected("a quantity such as 500m") from None
        if text.startswith("-"):
            raise cpu.expected("a quantity that is not negative")
    multiplier = _number(
        fields.get("defaultRequestsMultiplier"), default.requests_multiplier, lambda n: n >= 0
    )
    return TargetLoadPacking(target, millicores, multiplier)


def _load_variation(fields: Fields, warnings: list[str]) -> Strategy:
    default = LoadVariationRiskBalancing()
    return LoadVariationRiskBalancing(
        _number(fields.get("safeVarianceMargin"), default.margin, lambda n: n >= 0),
        _number(fields.get("safeVarianceSensitivity"), default.sensitivity, lambda n: n >= 0),
    )


def _low_risk(fields: Fields, warnings: list[str]) -> Strategy:
    default = LowRiskOverCommitment()
    given = fields.get("riskLimitWeights")
    weights = given.fields(RESOURCES) if given else {}
    return LowRiskOverCommitment(
        _whole(fields.get("smoothingWindowSize"), default.smoothing_window),
        _number(weights.get("cpu"), default.cpu_limit_weight, lambda n: 0 <= n <= 1),
        _number(weights.get("memory"), default.memory_limit_weight, lambda n: 0 <= n <= 1),
    )


def _peaks(fields: Fields, warnings: list[str]) -> Strategy:
    models = _power_models(fields["nodePowerModel"]) if "nodePowerModel" in fields else {}
    if not models and (file := os.environ.get(POWER_MODEL_VARIABLE)):
        try:
            with documents_in(Path(file), warnings) as documents:
                for document in documents:
                    models |= _power_models(document)
        except PluginConfigError as error:
            raise PluginConfigError(f"{POWER_MODEL_VARIABLE}: {error}") from None
    if not models:
        raise PluginConfigError(
            "Peaks needs a power model for each node: give nodePowerModel in --config, "
            f"or name a file of them in {POWER_MODEL_VARIABLE}"
        )
    return Peaks(models)


def _power_models(by_node: Value) -> dict[str, PowerModel]:
    return {name: _power_model(value) for name, value in by_node.entries().items()}


def _power_model(value: Value) -> PowerModel:
    fields = value.fields(PowerModel._fields)
    # Taken as 0, either would make the node look free of cost, and so the best.
    if missing := [key for key in ("k1", "k2") if key not in fields]:
        raise value.error(f"{missing[0]} is missing")
    k0 = fields["k0"].number() if "k0" in fields else 0
    return PowerModel(k0, fields["k1"].number(_LARGEST), fields["k2"].number(_LARGEST_EXPONENT))


RECIPES = {
    "LeastLoaded": Recipe((), lambda fields, warnings: LeastLoaded()),
    "TargetLoadPacking": Recipe(
        ("targetUtilization", "defaultRequests", "defaultRequestsMultiplier"), _target_load_packing
    ),
    "LoadVariationRiskBalancing": Recipe(
        ("safeVarianceMargin", "safeVarianceSensitivity"), _load_variation
    ),
    "LowRiskOverCommitment": Recipe(("smoothingWindowSize", "riskLimitWeights"), _low_risk),
    "Peaks": Recipe(("nodePowerModel",), _peaks),
}
