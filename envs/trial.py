"""Plays one copy at random and holds it to Gymnasium's contract. Every run begins with a few steps of this."""

import re
import reprlib
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from ..core import code
from ..core.errors import RunError, UserError
from ..core.spaces import MASK_KEY, Spaces, describe_path, pick
from .describe import describe
from .gym import mask_reader
from .recipes import layers

_LIKE_A_MASK = re.compile(r"(get_)?((valid_|legal_)?(actions?_)?masks?|(valid|legal)_(actions|moves))")


class Pace(NamedTuple):
    """Seconds for a step, resets included."""

    wall: float = 0.0
    cpu: float = 0.0  # less than `wall` if the environment waits for something outside the process


class Seen(NamedTuple):
    observation: Any
    info: dict[str, Any]
    reward: float = 0.0
    terminated: bool = False
    truncated: bool = False


@contextmanager
def blamed(doing: str) -> Iterator[None]:
    """Whatever the user's code raises meanwhile becomes one message."""
    try:
        yield
    except (UserError, RunError):
        raise
    except Exception as error:
        raise UserError(f"{doing}: {code.explain(error)}") from error


class Trial:
    def __init__(self, env: gymnasium.Env, name: str) -> None:
        self.env, self.name = env, name
        if any(isinstance(layer, gymnasium.wrappers.NormalizeObservation) for layer in layers(env)):
            raise UserError(
                f"{name} is wrapped in NormalizeObservation, whose statistics would differ in each copy and be missing "
                "from the saved policy. Remove it: normalise_observations=true does the same inside the network."
            )
        self._spaces = describe(env, name)
        self._read_mask = mask_reader(env, self._spaces)
        self.legal: np.ndarray | None = None
        self.masked = False  # whether it has ever given a mask
        self._like_methods = list(filter(_LIKE_A_MASK.fullmatch, dir(type(env.unwrapped))))
        self._like_masks: list[str] = []  # keys of info
        self.steps = 0
        self._spent = np.zeros(2)

    @property
    def spaces(self) -> Spaces:
        return self._spaces.model_copy(update={"masked": self.masked})

    @property
    def pace(self) -> Pace:
        return Pace(*(self._spent / max(1, self.steps - 1)).tolist())

    @property
    def misnamed_mask(self) -> str:
        """A remark, if it has no mask but something that looks like one."""
        found = self._like_methods + self._like_masks
        if self.masked or not found or not self._spaces.actions.discrete:
            return ""
        return f"{found[0]} is not read as a mask: name a method action_masks, or a key of info {MASK_KEY}"

    def _call(self, method: str, *arguments: Any, **options: Any) -> Any:
        remark = self.misnamed_mask if method == "step" else ""
        with blamed(f"{method}() of {self.name} failed{remark and f' ({remark})'}"):
            began = time.perf_counter(), time.process_time()
            result = getattr(self.env, method)(*arguments, **options)
            if self.steps:  # the first step often compiles or loads something
                self._spent += time.perf_counter() - began[0], time.process_time() - began[1]
        return result

    def reset(self, seed: int | None = None) -> Seen:
        result = self._call("reset", **{} if seed is None else {"seed": seed})
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
            raise UserError(f"reset() of {self.name} must return (observation, info), not {reprlib.repr(result)}.")
        return self._checked(Seen(*result), "reset()")

    def step(self, action: Any) -> Seen:
        result = self._call("step", action)
        self.steps += 1
        if not (isinstance(result, tuple | list) and len(result) == 5 and isinstance(result[4], dict)):
            raise UserError(
                f"step() of {self.name} must return (observation, reward, terminated, truncated, info), where info is "
                f"a dict, not {reprlib.repr(result)}."
            )
        observation, *numbers, info = result
        if any(isinstance(number, dict) for number in numbers):
            raise UserError(
                f"{self.name} is a multi-agent environment, with a dict of rewards. offbook trains one agent."
            )
        for what, number in zip(("reward", "terminated", "truncated"), numbers, strict=True):
            if np.size(number) != 1 or (held := np.asarray(number)).dtype.kind not in "biuf" or not np.isfinite(held):
                raise UserError(f"step() of {self.name} gave {reprlib.repr(number)} as {what}, not one finite number.")
        return self._checked(Seen(observation, info, *(np.asarray(number).item() for number in numbers)), "step()")

    def play(self, rng: np.random.Generator, seed: int = 0) -> Iterator[Seen]:
        """Each reset and each step, without end."""
        actions = self._spaces.actions
        yield self.reset(seed)
        while True:
            if actions.discrete:
                scores = rng.random(actions.size) + (0 if self.legal is None else self.legal)
                chosen = (scores[actions.options] if actions.multiple else scores)[None].argmax(-1)
            else:
                chosen = rng.uniform(-1, 1, (1, actions.size))
            action = actions.to_env(chosen)[0]
            yield (seen := self.step(int(action) if actions.kind == "Discrete" else action))
            if seen.terminated or seen.truncated:
                yield self.reset()

    def _checked(self, seen: Seen, method: str) -> Seen:
        gave = f"{method} of {self.name} gave"
        self._like_masks = [f"info[{key!r}]" for key in seen.info if _LIKE_A_MASK.fullmatch(str(key))]
        for part in self._spaces.observations.leaves:
            array, where = part.array, describe_path(part.path)
            try:
                given = pick(seen.observation, part.path)
            except (LookupError, TypeError):
                whole = seen.observation
                has = f"the keys {list(whole)}" if isinstance(whole, dict) else reprlib.repr(whole)
                raise UserError(f"{gave} {has}, which lacks {where}.") from None
            try:
                values = np.asarray(given, np.float64)
            except (TypeError, ValueError):
                raise UserError(f"{gave} {reprlib.repr(given)}, with no numbers as {where}.") from None
            if values.shape != array.shape and not (values.shape == () and array.elements == 1):
                raise UserError(f"{gave} {where} of shape {values.shape}, but its space says {array.shape}.")
            with np.errstate(all="ignore"):
                stored = (values := values.reshape(array.shape)).astype(array.dtype)
            wrong = array.impossible(stored)
            if (wrong := np.ravel((stored != values) & (array.dtype != "float32") if wrong is None else wrong)).any():
                index = int(wrong.argmax())
                low, count = (array.starts[index], array.categories[index]) if array.categories else (0, 256)
                need = "finite" if array.dtype == "float32" else f"a whole number from {low} to {low + count - 1}"
                raise UserError(f"{gave} {values.flat[index]:g} in {where}, which is not {need}, as its space says.")
        with blamed(f"The {MASK_KEY} of {self.name} cannot be read"):
            mask = self._read_mask(seen.observation, seen.info)
            self.legal = None if mask is None else np.asarray(mask, np.float64)
        if self.legal is not None:
            self.masked, actions = True, self._spaces.actions
            if self.legal.shape != (actions.size,) or not np.isin(self.legal, (0, 1)).all():
                each = " (one for each choice of each element)" * actions.multiple
                raise UserError(
                    f"{gave} a mask of shape {self.legal.shape} that holds {np.unique(self.legal)[:4]}. It needs "
                    f"{actions.size} entries{each}: 1 or True for a legal action, else 0 or False."
                )
            if not (seen.terminated or seen.truncated or actions.playable(self.legal)):
                raise UserError(f"{gave} a mask with no legal action, though the episode goes on.")
        return seen
