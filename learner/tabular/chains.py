"""Markov chains: the one that a policy makes of a model, its linear systems, and whether it ever ends."""

from typing import Any, NamedTuple

import numpy as np
from numba import njit
from scipy import sparse
from scipy.sparse import csgraph, linalg

from ...core.errors import UserError
from ...envs.finite.model import Model, as_array, normalised

SMALL = 2000  # states, of which a system is always factorised
ADVICE = "Use a gamma below 1."


def policy_table(policy: Any, legal: np.ndarray, name: str = "the policy") -> np.ndarray:
    """[states, actions], from None (uniform), an action for each state, or such a table, which is checked."""
    if policy is None or (isinstance(policy, str) and policy == "uniform"):
        return legal / legal.sum(1, keepdims=True)
    table = as_array(getattr(policy, "policy", policy), name.capitalize())  # a method's result stands for its policy
    if table.shape == legal.shape[:1]:
        for action in table[~np.isin(table, range(legal.shape[1]))][:1]:
            raise UserError(f"{name.capitalize()} has the action {action:g}. They are 0 to {legal.shape[1] - 1}.")
        table = 1.0 * (table[:, None] == np.arange(legal.shape[1]))
    if table.shape != legal.shape:
        raise UserError(
            f"{name.capitalize()} must be an action from 0 to {legal.shape[1] - 1} for each of the {len(legal):,} "
            f"states, or probabilities {list(legal.shape)}. Its shape is {list(table.shape)}."
        )
    for state, action in np.argwhere((table > 0) & ~legal)[:1]:
        raise UserError(f"{name.capitalize()} takes action {action} in state {state}, where it is illegal.")
    return normalised(table, name)


