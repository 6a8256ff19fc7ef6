"""Runs of steps from the replay, with the targets that a learned model is trained towards."""

from typing import NamedTuple

import numpy as np

from ..actors.search import by_action
from ..core.chunks import Columns
from .trajectories import Trajectories


def as_steps(games: Columns, actions: int) -> Columns:
    """From whole games, as `actors.selfplay` lays them out, to the rows of one copy of an environment."""
    lasts = np.flatnonzero(games["sign"] == 0)
    firsts, count = np.append(0, lasts[:-1] + 1), len(games["sign"])
    seen = {"observation": games["observation"], "legal": by_action(games["moves"], games["moves"] >= 0, actions)}
    steps = {name: games[name] for name in ("action", "reward", "sign", "value")}
    steps |= {"policy": by_action(games["moves"], games["policy"], actions), "terminated": games["sign"] == 0}
    steps |= {"copy": np.zeros(count, np.int32), "next_value": np.zeros(count, np.float32)}
    return (
        {"start": np.insert(np.zeros(count, bool), firsts, True)}
        | {name: np.insert(column, firsts, 0, axis=0) for name, column in steps.items()}
        | {name: np.insert(column, lasts + 1, 0, axis=0) for name, column in seen.items()}
    )


class Unrolled(NamedTuple):
    """Arrays [batch, positions, ...]: a position and the step from it. Past a true ending all are 0."""

    action: np.ndarray  # at random, past the last step
    policy: np.ndarray
    value: np.ndarray
    reward: np.ndarray
    sign: np.ndarray
    known: np.ndarray  # 0 past a time limit, or past the newest step that has arrived


def unroll(
    replay: Trajectories,
    slots: np.ndarray,
    positions: int,
    n_step: int,
    gamma: float,
    unit: float,
    rng: np.random.Generator,
) -> Unrolled:
    """value[t] = reward[t] + γ sign[t] (reward[t + 1] + ... the search's value n steps on), for the player to move.

    Rewards are divided by the `unit` that values are in.
    """
    columns, chain = replay.columns, replay.chain(slots, positions + n_step)
    real = chain >= 0
    reward, sign, searched = (columns[name][chain] * real for name in ("reward", "sign", "value"))
    reward /= unit
    ahead = np.where(real[:, 1:], searched[:, 1:], columns["next_value"][chain[:, :-1]])  # of where each step led
    value = ahead[:, -positions:]
    for late in reversed(range(n_step)):
        span = slice(late, late + positions)
        following = np.where(real[:, late + 1 :][:, :positions], value, ahead[:, span])
        value = reward[:, span] + np.float32(gamma) * sign[:, span] * following
    known = real | (real & (sign == 0)).any(1, keepdims=True)
    chain, real = chain[:, :positions], real[:, :positions]
    policy = columns["policy"][chain] * real[..., None]
    action = np.where(real, columns["action"][chain], rng.integers(policy.shape[2], size=chain.shape))
    return Unrolled(action, policy, value, *(held[:, :positions].astype(np.float32) for held in (reward, sign, known)))
