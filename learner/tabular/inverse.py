"""Inverse reinforcement learning with a known model, whose own reward is unused. One is paid for entering a state."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import optimize, sparse, special

from ...core.errors import UserError
from ...envs.finite.model import Model, as_array
from . import chains, exact
from .chains import Chain

UNDISCOUNTED = 0.99  # the gamma for a task whose own is 1
MOST_PAIRS = 100_000  # states × actions, in the linear programme
_LEAST_MARGIN = 1e-3  # where the largest reward is 1
_PRIOR = 1e-7  # on the squared weights. Without it, those that explain a deterministic expert would grow for ever
_MOST_ITERATIONS = 1000


class Recovered(NamedTuple):
    reward: np.ndarray  # [states]
    policy: np.ndarray  # [states]: an optimal action for that reward
    visits: np.ndarray | None = None  # [states]: the discounted shares of those that its soft policy enters
    expert_visits: np.ndarray | None = None


def discount(model: Model, gamma: float | None) -> float:
    if (found := exact.discount(model, gamma)) == 1 and gamma is not None:
        raise UserError("A reward can be recovered only for a gamma below 1.")
    return UNDISCOUNTED if found == 1 else found


def checked_features(given: Any, states: int) -> sparse.csr_array:
    """[states, features], from a dense or a sparse matrix, or None for one-hot ones."""
    held = sparse.eye_array(states) if given is None else given
    held = held if sparse.issparse(held) else as_array(held, "features")
    if held.ndim != 2 or held.shape[0] != states or not np.isfinite(held.sum()):
        raise UserError(f"features needs finite numbers in a row for each of {states:,} states, not {held.shape}.")
    return sparse.csr_array(held, dtype=np.float64)


def _arrivals(model: Model) -> sparse.csr_array:
    """[states × actions, states]: the chance of entering each state, whether or not that ends the episode."""
    chance = model.probability * ~model.terminal[model.source]
    return sparse.csr_array((chance, model.next_state, model.offsets), (model.legal.size, model.states), copy=True)


def optimal_policy(model: Model, reward: np.ndarray, gamma: float) -> np.ndarray:
    return exact.policy_iteration(model.paying(reward[model.next_state]), gamma).policy


def lp_irl(
    model: Model, policy: Any, gamma: float | None = None, features: Any = None, penalty: float = 0.1
) -> Recovered:
    """Ng and Russell's (2000) reward: the policy's likeliest action leads the next best by as much as it can, summed
    over the states, less `penalty` times the weights' absolute sum. Weights are between -1 and 1.

    The plain programme leaves many actions tied, and then other policies are optimal too. So before all else, each
    action that can be made worse than the policy's is.
    """
    gamma, basis = discount(model, gamma), checked_features(features, model.states)
    if model.legal.size > MOST_PAIRS:
        raise UserError(f"The linear programme takes at most {MOST_PAIRS:,} states × actions. Use maxent-irl.")
    states, size = basis.shape
    taken = np.arange(states) * model.actions + Chain.of(model, policy).policy.argmax(1)
    paid = _arrivals(model) @ basis
    q = sparse.hstack([paid, -paid, gamma * model.transitions], "csr")  # of [weights above 0, below 0, values]
    others = np.flatnonzero(model.legal.ravel())
    leads = q[taken[others // model.actions]] - q[others]
    distinct = abs(leads).sum(1) > 1e-12
    leads, owner = leads[distinct], others[distinct] // model.actions
    count, choosing = len(owner), np.isin(np.arange(states), owner)
    of_state = sparse.csr_array((np.ones(count), (np.arange(count), owner)), (count, states))
    # The unknowns go on: each state's least lead, and each lead as far as the least margin.
    found = optimize.linprog(
        np.concatenate([np.full(2 * size, penalty), np.zeros(states), -1.0 * choosing, np.full(count, -1e3)]),
        A_ub=sparse.block_array([[-leads, of_state, None], [-leads, None, sparse.eye_array(count)]]),
        b_ub=np.zeros(2 * count),
        A_eq=sparse.hstack(
            [q[taken] - sparse.eye_array(*q[taken].shape, k=2 * size), sparse.csr_array((states, states + count))]
        ),
        b_eq=np.zeros(states),
        bounds=[(0, 1)] * 2 * size + [(None, None)] * states + [(0, None)] * states + [(0, _LEAST_MARGIN)] * count,
    )
    if not found.success:
        raise UserError(f"The linear programme was not solved: {found.message}")
    if not np.abs(reward := basis @ (found.x[:size] - found.x[size : 2 * size])).max() > 1e-9:
        raise UserError(
            "No reward of these features but 0 makes that policy optimal. Use maxent-irl, or other features."
        )
    return Recovered(reward, optimal_policy(model, reward, gamma))


class Expert(NamedTuple):
    """What an episode of the expert's holds, on average and discounted."""

    choices: np.ndarray  # [states, actions]
    arrivals: np.ndarray  # [states]
    start: np.ndarray  # [states]
    horizon: int | None  # the steps after which episodes were cut short

    @staticmethod
    def of_policy(model: Model, policy: Any, gamma: float) -> "Expert":
        choices = _occupancy(Chain.of(model, policy), model.start * ~model.terminal, gamma)
        return Expert(choices, choices.ravel() @ _arrivals(model), model.start, None)

    @staticmethod
    def of_steps(model: Model, steps: np.ndarray, first: np.ndarray, gamma: float) -> "Expert":
        """`steps` is [3, steps]: state, action and next state. `first` says which begin an episode."""
        state, action, after = steps
        age = np.arange(len(first)) - np.flatnonzero(first)[first.cumsum() - 1]
        inside = (steps >= 0).all(0) & (np.maximum(state, after) < model.states) & (action < model.actions)
        pair = np.where(inside, state * model.actions + action, 0)
        if not (possible := inside & (_arrivals(model)[pair, after * inside] > 0)).all():
            at = int(possible.argmin())
            raise UserError(
                f"Step {age[at] + 1} of demonstration {first[: at + 1].sum()} is impossible: in the model, action "
                f"{action[at]} does not lead from state {state[at]} to state {after[at]}."
            )
        weight, last = gamma**age / first.sum(), np.append(first[1:], True)
        cut = last & (model.endings.ravel()[pair] == 0)
        return Expert(
            np.bincount(pair, weight, model.legal.size).reshape(model.legal.shape),
            np.bincount(after, weight, model.states),
            np.bincount(state[first], minlength=model.states) / first.sum(),
            int(age.max()) + 1 if cut.any() else None,
        )


