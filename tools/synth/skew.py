"""Routers that favour some experts, as trained ones do. Rows of equal size choose evenly."""

from __future__ import annotations

import functools
import math
import random
from collections.abc import Callable
from statistics import NormalDist

NORMAL = NormalDist()


def solve(rising: Callable[[float], float], target: float, most: float) -> float:
    low, high = -most, most
    for _ in range(30):
        middle = (low + high) / 2
        low, high = (middle, high) if rising(middle) < target else (low, middle)
    return low


@functools.cache
def falling_gains(experts: int, used: int, share: float) -> tuple[float, ...]:
    """Log-normal sizes of the rows, with which the first quarter gets `share` of the choices."""
    ranks = [NORMAL.inv_cdf(1 - (rank + 0.5) / experts) for rank in range(experts)]

    def gains(spread: float) -> list[float]:
        return [math.exp(spread * rank) for rank in ranks]

    def first_quarters_share(spread: float) -> float:
        # An expert is chosen when its score passes the bar that `used` of them pass on average.
        def chances(bar: float) -> list[float]:
            return [NORMAL.cdf(-bar / gain) for gain in gains(spread)]

        bar = solve(lambda it: -sum(chances(it)), -used, most=100)
        return sum(chances(bar)[: experts // 4]) / used

    spread = solve(first_quarters_share, share, most=2)
    if spread < 0 or abs(first_quarters_share(spread) - share) > 0.01:
        raise ValueError(f"a router that picks {used} of {experts} cannot have a skew of {share}")
    return tuple(gains(spread))


def router_gains(experts: int, used: int, share: float, layer: int) -> tuple[float, ...]:
    """Each layer has its own favourites."""
    return tuple(random.Random(layer).sample(falling_gains(experts, used, share), experts))
