"""Wrappers that Gymnasium lacks."""

from typing import Any

import gymnasium
from gymnasium.spaces import Box

from ..core.errors import UserError


def KeepElements(env: gymnasium.Env, indices: list[int]) -> gymnasium.Env:
    """Shows only these elements of a vector, which makes a task that needs a memory."""
    if not (isinstance(space := env.observation_space, Box) and len(space.shape) == 1):
        raise UserError(f"KeepElements needs observations that are a vector, not {space}.")
    dtype: Any = space.dtype
    kept = Box(space.low[indices], space.high[indices], dtype=dtype)
    return gymnasium.wrappers.TransformObservation(env, lambda observation: observation[indices], kept)
