"""Models from arrays, and from Gymnasium environments."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
from scipy import sparse

from ...core.errors import UserError, notice
from ..recipes import has_model, layers
from ..trial import blamed
from .env import ModelEnv
from .model import Model, as_array

_CHECKED_STEPS, _RESETS = 2000, 10_000
_STOCK = "gymnasium.envs.toy_text."
_wrappers = gymnasium.wrappers
_TRANSPARENT = _wrappers.TimeLimit, _wrappers.OrderEnforcing, _wrappers.PassiveEnvChecker
_WATCHING = gymnasium.Wrapper, _wrappers.RecordEpisodeStatistics, _wrappers.RecordVideo, _wrappers.RenderCollection


def _is_by_action(given: Any, name: str) -> bool:
    """Whether it is a list of square matrices, as pymdptoolbox takes."""
    listed = isinstance(given, list | tuple) or (isinstance(given, np.ndarray) and given.dtype == object)
    if not (listed and len(given) and all(getattr(matrix, "ndim", 0) == 2 for matrix in given)):
        return False
    if any(map(sparse.issparse, given)):
        return True
    if given[0].shape == (len(given), len(given)):
        raise UserError(
            f"{name} is a list of {len(given)} matrices, which could be one for each state or for each action. Give "
            "one array [states, actions, states]."
        )
    return given[0].shape[0] == given[0].shape[1]


def _stacked(given: Any, name: str) -> sparse.csr_array:
    """[states × actions, states], from any of the layouts."""
    if _is_by_action(given, name):
        given = list(map(sparse.csr_array, given))
        if len({matrix.shape for matrix in given}) > 1 or len(set(given[0].shape)) > 1:
            raise UserError(f"As a list, {name} needs a matrix [states, states] for each action.")
        by_action = sparse.csr_array(sparse.vstack(given))
        return by_action[np.arange(by_action.shape[0]).reshape(len(given), -1).T.ravel()]
    array = given if sparse.issparse(given) else as_array(given, name)
    if array.ndim == 3 and array.shape[0] == array.shape[2] and array.size:
        return sparse.csr_array(array.reshape(-1, array.shape[2]))
    if sparse.issparse(array) and array.ndim == 2 and array.size and array.shape[0] % array.shape[1] == 0:
        return sparse.csr_array(array)
    swapped = array.ndim == 3 and array.shape[1] == array.shape[2]
    raise UserError(
        f"{name} must be [states, actions, states] or, if sparse, [states × actions, states], not {list(array.shape)}."
        + " If actions come first, give .transpose(1, 0, 2) of it." * swapped
    )


def model_from_arrays(
    transitions: Any, rewards: Any, *, terminal: Any = (), legal: Any = None, start: Any = None, gamma: float = 0.99
) -> Model:
    """`transitions[s, a, t]` is the probability that action a leads from state s to state t.

    It may also be a sparse matrix [states × actions, states], or a list with a matrix [states, states] for each action.
    `rewards` is [states, actions], [states] for the state that is left, or laid out as `transitions` is. Entering one
    of the `terminal` states ends an episode. Their rows are ignored, as are those where `legal` [states, actions] is
    false. See `Model` for `start` and `gamma`.
    """
    matrix = _stacked(transitions, "transitions")
    states, actions = shape = matrix.shape[1], matrix.shape[0] // matrix.shape[1]
    wanted = np.ones(shape, bool) if legal is None else np.array(legal, bool)
    if wanted.shape != shape:
        raise UserError(f"legal must be [states, actions], which is {list(shape)}, not {list(wanted.shape)}.")
    ends = as_array(sorted(terminal) if isinstance(terminal, set) else terminal, "terminal", whole=True)
    flags = ends.shape == (states,) and np.isin(ends, (0, 1)).all()
    if not (flags or (np.asarray(terminal).dtype != bool and ((ends >= -states) & (ends < states)).all())):
        raise UserError(f"terminal must list states from 0 to {states - 1}, or have a truth value for each.")
    wanted[ends > 0 if flags else ends] = False
    counts = np.diff(matrix.indptr)
    if (empty := wanted & (counts == 0).reshape(shape)).any():
        state, action = np.argwhere(empty)[0]
        raise UserError(
            f"In the model, action {action} in state {state} has probabilities that sum to 0, not 1. If that is meant, "
            "name the state in `terminal`, or leave the action out of `legal`."
        )
    kept = slice(None) if wanted.all() else wanted.ravel().repeat(counts)
    pair, next_state = np.arange(len(counts), dtype=np.int32).repeat(counts)[kept], matrix.indices[kept]
    listed = _is_by_action(rewards, "rewards")
    paid = rewards if listed or sparse.issparse(rewards) else as_array(rewards, "rewards")
    by_outcome = listed or paid.ndim == 3 or sparse.issparse(paid)
    if isinstance(paid, np.ndarray) and paid.shape in (shape, (states,)):
        reward = np.broadcast_to(paid.reshape(states, -1), shape).ravel()[pair]
    elif by_outcome and (paid := _stacked(paid, "rewards")).shape == matrix.shape:
        reward = paid[pair, next_state]
    else:
        raise UserError(f"rewards must be [states, actions], which is {list(shape)}, [states], or like transitions.")
    state, action = divmod(pair, actions)
    return Model(state, action, matrix.data[kept], next_state, reward, start=start, gamma=gamma, shape=shape)


def is_bare(env: gymnasium.Env) -> bool:
    """Whether its wrappers do nothing but check it, and limit its episodes."""
    return all(type(layer) in _TRANSPARENT for layer in layers(env) if layer is not env.unwrapped)


def follows_its_model(env: gymnasium.Env) -> bool:
    """Whether its `step` is known to do nothing but draw from the model, so that a compiled loop can stand in."""
    inner = env.unwrapped
    stock = type(inner).__module__.startswith(_STOCK) and not getattr(inner, "fickle_passenger", False)
    return is_bare(env) and (type(inner) is ModelEnv or (stock and hasattr(inner, "P")))


def model_from_env(env: gymnasium.Env | str) -> Model:
    """Of an environment, or its id, that has Gymnasium's `P[state][action]`: a list of (p, state, reward, terminated).

    An action is illegal where `P` lacks it, or where the environment's `action_mask(state)` says so. Episodes begin as
    its `initial_state_distrib` says or, without that, as 10,000 resets did. Unless it is one of Gymnasium's own,
    it is played for a while, and refused if that disagrees with `P`. So is one in a wrapper that could change it.
    """
    if isinstance(env, str):
        with blamed(f"The environment {env} cannot be made"):
            env = gymnasium.make(env)
    inner: Any = env.unwrapped
    name = env.spec.id if env.spec else type(inner).__name__
    spaces = env.observation_space, env.action_space
    if not has_model(env):
        raise UserError(f"{name} has no model: there is no table P[state][action] of what each action can lead to.")
    if getattr(inner, "fickle_passenger", False) or (getattr(inner, "later", None) and isinstance(inner, ModelEnv)):
        raise UserError(f"No one model describes {name}, since its rules change as it is played.")
    for layer in (layer for layer in layers(env) if layer is not inner and type(layer) not in _TRANSPARENT + _WATCHING):
        raise UserError(f"{name} is wrapped in {type(layer).__name__}, which its model knows nothing of.")
    sizes = [int(space.n) for space in spaces if isinstance(space, gymnasium.spaces.Discrete) and not space.start]
    if len(sizes) < 2:
        raise UserError(f"A model needs Discrete states and actions that count from 0, and {name} has {spaces}.")
    with blamed(f"The model of {name} cannot be read"):
        model = inner.model if isinstance(inner, ModelEnv) else _read_table(env, name, (sizes[0], sizes[1]))
        if not follows_its_model(env):
            _check_in_play(env, name, model)
    return model


def _items(held: Any) -> Any:
    return held.items() if isinstance(held, Mapping) else enumerate(held)


def _read_table(env: gymnasium.Env, name: str, shape: tuple[int, int]) -> Model:
    inner: Any = env.unwrapped
    mask, rows = getattr(inner, "action_mask", None), []
    for state, choices in _items(inner.P):
        legal = mask(state) if callable(mask) else np.ones(shape[1])
        rows += [(state, action, *outcome) for action, held in _items(choices) if legal[action] for outcome in held]
    if {len(row) for row in rows} != {6}:
        raise UserError(f"In {name}, each P[state][action] must be a list of (p, next state, reward, terminated).")
    start = getattr(inner, "initial_state_distrib", None)
    if start is None:
        seen = Counter(int(env.reset(seed=None if n else 0)[0]) for n in range(_RESETS))
        start = np.bincount(list(seen), list(seen.values()), shape[0]) / _RESETS
        if len(seen) > 1:
            notice(f"{name} has no initial_state_distrib, so where it starts is estimated from {_RESETS:,} resets.")
    return Model(*np.array(rows, np.float64).T, start=start, shape=shape)


def _check_in_play(env: gymnasium.Env, name: str, model: Model) -> None:
    """A subclass's own `step` easily leaves `P` behind."""
    if isinstance(env.unwrapped, ModelEnv) and type(env.unwrapped).step is ModelEnv.step:
        return
    rng, state, surprise, variance = np.random.default_rng(0), None, 0.0, 0.0
    for step in range(_CHECKED_STEPS):
        state = int(env.reset(seed=step)[0]) if state is None else state
        action = int(rng.choice(np.flatnonzero(model.legal[state])))
        seen, reward, terminated, truncated, _ = env.step(action)
        chances, after, paid, ended = np.array(model.outcomes(state, action)).T
        reached = (ended > 0) if terminated else (after == seen) & (model.terminal[int(seen)] | (ended == 0))
        if not (fits := reached & np.isclose(paid, float(reward))).any():
            raise UserError(
                f"{name} does not follow its table P: action {action} in state {state} led to state {seen}, with "
                f"reward {reward}{' and an ending' * bool(terminated)}."
            )
        # If P is right, the probability of what happens is on average the sum of the squares.
        surprise += chances @ chances - chances[fits] @ chances[fits] / chances[fits].sum()
        variance += (chances**3).sum() - (chances @ chances) ** 2
        state = None if terminated or truncated else int(seen)
    if abs(surprise) > 6 * max(0.25, variance) ** 0.5:
        raise UserError(
            f"{name} does not follow its table P: in {_CHECKED_STEPS:,} steps, outcomes came with other odds."
        )
