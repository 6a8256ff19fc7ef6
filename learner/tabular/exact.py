"""Dynamic programming, and what else a model gives exactly.

A policy is an action for each state, probabilities [states, actions], a function from a state to either, or None for
the uniform one. Where `gamma` is None, it is the model's own.
"""

import itertools
import math
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
from numba import njit

from ...core.cores import usable_cores
from ...core.errors import UserError
from ...envs.finite.model import Model, as_array
from . import chains
from .chains import Chain

TOLERANCE = 1e-7
MOST_SWEEPS = 20_000  # after which exact evaluation is the quicker way
FIRST_CHECK = 16  # for values that grow without end. There is another whenever the sweeps have doubled
_SHARED = 1 << 20  # outcomes, from which a sweep is shared among threads
_ROUNDING = 8 * sys.float_info.epsilon


class Solution(NamedTuple):
    values: np.ndarray  # [states]
    q: np.ndarray  # [states, actions], at minus infinity for what is illegal
    policy: np.ndarray  # [states]: an optimal action
    iterations: int  # improvements of the policy


def discount(model: Model, gamma: float | None) -> float:
    if not isinstance(model, Model):
        raise UserError(
            f"This needs a Model, not a {type(model).__name__}. model_from_env or model_from_arrays makes one."
        )
    gamma = model.gamma if gamma is None else gamma
    if not 0 <= gamma <= 1:
        raise UserError(f"gamma={gamma} is not valid: it must be from 0 to 1.")
    return float(gamma)


def state_values(model: Model, given: Any) -> np.ndarray:
    if (values := as_array(given, "values")).shape != (model.states,):
        raise UserError(f"values must have one for each of the {model.states:,} states, not the shape {values.shape}.")
    return values


def action_values(model: Model, values: np.ndarray, gamma: float | None = None) -> np.ndarray:
    """[states, actions]: q(s, a) = E[r + gamma × v(s')], at minus infinity for what is illegal."""
    gamma, values = discount(model, gamma), state_values(model, values)
    ahead = gamma * model.expected(np.where(model.terminated, 0, values[model.next_state]))
    return np.where(model.legal, model.rewards + ahead, -np.inf)


def _checked(model: Model, totals: np.ndarray) -> np.ndarray:
    if (endless := np.isnan(totals) & (model.start > 0)).any():
        raise chains.never_ends(int(endless.argmax()), "under this policy")
    return totals


def evaluate_policy(
    model: Model, policy: Any = None, gamma: float | None = None, sweeps: int | None = None
) -> np.ndarray:
    """Each state's value, v = r + gamma × P v: exactly, or after so many `sweeps` from zero (4.1).

    With gamma=1, a policy that can be paid for ever is refused. Where only states that it never comes to are like
    that, their values are NaN.
    """
    gamma, chain = discount(model, gamma), Chain.of(model, policy)
    if sweeps is None:
        return _checked(model, chain.total(chain.rewards, gamma))
    values = np.zeros(model.states)
    for _ in range(sweeps):
        values = chain.rewards + gamma * (chain.moves @ values)
    return values


def return_variance(model: Model, policy: Any = None, gamma: float | None = None) -> np.ndarray:
    """Of the return from each state: the value, under gamma², of the squared TD error (Sobel, 1982)."""
    gamma, values, chain = discount(model, gamma), evaluate_policy(model, policy, gamma), Chain.of(model, policy)
    known = np.nan_to_num(values)
    error = model.reward + gamma * np.where(model.terminated, 0, known[model.next_state])
    error -= known[model.source]
    variance = _checked(model, chain.total((chain.policy * model.expected(error**2)).sum(1), gamma**2))
    return np.where(np.isnan(values), np.nan, variance.clip(0))


def on_policy_distribution(model: Model, policy: Any = None, gamma: float = 1.0) -> np.ndarray:
    """The share of its time that the policy spends in each state, from the model's start (9.2).

    If episodes can go on for ever it is the long-run share. With a `gamma` below 1, later steps count for less.
    """
    gamma, chain = discount(model, gamma), Chain.of(model, policy)
    seen = np.flatnonzero(chains.reached(chain.moves, model.start > 0))
    if (chain.traps()[seen] >= 0).any():
        gamma = min(gamma, 1 - 1e-10)
    visits = np.zeros(model.states)
    visits[seen] = chains.solve(chain.moves[seen][:, seen].T, model.start[seen], gamma).clip(0)
    return visits / visits.sum()


