"""All that the compiled loops read and write."""

from typing import NamedTuple

import numpy as np

TD, LSTD, SARSA, EXPECTED, MONTE_CARLO, ACTOR_CRITIC, REINFORCE, DPG = range(8)  # what is done with a step
DIVERGED = 1e100  # an error of this size


class Rule(NamedTuple):
    """A method, and its settings."""

    method: int
    gamma: float
    step_size: float  # 0 averages the samples
    final_step_size: float  # as a share of it
    actor_step_size: float
    epsilon: float
    final_epsilon: float
    target_epsilon: float  # below 0, the target policy is the one that acts
    per_step: float  # of the budget
    action_values: bool  # the weights have a column for each action. Or else the last column is the state's value
    first_visit: bool
    weighted: bool  # importance sampling
    baseline: bool
    exploring_starts: bool  # the first action is a random one
    limit: int  # of an episode's steps
    planning_steps: int
    kappa: float
    forgetting: float
    noise: float


NOW = np.dtype(
    [(name, "i8") for name in ("steps", "updates", "episodes", "logged", "pairs", "outcomes")]
    + [("length", "i8")]  # of the episode so far, or -1 between episodes
    + [("total", "f8"), ("row", "i8"), ("action", "i8")]
    + [("chance", "f8")]  # that the action had of being chosen
    + [("spent", "f8")]  # of a budget of time
    + [("step_size", "f8"), ("actor_step_size", "f8"), ("epsilon", "f8"), ("random", "u8"), ("diverged", "i8")]
    + [("state", "i8"), ("position", "f8"), ("velocity", "f8")]  # of a compiled world
)
STEP = np.dtype([("row", "i8"), ("action", "i8"), ("reward", "f8"), ("chance", "f8"), ("first", "i8")])
EPISODE = np.dtype([("total", "f8"), ("length", "i8")])
OUTCOME = np.dtype([("row", "i8"), ("reward", "f8"), ("weight", "f8"), ("next", "i8")])  # row -1 is an ending
PAIR = np.dtype([("first", "i8"), ("weight", "f8"), ("tried", "i8")])  # its outcomes are linked from `first`, to 0


class Sight(NamedTuple):
    """What is known of observations. Each has a row: its own if they can be listed, or else one that is lent to it."""

    index: np.ndarray  # type: ignore[assignment]  # [rows, k]: the features that are not 0
    value: np.ndarray  # [rows, k]
    legal: np.ndarray  # [rows, actions]
    target: np.ndarray  # [rows, actions]: a given policy to learn about, or no rows
    behaviour: np.ndarray  # [rows, actions]: a given policy to act by, or no rows


class Memory(NamedTuple):
    """Dyna's model."""

    pairs: np.ndarray  # [rows, actions] of PAIR
    tried: np.ndarray  # [now.pairs or more]: a row in the high half, and an action in the low
    outcomes: np.ndarray  # [now.outcomes or more] of OUTCOME


class Agent(NamedTuple):
    """Arrays that a method has no use for are empty."""

    now: np.ndarray  # [1] of NOW
    rule: Rule
    sight: Sight
    weights: np.ndarray  # [features, columns]
    counts: np.ndarray  # [features, columns]: the total weight of the samples so far
    visited: np.ndarray  # [features, columns]: the last episode that came by, from 1
    tape: np.ndarray  # the episode so far, of STEP
    memory: Memory
    system: np.ndarray  # [features, features + 1]: LSTD's A and b
    scratch: np.ndarray  # [2, actions]: values and probabilities or, for a Box, the action and its noise
    log: np.ndarray  # the first now.logged, of EPISODE, have not been read yet
    watched: np.ndarray  # rows, whose values after each of those episodes are in
    history: np.ndarray  # [log, watched]