def _occupancy(chain: Chain, start: np.ndarray, gamma: float) -> np.ndarray:
    """[states, actions]: how often each is taken, discounted."""
    return chains.solve(chain.moves.T, start, gamma)[:, None] * chain.policy


class CausalEntropy:
    """Finds the reward whose soft-optimal policy makes the expert's discounted choices likeliest (Ziebart, 2010).

    The gradient is the policy's expected features less the expert's, from the same starts and as far as the same cuts.
    """

    def __init__(
        self, model: Model, expert: Expert, gamma: float, features: Any, hidden: Sequence[int], seed: int
    ) -> None:
        self._model, self._expert, self._gamma = model, expert, gamma
        self._basis, self._arrivals = checked_features(features, model.states), _arrivals(model)
        self._shapes = list(itertools.pairwise((self._basis.shape[1], *hidden, 1)))
        rng, sizes = np.random.default_rng(seed), [rows * columns for rows, columns in self._shapes]
        spreads = [*(rows**-0.5 for rows in (1, *hidden)[:-1]), 0.0]
        self.weights = np.append(rng.normal(0, np.repeat(spreads, sizes)), np.zeros(sum(hidden)))
        self._sizes, self.iterations, self.converged = [*sizes, *hidden], 0, False
        self._chain = Chain.of(model, None)

    def _forward(self, weights: np.ndarray) -> tuple[list[Any], list[np.ndarray]]:
        """Each layer's inputs and, last, the reward [states, 1]. And each layer's matrix."""
        parts, depth, signals = np.split(weights, np.cumsum(self._sizes)[:-1]), len(self._shapes), [self._basis]
        matrices = [part.reshape(shape) for part, shape in zip(parts, self._shapes, strict=False)]
        for matrix, bias in zip(matrices, parts[depth:], strict=False):
            signals.append(np.tanh(signals[-1] @ matrix + bias))
        return [*signals, signals[-1] @ matrices[-1]], matrices

    def _log_policy(self, reward: np.ndarray) -> np.ndarray:
        """By soft policy iteration, from the last policy."""
        model, paid = self._model, (self._arrivals @ reward).reshape(self._model.legal.shape)
        for _ in range(100):
            policy = self._chain.policy
            gains = (policy * paid + special.entr(policy)).sum(1) * ~model.terminal
            ahead = model.transitions @ chains.solve(self._chain.moves, gains, self._gamma)
            logs = special.log_softmax(np.where(model.legal, paid + self._gamma * ahead.reshape(paid.shape), -1e300), 1)
            self._chain = Chain.of_table(model, np.exp(logs))
            if np.abs(self._chain.policy - policy).max() < 1e-7:
                break
        return logs

    def _loss(self, weights: np.ndarray) -> tuple[float, np.ndarray]:
        ((*inputs, reward), matrices), choices, gamma = self._forward(weights), self._expert.choices, self._gamma
        loss = -(choices * self._log_policy(reward[:, 0])).sum() + _PRIOR * weights @ weights / 2
        start = choices.sum(1) - gamma * choices.ravel() @ self._model.transitions
        slopes = [((_occupancy(self._chain, start, gamma) - choices).ravel() @ self._arrivals)[:, None]]
        for held, matrix in zip(inputs[:0:-1], matrices[:0:-1], strict=True):
            slopes.insert(0, slopes[0] @ matrix.T * (1 - held**2))
        of_matrices = [(held.T @ slope).ravel() for held, slope in zip(inputs, slopes, strict=True)]
        return loss, np.concatenate([*of_matrices, *(slope.sum(0) for slope in slopes[:-1])]) + _PRIOR * weights

    def improve(self, iterations: int) -> None:
        options = {"maxiter": iterations, "maxcor": 30, "gtol": 1e-5, "ftol": 1e-12}
        found = optimize.minimize(self._loss, self.weights, jac=True, method="L-BFGS-B", options=options)
        self.weights, self.iterations = found.x, self.iterations + max(1, found.nit)
        self.converged = found.nit < iterations or self.iterations >= _MOST_ITERATIONS

    def result(self) -> Recovered:
        model, expert, gamma = self._model, self._expert, self._gamma
        self._log_policy(reward := self._forward(self.weights)[0][-1][:, 0])
        left = start = expert.start * ~model.terminal
        for _ in range(expert.horizon or 0):
            left = gamma * left @ self._chain.moves
        visits = _occupancy(self._chain, start - left * bool(expert.horizon), gamma).ravel() @ self._arrivals
        shares = visits / visits.sum(), expert.arrivals / expert.arrivals.sum()
        return Recovered(reward, optimal_policy(model, reward, gamma), *shares)