@njit(cache=True, nogil=True)
def _sweep(
    offsets: np.ndarray,
    next_state: np.ndarray,
    chance: np.ndarray,
    rewards: np.ndarray,
    gamma: float,
    values: np.ndarray,
    new: np.ndarray,
    policy: np.ndarray,
    improve: bool,
    first: int,
    stop: int,
) -> tuple[float, float, float]:
    """Backs up the policy's action or, to `improve`, the best. Returns the least and most change, and the top value."""
    least, most, largest, actions = np.inf, -np.inf, 0.0, rewards.shape[1]
    for state in range(first, stop):
        best, choice = -np.inf, policy[state]
        for action in range(0 if improve else choice, actions if improve else choice + 1):
            ahead, pair = 0.0, np.uint32(state * actions + action)
            for outcome in range(np.uint32(offsets[pair]), np.uint32(offsets[pair + np.uint32(1)])):
                ahead += chance[outcome] * values[np.uint32(next_state[outcome])]
            value = rewards[state, action] + gamma * ahead
            choice, best = action if value > best else choice, max(value, best)
        new[state], policy[state] = best, choice
        least, most, largest = (
            min(least, best - values[state]),
            max(most, best - values[state]),
            max(largest, abs(best)),
        )
    return least, most, largest


class Iteration:
    """Generalised policy iteration, with so many `sweeps` of evaluation to an improvement, or None for exactly."""

    def __init__(self, model: Model, gamma: float | None, sweeps: int | None, tolerance: float = TOLERANCE) -> None:
        self.model, self.gamma, self._sweeps, self._tolerance = model, discount(model, gamma), sweeps, tolerance
        if not (tolerance > 0 and (sweeps is None or sweeps >= 1)):
            raise UserError("tolerance and sweeps must be above 0.")
        self._rewards = np.where(model.legal, model.rewards, -np.inf)
        self.values, self.policy = np.zeros(model.states), self._rewards.argmax(1)
        self.iterations, self.swept, self.change, self.converged = 0, 0, math.inf, False
        self._spare, self._ends = np.zeros(model.states), bool(model.terminated.any())
        self._parts = min(usable_cores(), 1 + len(model.reward) // _SHARED)
        self._pool = ThreadPoolExecutor(self._parts)  # its threads begin when they are first needed, and end with it
        if self.gamma == 1:
            self._begin_undiscounted()

    def _begin_undiscounted(self) -> None:
        """From a policy that ends or rests. Only from below its values is every kind of sweep sure to converge."""
        self._rests = chains.resting(self.model)
        self._homing = chains.homing(self.model, self.model.legal, self._rests)
        if (self._homing < 0).any():
            raise chains.never_ends(int(self._homing.argmin()))
        self.policy = self._homing.copy()
        if self._sweeps and (self._sweeps > 1 or self._rests.any()):
            self._evaluate()

    def begin_with(self, policy: np.ndarray) -> None:
        """Undiscounted, it must end, and a state that can rest begins by resting."""
        if self.gamma == 1:
            policy = np.where(self._rests.any(1), self._homing, policy)
            evaluate_policy(self.model.starting_at(None), policy, 1)
        self.policy = policy
        self._evaluate()

    def _evaluate(self) -> None:
        chain = Chain.of_actions(self.model, self.policy)
        self.values = chain.total(chain.rewards, self.gamma)
        if np.isnan(self.values).any():
            raise chains.never_ends(int(np.isnan(self.values).argmax()), "under the best policy")

    def _sweep(self, improve: bool) -> tuple[float, float, float]:
        model, edges = self.model, np.linspace(0, self.model.states, self._parts + 1).astype(int).tolist()
        held = model.offsets, model.next_state, model.going_on, self._rewards, self.gamma, self.values
        each, spans = self._pool.map if self._parts > 1 else map, itertools.pairwise(edges)
        changes = each(lambda span: _sweep(*held, self._spare, self.policy, improve, *span), spans)
        least, most, largest = zip(*changes, strict=True)
        self.values, self._spare, self.swept = self._spare, self.values, self.swept + 1
        return min(least), max(most), max(largest)

    def step(self) -> None:
        self.iterations += 1
        if self._sweeps is None or self.swept >= MOST_SWEEPS:
            return self._improve_exactly()
        gamma, (least, most, largest) = self.gamma, self._sweep(improve=True)
        self.change = max(most, -least)
        # The optimum lies between the least and the most that all later sweeps can add (MacQueen, 1966). Undiscounted
        # that has no bound, so the values must stand still.
        middle = 0.0 if self._ends or gamma == 1 else (least + most) / 2
        doubt = max(most - middle, middle - least)
        self.converged = doubt * gamma <= self._tolerance * (1 - gamma) or doubt <= _ROUNDING * largest
        if self.converged:
            self.values += middle and middle * gamma / (1 - gamma)
            self.policy = self.greedy()
        if gamma == 1 and (self.converged or (self.iterations >= FIRST_CHECK and self.iterations.bit_count() == 1)):
            chains.check_bounded(self.model, self.policy)
        if not self.converged:
            for _ in range(self._sweeps - 1):
                self._sweep(improve=False)
            if self.swept >= MOST_SWEEPS and gamma == 1:
                self.policy = self._homing  # the greedy one need not end yet

    def _improve_exactly(self) -> None:
        self._evaluate()
        q = action_values(self.model, self.values, self.gamma)
        gain = q.max(1) - q[np.arange(len(q)), self.policy]
        better = gain > 1e-11 * max(1e-3, np.abs(self.values).max())  # or rounding could swap equal actions for ever
        self.policy, self.swept = np.where(better, q.argmax(1), self.policy), self.swept + 1
        self.change, self.converged = float(gain.max()), not better.any()

    def greedy(self) -> np.ndarray:
        """Undiscounted, an action that only waits can tie with the one that gets there, so ties go to the latter."""
        q = action_values(self.model, self.values, self.gamma)
        if self.gamma < 1:
            return q.argmax(1)
        slack = 2 * self.change + _ROUNDING * np.abs(self.values).max()
        best = q >= q.max(1, keepdims=True) - slack
        policy = chains.homing(self.model, best, self._rests & (self.values <= slack)[:, None])
        return np.where(policy < 0, q.argmax(1), policy)

    def solve(self, iterations: int | None) -> Solution:
        while not self.converged and self.iterations != iterations:
            self.step()
        return Solution(self.values, action_values(self.model, self.values, self.gamma), self.policy, self.iterations)


def check_has_optimum(model: Model) -> None:
    """Refuses most tasks that have no optimum undiscounted, in a few sweeps."""
    Iteration(model, 1, 1).solve(FIRST_CHECK)


def value_iteration(
    model: Model, gamma: float | None = None, tolerance: float = TOLERANCE, iterations: int | None = None
) -> Solution:
    """v ← max over a of E[r + gamma × v(s')], until every value is within `tolerance` of the optimum (4.4).

    It stops sooner after so many `iterations`. What 20,000 sweeps have not settled is finished by policy iteration.
    """
    return Iteration(model, gamma, 1, tolerance).solve(iterations)


def policy_iteration(
    model: Model,
    gamma: float | None = None,
    sweeps: int | None = None,
    tolerance: float = TOLERANCE,
    iterations: int | None = None,
    policy: Any = None,
) -> Solution:
    """Evaluates a policy and makes it greedy, until it stays the same or for so many `iterations` (4.3).

    It begins with the actions in `policy`, if they are given. With `sweeps`, each evaluation is cut off after that
    many, and it ends as value iteration does, which is `sweeps=1`.
    """
    iteration = Iteration(model, gamma, sweeps, tolerance)
    if policy is not None:
        iteration.begin_with(chains.policy_table(policy, model.legal).argmax(1))
    return iteration.solve(iterations)
