"""A model as a Gymnasium environment."""

from typing import Any

import gymnasium
import numpy as np

from ...core.errors import UserError
from ...core.spaces import MASK_KEY
from .model import Model

_FLOOR, _AGENT = (240, 240, 235), (0, 114, 178)
_COLOURS = {"#": (70, 70, 70), "C": (150, 60, 30), "G": (0, 158, 115), "A": (230, 159, 0), "B": (240, 200, 100)}
_CELL = 32  # pixels


class ModelEnv(gymnasium.Env):
    """An observation is the state's number. If some actions are illegal, `info["action_mask"]` says which.

    After `change_at` steps in all, the `later` model takes the place of the first.
    """

    metadata = {"render_modes": ["rgb_array", "ansi"], "render_fps": 4}  # noqa: RUF012

    def __init__(
        self, model: Model, later: Model | None = None, change_at: int = 0, render_mode: str | None = None
    ) -> None:
        if later is not None and not (np.array_equal(later.legal, model.legal) and (later.shown == model.shown).all()):
            raise UserError("The later model must have the states and the legal actions of the first.")
        self.model, self.later = (later, None) if later is not None and not change_at else (model, later)
        self.change_at, self.render_mode = change_at, render_mode
        self.observation_space = gymnasium.spaces.Discrete(model.observations)
        self.action_space = gymnasium.spaces.Discrete(model.actions)
        self._masked = not model.legal.all()
        self._state = self._steps = 0

    def model_at(self, steps: int) -> Model:
        return self.later if self.later is not None and steps >= self.change_at else self.model

    def _info(self) -> dict[str, Any]:
        return {MASK_KEY: self.model.legal[self._state].astype(np.int8)} if self._masked else {}

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        self._state = self.model_at(self._steps).sample_start(self.np_random)
        return self.model.shown.item(self._state), self._info()

    def step(self, action: int) -> tuple[int, float, bool, bool, dict[str, Any]]:
        self._state, reward, terminated = self.model_at(self._steps).sample(self._state, action, self.np_random)
        self._steps += 1
        return self.model.shown.item(self._state), reward, terminated, False, self._info()

    def render(self) -> Any:
        if not (picture := self.model_at(self._steps).picture) or self.render_mode is None:
            return f"State {self._state}" if self.render_mode == "ansi" else None
        cells = np.array([list(row) for row in picture])
        cells.flat[self._state] = "@"
        if self.render_mode == "ansi":
            return "\n".join(map("".join, cells))
        colours = np.array([[_AGENT if c == "@" else _COLOURS.get(c, _FLOOR) for c in row] for row in cells], np.uint8)
        frame = colours.repeat(_CELL, 0).repeat(_CELL, 1)
        frame[::_CELL] = frame[:, ::_CELL] = 190
        return frame
