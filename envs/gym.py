"""Batches of Gymnasium environments."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.classic_control.cartpole import CartPoleVectorEnv
from gymnasium.envs.registration import EnvSpec

from ..core.spaces import MASK_KEY, Spaces, flat_mask, pick
from .batch import Batch, Step, View
from .recipes import close_all


def mask_reader(env: gymnasium.Env, spaces: Spaces) -> Callable[[Any, dict[str, Any]], Any]:
    """A function from an observation and its info to the mask, however the environment spells it, or None."""
    actions = spaces.actions
    method = env.get_wrapper_attr("action_masks") if env.has_wrapper_attr("action_masks") else None

    def read(observation: Any, info: dict[str, Any]) -> Any:
        if not actions.discrete:
            return None
        mask = observation[MASK_KEY] if spaces.mask_dtype else info.get(MASK_KEY)
        if mask is None and method is not None:
            mask = method() if callable(method) else env.get_wrapper_attr("action_masks")
        return flat_mask(mask) if actions.multiple and mask is not None else mask

    return read


class GymBatch(Batch):
    def __init__(
        self,
        name: str,
        spaces: Spaces,
        logged: tuple[str, ...],
        make: Callable[[int], gymnasium.Env],
        copies: int,
        film: bool,
    ) -> None:
        super().__init__(name, spaces, copies, logged)
        self._film = film
        self._envs: list[gymnasium.Env] = []
        try:
            self._envs += map(make, range(copies))
        except BaseException:
            with suppress(Exception):
                self.close()
            raise
        self._masks = [mask_reader(env, spaces) for env in self._envs]
        self.frames_per_second = self._envs[0].metadata.get("render_fps") or self.frames_per_second
        observations = spaces.observations
        self._view = View(
            np.zeros((copies, *observations.shape), observations.dtype),
            np.empty((copies, spaces.actions.size), bool) if spaces.masked else None,
        )
        paths = (part.path for part in observations.leaves)
        self._leaves = list(zip(paths, observations.views(self._view.observation), strict=True))

    def _show(self, copy: int, observation: Any, info: dict[str, Any]) -> None:
        """Copies at once, since an environment may reuse its arrays."""
        for path, leaf in self._leaves:
            leaf[copy] = pick(observation, path) if path else observation
        if (legal := self._view.legal) is not None:
            mask = self._masks[copy](observation, info)
            legal[copy] = True if mask is None else mask
        elif MASK_KEY in info and self._masks[copy](observation, info) is not None:
            raise self._fault(f"an {MASK_KEY}, but none in its first steps. Give one from reset() on. That was", copy)

    def _reset(self, seeds: np.ndarray) -> View:
        for copy, (env, seed) in enumerate(zip(self._envs, seeds.tolist(), strict=True)):
            self._show(copy, *env.reset(seed=seed))
        self._photograph()
        return self._view.pick(np.arange(self.copies))

    def _step(self, actions: np.ndarray) -> Step:
        numbers = []
        chosen: Any = actions.tolist() if self.spaces.actions.kind == "Discrete" else actions
        for copy, env in enumerate(self._envs):
            observation, reward, terminated, truncated, info = env.step(chosen[copy])
            numbers.append((_scalar(reward), _scalar(terminated), _scalar(truncated)))
            self._show(copy, observation, info)
            if self._logged:
                self._note(copy, info)
        self._photograph()
        rewards, *endings = np.array(numbers, np.float64).T
        terminal, cut = np.array(endings, bool)
        ended = (terminal | cut).nonzero()[0]
        final = self._view.pick(ended) if len(ended) else None
        for copy in ended.tolist():
            self._show(copy, *self._envs[copy].reset())
        observed, legal = self._view
        return Step(View(observed.copy(), None if legal is None else legal.copy()), rewards, terminal, cut, final)

    def _photograph(self) -> None:
        if self._film:
            with suppress(NotImplementedError):
                self._pictures.append(self._envs[0].render())
                return
            self._pictures.append(None)

    def close(self) -> None:
        close_all(self._envs)


def _scalar(number: Any) -> Any:
    """Arithmetic on an action of one element leaves an array of one."""
    return number.item() if type(number) is np.ndarray else number


class CartPoleBatch(Batch):
    """Gymnasium's own vector CartPole, with its next-step reset brought forward to the same step."""

    ENTRY_POINT = "gymnasium.envs.classic_control.cartpole:CartPoleVectorEnv"

    def __init__(self, spec: EnvSpec, spaces: Spaces, copies: int) -> None:
        super().__init__(spec.id, spaces, copies)
        assert spec.max_episode_steps is not None
        self._env = CartPoleVectorEnv(copies, spec.max_episode_steps, **spec.kwargs)
        # Its check of the actions takes a fifth of a step, and a policy can give no others.
        vars(self._env.action_space)["contains"] = lambda _: True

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
