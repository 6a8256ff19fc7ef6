"""What linear prediction converges to, worked out at once: from a model, or from a batch of episodes.

`features` is a matrix [states, features], dense or sparse, or None for a table.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
from scipy import sparse

from ...core.errors import UserError
from ...envs.finite.model import Model, as_array
from .chains import Chain
from .exact import discount, evaluate_policy, on_policy_distribution, state_values

MOST_SOLVED = 4096  # features, of which a dense system is solved

Episodes = Iterable[Any]  # each a list of (state, reward for leaving it)


def _matrix(features: Any, states: int) -> sparse.csr_array:
    if features is None:
        features = sparse.eye_array(states)
    matrix = features if sparse.issparse(features) else as_array(features, "features")
    if matrix.ndim != 2 or matrix.shape[0] < states:
        raise UserError(f"features must have a row for each of the {states:,} states, not the shape {matrix.shape}.")
    check_solvable(matrix.shape[1])
    return sparse.csr_array(matrix)


def check_solvable(features: int) -> None:
    if features > MOST_SOLVED:
        raise UserError(f"A least-squares solution takes at most {MOST_SOLVED:,} features, and here are {features:,}.")


def least_squares(a: np.ndarray, b: np.ndarray, initial: float = 0.0) -> np.ndarray:
    """The solution of A w = b that is nearest to weights of `initial`, as the iterative methods' is."""
    weights, seen = np.full(len(b), float(initial)), np.flatnonzero(a.any(0) | a.any(1))
    weights[seen] += np.linalg.lstsq(a[np.ix_(seen, seen)], (b - a @ weights)[seen], rcond=1e-12)[0]
    return weights


def _fixed_point(x: Any, ahead: Any, targets: np.ndarray, shares: np.ndarray, initial: float = 0.0) -> np.ndarray:
    """Σ share × x (target + ahead·w - x·w) = 0"""
    weighted = x.T @ sparse.diags_array(shares)
    return least_squares((weighted @ (x - ahead)).toarray(), weighted @ targets, initial)


def td_fixed_point(model: Model, features: Any, policy: Any = None, gamma: float | None = None) -> np.ndarray:
    """The weights at which linear TD(0) and LSTD settle: A⁻¹ b, under the on-policy distribution (9.4)."""
    evaluate_policy(model, policy, gamma)  # it refuses a policy that has no values
    chain, x = Chain.of(model, policy), _matrix(features, model.states)
    ahead = discount(model, gamma) * (chain.moves @ x)
    return _fixed_point(x, ahead, chain.rewards, on_policy_distribution(model, policy))


def best_weights(model: Model, features: Any, policy: Any = None, gamma: float | None = None) -> np.ndarray:
    """Those with the least value error, at which gradient Monte Carlo settles."""
    x, values = _matrix(features, model.states), np.nan_to_num(evaluate_policy(model, policy, gamma))
    return _fixed_point(x, 0 * x, values, on_policy_distribution(model, policy))


def value_error(model: Model, values: Any, policy: Any = None, gamma: float | None = None) -> float:
    """The mean squared error of each state's estimate in `values`, under the on-policy distribution (9.1)."""
    estimates = state_values(model, values)
    errors = np.nan_to_num(evaluate_policy(model, policy, gamma)) - estimates
    return float(on_policy_distribution(model, policy) @ errors**2)


def _steps(episodes: Episodes, features: Any) -> tuple[sparse.csr_array, np.ndarray, np.ndarray]:
    """Each step's features and reward, and whether its episode goes on."""
    held = [as_array(episode, "An episode") for episode in episodes]
    if not held or any(episode.ndim != 2 or episode.shape[1] != 2 for episode in held):
        raise UserError("A batch is a list of episodes, and an episode a list of (state, reward).")
    states, rewards = np.concatenate(held).T
    if (states := as_array(states, "States", whole=True)).min() < 0:
        raise UserError("States count from 0.")
    going_on = np.ones(len(states))
    going_on[np.cumsum([len(episode) for episode in held]) - 1] = 0
    return _matrix(features, states.max() + 1)[states], rewards, going_on


def batch_td(episodes: Episodes, gamma: float = 1.0, features: Any = None, initial_value: float = 0.0) -> np.ndarray:
    """The weights, or the table, at which TD(0) settles if it is shown these episodes again and again (6.3).

    An episode is a list of (state, reward for leaving it). A state that none has keeps its `initial_value`.
    """
    x, rewards, going_on = _steps(episodes, features)
    ahead = sparse.diags_array(gamma * going_on[:-1], offsets=1, shape=(len(rewards),) * 2) @ x
    return _fixed_point(x, ahead, rewards, np.ones(len(rewards)), initial_value)


def batch_mc(episodes: Episodes, gamma: float = 1.0, features: Any = None, initial_value: float = 0.0) -> np.ndarray:
    """The same for every-visit Monte Carlo, which settles at the mean returns."""
    x, returns, going_on = _steps(episodes, features)
    for t in np.flatnonzero(going_on)[::-1].tolist():
        returns[t] += gamma * returns[t + 1]
    return _fixed_point(x, 0 * x, returns, np.ones(len(returns)), initial_value)