class Chain(NamedTuple):
    policy: np.ndarray  # [states, actions]
    moves: sparse.csr_array  # [states, states]. What a row lacks of 1 is the chance of ending
    rewards: np.ndarray  # [states]
    ends: np.ndarray  # [states]: whether an episode can end here

    @staticmethod
    def of(model: Model, policy: Any) -> "Chain":
        """The policy may be of the model's observations, if they are fewer than its states."""
        if callable(policy):
            policy = [policy(observation) for observation in range(model.observations)]
        by_state = model.observations < model.states == len(policy if isinstance(policy, list | np.ndarray) else ())
        table = policy_table(policy, model.legal if by_state else model.shown_legal())
        return Chain.of_table(model, table if by_state else table[model.shown])

    @staticmethod
    def of_actions(model: Model, actions: np.ndarray) -> "Chain":
        return Chain.of_table(model, 1.0 * (actions[:, None] == np.arange(model.actions)))

    @staticmethod
    def of_table(model: Model, table: np.ndarray) -> "Chain":
        pairs = np.flatnonzero(table)
        choice = sparse.csr_array((table.ravel()[pairs], (pairs // model.actions, pairs)), (model.states, table.size))
        (moves := choice @ model.transitions).eliminate_zeros()
        return Chain(table, moves, (table * model.rewards).sum(1), (table * model.endings).any(1))

    def traps(self) -> np.ndarray:
        """For each state, the number of the set that it can never leave or end in, or -1 if it is in none."""
        count, group = csgraph.connected_components(self.moves, connection="strong")
        source, is_open = group.repeat(np.diff(self.moves.indptr)), np.zeros(count, bool)
        is_open[source[source != group[self.moves.indices]]] = is_open[group[self.ends]] = True
        return np.where(is_open[group], -1, group)

    def total(self, gains: np.ndarray, gamma: float) -> np.ndarray:
        """The expected discounted sum of each state's gain. It is NaN where, undiscounted, they can go on for ever."""
        if gamma < 1 or not (trapped := self.traps() >= 0).any():
            return solve(self.moves, gains, gamma)
        endless = reached(self.moves.T, trapped & (np.abs(gains) > 1e-12))
        totals = solve(sparse.diags_array(1.0 * ~(trapped | endless)) @ self.moves, gains, 1)
        return np.where(endless, np.nan, totals)


def solve(moves: Any, gains: np.ndarray, gamma: float) -> np.ndarray:
    """x = gains + gamma × moves x.

    A chain that mixes fast would fill its factors, but an iteration solves it. One that mixes slowly factorises well.
    """
    system = sparse.csr_array(sparse.eye_array(len(gains)) - gamma * moves)
    if len(gains) > SMALL:
        with np.errstate(all="ignore"):
            found = linalg.bicgstab(system, gains, rtol=1e-14, maxiter=500)[0]
            if np.abs(system @ found - gains).max() <= 1e-12 * np.abs(found).max():
                return found
    return np.atleast_1d(linalg.spsolve(system.tocsc(), gains))


def reached(moves: Any, sources: np.ndarray) -> np.ndarray:
    """The states that some path from one of the sources comes to."""
    if not sources.any():
        return sources
    edges = sparse.csr_array(moves != 0)
    return np.isfinite(csgraph.dijkstra(edges, indices=np.flatnonzero(sources), unweighted=True, min_only=True))


@njit(cache=True)
def _prune(held: np.ndarray, starts: np.ndarray, sources: np.ndarray) -> None:
    """Drops each pair that can lead to a state with none left. Those that lead to s begin at sources[starts[s]]."""
    left, actions = held.sum(1), held.shape[1]
    restless = list(np.flatnonzero(left == 0))
    while restless:
        lost = restless.pop()
        for pair in sources[starts[lost] : starts[lost + 1]]:
            state, action = divmod(np.int64(pair), actions)
            if held[state, action]:
                held[state, action], left[state] = False, left[state] - 1
                if not left[state]:
                    restless.append(state)


def resting(model: Model) -> np.ndarray:
    """[states, actions]: those by which a policy can go on for ever, and be paid nothing."""
    if (held := model.legal & (model.rewards == 0) & (model.endings == 0)).any():
        _prune(held, (into := model.transitions.tocsc()).indptr, into.indices)
    return held


def homing(model: Model, allowed: np.ndarray, final: np.ndarray) -> np.ndarray:
    """An allowed action for each state that heads for an ending or a `final` action, or -1 if none does.

    It takes the shortest way back from the end, on which an unlikely step is a long one.
    """
    pairs = np.flatnonzero(allowed | final)
    states, nodes = model.states, model.states + len(pairs) + 1  # the states, the pairs, and the end
    ending = np.where(final, 1e9, model.endings).ravel()[pairs, None]
    chances = sparse.hstack([model.transitions[pairs], sparse.csr_array((len(pairs), len(pairs))), ending], "csr")
    chances.eliminate_zeros()
    owners = sparse.csr_array(
        (np.ones(len(pairs)), (pairs // model.actions, states + np.arange(len(pairs)))), (states, nodes)
    )
    lengths = sparse.vstack([owners, chances, sparse.csr_array((1, nodes))], "csr")
    lengths.data = 1 / lengths.data.clip(1e-12)
    before = csgraph.dijkstra(lengths.T, indices=nodes - 1, return_predecessors=True)[1][:states]
    return np.where(before < 0, -1, np.append(pairs, 0)[(before - states).clip(0)] % model.actions)


def never_ends(state: int, how: str = "whatever is done") -> UserError:
    return UserError(
        f"From state {state} the task can go on for ever, {how}, and its rewards do not stop. With gamma=1 it has no "
        f"finite value. {ADVICE}"
    )


def check_ends(model: Model, policy: np.ndarray | None) -> None:
    """Refuses a task that, undiscounted, has no value: under this policy or, without one, under any."""
    chain = Chain.of(model, policy)
    endless = (chain.traps() >= 0) & (chain.policy * np.abs(model.rewards)).any(1)
    if endless.any() and (endless := endless & reached(chain.moves, model.start > 0)).any():
        raise never_ends(int(endless.argmax()), "whatever is done" if policy is None else "under this policy")


def check_episodic(model: Model, policy: np.ndarray | None, algorithm: str) -> None:
    chain = Chain.of(model, policy)
    if (trapped := chain.traps() >= 0).any() and (trapped := trapped & reached(chain.moves, model.start > 0)).any():
        raise UserError(
            f"{algorithm} learns from whole episodes, and from state {trapped.argmax()} one never ends. Give "
            "max_episode_steps."
        )


def check_bounded(model: Model, actions: np.ndarray) -> None:
    """Refuses a task on which these actions circle for ever, undiscounted, and lose nothing by it."""
    chain = Chain.of_actions(model, actions)
    traps = chain.traps()
    paid = np.flatnonzero((traps >= 0) & (chain.rewards > 0))
    if len(paid):
        marks = paid[np.unique(traps[paid], return_index=True)[1]]  # one state in each, at which a round ends
        inside = np.flatnonzero(np.isin(traps, traps[marks]))
        onwards = chain.moves[inside][:, inside] @ sparse.diags_array(1.0 * ~np.isin(inside, marks))
        rounds = solve(onwards, chain.rewards[inside], 1)[inside.searchsorted(marks)]
        if (rounds > -1e-9).any():
            raise never_ends(int(marks[rounds.argmax()]), "under the best policy")
