"""Batches of Gymnasium environments."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.classic_control.cartpole import CartPoleVectorEnv
from gymnasium.envs.registration import EnvSpec

from ..core.errors import UserError
from ..core.spaces import Actions, Observations, Spaces
from .batch import Batch, Step, View


def describe(env: gymnasium.Env, name: str) -> Spaces:
    """Resets the environment, to see whether it gives masks."""
    seen, taken = env.observation_space, env.action_space
    for role, space in (("observation", seen), ("action", taken)):
        if not isinstance(space, gymnasium.spaces.Box | gymnasium.spaces.Discrete):
            raise UserError(f"{name} has a {type(space).__name__} {role} space. Only Box and Discrete are supported.")
    if isinstance(seen, gymnasium.spaces.Discrete):
        observations = Observations(shape=(), dtype="int64", categories=int(seen.n), start=int(seen.start))
    else:
        observations = Observations(shape=seen.shape or (), dtype="uint8" if seen.dtype == np.uint8 else "float32")
    if isinstance(taken, gymnasium.spaces.Box):
        low, high = (tuple(bound.astype(float).flat) for bound in (taken.low, taken.high))
        box = Actions(size=len(low), discrete=False, shape=taken.shape, dtype=str(taken.dtype), low=low, high=high)
        return Spaces(observations=observations, actions=box)
    assert isinstance(taken, gymnasium.spaces.Discrete)
    masked = _legal(env, env.reset(seed=0)[1]) is not None
    return Spaces(observations=observations, actions=Actions(size=int(taken.n), start=int(taken.start)), masked=masked)


def _legal(env: gymnasium.Env, info: dict[str, Any]) -> Any:
    if "action_mask" in info:
        return info["action_mask"]
    return env.get_wrapper_attr("action_masks")() if env.has_wrapper_attr("action_masks") else None


class GymBatch(Batch):
    def __init__(self, spec: EnvSpec, spaces: Spaces, copies: int) -> None:
        super().__init__(spec.id, copies)
        self._spaces = spaces
        self._envs = [gymnasium.make(spec, disable_env_checker=True) for _ in range(copies)]

    def _blank(self) -> View:
        observations = self._spaces.observations
        legal = np.empty((self.copies, self._spaces.actions.size), bool) if self._spaces.masked else None
        return View(np.empty((self.copies, *observations.shape), observations.dtype), legal)

    def _show(self, view: View, copy: int, observation: Any, info: dict[str, Any]) -> None:
        """Copies at once, since an environment may reuse its arrays."""
        view.observation[copy] = observation
        if view.legal is not None:
            legal = _legal(self._envs[copy], info)
            view.legal[copy] = True if legal is None else legal

    def _reset(self, seeds: np.ndarray) -> View:
        view = self._blank()
        for copy, (env, seed) in enumerate(zip(self._envs, seeds.tolist(), strict=True)):
            self._show(view, copy, *env.reset(seed=seed))
        return view

    def _step(self, actions: np.ndarray) -> Step:
        view, reward = self._blank(), np.empty(self.copies)
        terminated, truncated = np.empty((2, self.copies), bool)
        chosen: Any = actions.tolist() if self._spaces.actions.discrete else actions
        for copy, env in enumerate(self._envs):
            observation, reward[copy], terminated[copy], truncated[copy], info = env.step(chosen[copy])
            self._show(view, copy, observation, info)
        ended = np.flatnonzero(terminated | truncated)
        final = view.pick(ended) if len(ended) else None
        for copy in ended.tolist():
            self._show(view, copy, *self._envs[copy].reset())
        return Step(view, reward, terminated, truncated, final)

    def close(self) -> None:
        for env in self._envs:
            env.close()


class CartPoleBatch(Batch):
    """Gymnasium's own vector CartPole, with its next-step reset brought forward to the same step."""

    ENTRY_POINT = "gymnasium.envs.classic_control.cartpole:CartPoleVectorEnv"

    def __init__(self, spec: EnvSpec, copies: int) -> None:
        super().__init__(spec.id, copies)
        assert spec.max_episode_steps is not None
        self._env = CartPoleVectorEnv(copies, spec.max_episode_steps, **spec.kwargs)

    def _reset(self, seeds: np.ndarray) -> View:
        return View(np.ascontiguousarray(self._env.reset(seed=int(seeds[0]))[0]))

    def _step(self, actions: np.ndarray) -> Step:
        env: Any = self._env
        observation, reward, terminated, truncated, _ = env.step(actions)
        view, final = View(np.ascontiguousarray(observation)), None
        if len(ended := np.flatnonzero(env.prev_done)):
            final = view.pick(ended)
            env.state[:, ended] = env.np_random.uniform(env.low, env.high, (4, len(ended)))
            env.steps[ended], env.prev_done[ended] = 0, False
            view.observation[ended] = env.state[:, ended].T
        return Step(view, reward, terminated, truncated, final)

    def close(self) -> None:
        self._env.close()
