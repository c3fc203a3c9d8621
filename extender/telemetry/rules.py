"""What the strategies make of the metrics."""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from extender.telemetry.columns import Column, Mask, Number
from extender.telemetry.policy import Label, Rule, Strategy

Columns = Mapping[str, Column]
Ranks = NDArray[np.int32]

UNRANKED = -1
_COMPARISONS = {"LessThan": np.less, "GreaterThan": np.greater, "Equals": np.equal}


def matches(strategy: Strategy, columns: Columns, size: int) -> Mask:
    if not strategy.rules:
        return np.zeros(size, bool)
    each = np.array([_holds(rule, columns[rule.metric]) for rule in strategy.rules])
    return np.asarray(each.all(axis=0) if strategy.needs_all else each.any(axis=0))


def ranks(strategy: Strategy, columns: Columns, size: int) -> Ranks:
    """Ranks the nodes by the first rule. The lowest rank is the best."""
    if not strategy.rules:
        return np.full(size, UNRANKED, np.int32)
    rule = strategy.rules[0]
    column = columns[rule.metric]
    if rule.operator == "Equals":
        order = np.zeros(size, np.int32)
    else:
        order = column.ranks if rule.operator == "LessThan" else size - column.ranks
    return np.where(column.known, order, UNRANKED)


def labels(strategy: Strategy, columns: Columns, size: int) -> dict[Label, Mask]:
    """Returns the nodes that get each label."""
    claims = defaultdict[str, list[tuple[Rule, str]]](list)
    for rule in strategy.rules:
        for key, value in rule.labels:
            claims[key].append((rule, value))
    is_labelled, winners = matches(strategy, columns, size), {}
    for key, rivals in claims.items():
        winners[key], is_mixed = _contest([rule for rule, _ in rivals], columns, size)
        is_labelled &= ~is_mixed
    found: dict[Label, Mask] = {}
    for key, rivals in claims.items():
        for number, (_, value) in enumerate(rivals):
            wins = is_labelled & (winners[key] == number)
            found[key, value] = wins | found.get((key, value), wins)
    return found


def _contest(rules: list[Rule], columns: Columns, size: int) -> tuple[Ranks, Mask]:
    """Returns the rule that wins the key on each node, and the nodes where operators differ."""
    winner, best = np.full(size, -1, np.int32), np.zeros(size, Number)
    by_operator = defaultdict[str, Mask](lambda: np.zeros(size, bool))
    for number, rule in enumerate(rules):
        column = columns[rule.metric]
        holds, wins = _holds(rule, column), winner < 0
        by_operator[rule.operator] |= holds
        if rule.operator != "Equals":
            wins |= _COMPARISONS[rule.operator](column.numbers, best)
        wins &= holds
        winner[wins], best[wins] = number, column.numbers[wins]
    return winner, np.sum(list(by_operator.values()), axis=0) > 1


def _holds(rule: Rule, column: Column) -> Mask:
    compared: Mask = _COMPARISONS[rule.operator](column.numbers, Number(rule.target))
    return column.known & compared
