"""Gumbel search at the root (Danihelka and others, 2022), which improves on the prior with however few simulations.

It draws candidates without replacement, by the Gumbel trick, and gives them visits by sequential halving.
"""

import functools
import math

import numpy as np
from numba import njit

C_VISIT = 50


@functools.lru_cache(16)
def schedule(candidates: int, simulations: int) -> np.ndarray:
    """[candidates + 1, simulations]: each simulation goes to the best of the moves that have had this many so far."""
    table = np.tile(np.arange(simulations, dtype=np.int32), (candidates + 1, 1))
    for count in range(2, candidates + 1):
        phases, left, rounds = math.ceil(math.log2(count)), count, list[int]()
        while sum(rounds) < simulations:
            rounds += [left] * max(1, simulations // (phases * left))
            left = max(2, left // 2)
        table[count] = np.repeat(np.arange(len(rounds)), rounds)[:simulations]
    return table


@njit(cache=True)
def choose(
    root: np.void, edges: np.ndarray, scores: np.ndarray, tried: np.ndarray, wanted: int, sharpening: float
) -> int:
    """Of the edges that have been tried `wanted` times, the one with the highest score + sigma(Q)."""
    best, highest, scale = 0, -np.inf, sharpening * (1 + tried.max() / C_VISIT)
    for index in range(root["count"]):
        edge = edges[index]
        q = edge["total"] / edge["visits"] if edge["visits"] else root["total"] / root["visits"]
        score = scores[index] + scale * (q if np.isnan(edge["proof"]) else edge["proof"])
        if tried[index] == wanted and score > highest:
            best, highest = index, score
    return best


def completed(q: np.ndarray, visits: np.ndarray, prior: np.ndarray, value: np.ndarray) -> np.ndarray:
    """An unvisited move's Q mixes the network's value [positions] with the visited moves', weighted by their priors."""
    weights, total = (prior + 1e-30) * (visits > 0), visits.sum(1)
    mixed = (value + total * (weights * q).sum(1) / (weights.sum(1) + (total == 0))) / (1 + total)
    return np.where(visits > 0, q, mixed[:, None])