def maxent_irl(
    model: Model,
    demonstrations: Sequence[Any] | None = None,
    *,
    policy: Any = None,
    gamma: float | None = None,
    features: Any = None,
    hidden: Sequence[int] = (),
    seed: int = 0,
) -> Recovered:
    """Maximum causal entropy, from episodes, each a list of (state, action, next state), or from a policy.

    The reward is linear in `features` [states, n], which are one-hot by default, or has `hidden` layers of tanh units.
    """
    gamma = discount(model, gamma)
    if (demonstrations is None) == (policy is None):
        raise UserError("maxent_irl needs demonstrations or a policy, and not both.")
    if demonstrations is None:
        expert = Expert.of_policy(model, policy, gamma)
    else:
        episodes = [as_array(episode, "A demonstration", whole=True) for episode in demonstrations]
        if not episodes or any(episode.shape[1:] != (3,) or not len(episode) for episode in episodes):
            raise UserError("Each demonstration must be a list of steps: (state, action, next state).")
        first = np.concatenate([np.arange(len(episode)) == 0 for episode in episodes])
        expert = Expert.of_steps(model, np.concatenate(episodes).T, first, gamma)
    (fit := CausalEntropy(model, expert, gamma, features, hidden, seed)).improve(_MOST_ITERATIONS)
    return fit.result()
