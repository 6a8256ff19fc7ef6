"""Elo ratings from the results of matches: the Bradley-Terry model, with a draw as half a win."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

_POINTS = 400 / math.log(10)


class Result(NamedTuple):
    first: str
    second: str
    points: float  # the first's
    games: int


def ratings(results: Sequence[Result], anchor: str) -> dict[str, tuple[float, float]]:
    """Each player's most likely rating above the anchor's, and half the width of its 95% interval.

    Every match gets one extra draw, so that a clean sweep gives a finite rating.
    """
    names = list(dict.fromkeys([anchor, *(name for result in results for name in result[:2])]))
    sides = np.array([[(name == result[0]) - (name == result[1]) for name in names[1:]] for result in results], float)
    points, games = np.array([result[2:] for result in results]).T + np.array([[0.5], [1]])
    strength, ridge = np.zeros(len(names) - 1), 1e-6 * np.eye(len(names) - 1)  # for one who has not met the rest
    for _ in range(100):  # Newton's method
        expected = 1 / (1 + np.exp(-sides @ strength))
        information = sides.T * (games * expected * (1 - expected)) @ sides + ridge
        step = np.linalg.solve(information, sides.T @ (points - games * expected))
        strength += step / max(1, np.abs(sides @ step).max())
        if np.abs(step).max() < 1e-6:
            break
    spread = 1.96 * np.sqrt(np.linalg.inv(information).diagonal())
    fitted = zip((_POINTS * strength).tolist(), (_POINTS * spread).tolist(), strict=True)
    return {anchor: (0.0, 0.0)} | dict(zip(names[1:], fitted, strict=True))
