"""The beta distribution's CDF over arrays. SciPy has it, but would double the image."""

import math

import numpy as np
from numpy.typing import NDArray

from extender.strategies.model import Floats, Rows

# The fraction's length grows with the smaller parameter, and the rounding error of its factor with
# their sum. Past these the normal approximation is the better one.
_NORMAL_FROM_SMALLER = 5e3
_NORMAL_FROM_SUM = 1e9
_MAX_TERMS = 400
_TERMS_BETWEEN_CHECKS = 4
_TOLERANCE = 1e-10
_TINY = 1e-300  # Added to a divisor, it changes only a zero.
_STIRLING_SHIFT = 6


def beta_cdf(a: Floats, b: Floats, x: Floats) -> Floats:
    """Computes the regularised incomplete beta function, in one dimension. `a`, `b` are over 0."""
    result = (x >= 1).astype(np.float64)
    inside = (x > 0) & (x < 1)
    huge = (np.minimum(a, b) > _NORMAL_FROM_SMALLER) | (a + b > _NORMAL_FROM_SUM)
    for method, chosen in ((_nearly_normal, inside & huge), (_exact, inside & ~huge)):
        if chosen.any():
            result[chosen] = method(a[chosen], b[chosen], x[chosen])
    return np.clip(result, 0.0, 1.0)


def _nearly_normal(a: Floats, b: Floats, x: Floats) -> Floats:
    """Cube roots take out the skew (Abramowitz and Stegun, 26.5.21)."""
    below, above = np.cbrt(b * x), np.cbrt(a * (1 - x))
    distance = below * (1 - 1 / (9 * b)) - above * (1 - 1 / (9 * a))
    z = 3 * distance / np.sqrt(below**2 / b + above**2 / a)
    return np.fromiter(map(math.erfc, (-z / math.sqrt(2)).tolist()), np.float64, len(z)) / 2


def _exact(a: Floats, b: Floats, x: Floats) -> Floats:
    # The fraction converges quickly left of the mean, so the right side is mirrored.
    mirrored: NDArray[np.bool_] = x > (a + 1) / (a + b + 2)
    of_a, of_b, of_sum = _log_gamma(np.array([a, b, a + b]))
    factor = np.exp(a * np.log(x) + b * np.log1p(-x) - of_a - of_b + of_sum)
    a, b, x = np.where(mirrored, b, a), np.where(mirrored, a, b), np.where(mirrored, 1 - x, x)
    tail: Floats = factor * _fractions(a, b, x) / a
    return np.where(mirrored, 1 - tail, tail)


def _fractions(a: Floats, b: Floats, x: Floats) -> Floats:
    """Evaluates Abramowitz and Stegun 26.5.8 by Lentz's method, until each element converges."""
    result = np.empty_like(x)
    places: Rows = np.arange(len(x))
    c = np.ones_like(x)
    value = d = 1 / (1 - (a + b) * x / (a + 1) + _TINY)
    for m in range(1, _MAX_TERMS + 1):
        c, d, step = _next_terms(m, a, b, x, c, d)
        value = value * step
        if m % _TERMS_BETWEEN_CHECKS == 0:
            result[places] = value
            if not len(left := np.flatnonzero(np.abs(step - 1) > _TOLERANCE)):
                break
            places = places[left]
            a, b, x, c, d, value = (each[left] for each in (a, b, x, c, d, value))
    return result


def _next_terms(
    m: int, a: Floats, b: Floats, x: Floats, c: Floats, d: Floats
) -> tuple[Floats, Floats, Floats]:
    """Returns Lentz's two ratios after an even and an odd term, and the value's factor."""
    middle = a + 2 * m
    even = m * (b - m) * x / ((middle - 1) * middle)
    odd = -(a + m) * (a + b + m) * x / (middle * (middle + 1))
    c_even, d_even = 1 + even / c + _TINY, 1 / (1 + even * d + _TINY)
    c, d = 1 + odd / c_even + _TINY, 1 / (1 + odd * d_even + _TINY)
    return c, d, c_even * d_even * c * d


def _log_gamma(x: Floats) -> Floats:
    """Sums Stirling's series a few steps to the right, five times as fast as `math.lgamma`."""
    steps = x.copy()
    for step in range(1, _STIRLING_SHIFT):
        steps *= x + step
    y = x + _STIRLING_SHIFT
    r = 1 / (y * y)
    series = (1 / 12 - r * (1 / 360 - r * (1 / 1260 - r / 1680))) / y
    result: Floats = (y - 0.5) * np.log(y) - y + math.log(2 * math.pi) / 2 + series - np.log(steps)
    return result
