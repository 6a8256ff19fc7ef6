"""Films the run's newest policy, and picks the pairs on which its newest reward is least sure."""

import base64
import io
import threading
import uuid
from collections import deque
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image

from ...actors import load_policy
from ...actors.film import as_frame
from ...core.checkpoints import checkpoint_paths
from ...core.errors import UserError
from ...envs.batch import Batch
from ...envs.trial import blamed
from ...learner.rewards import load_reward
from ...learner.rewards.clips import Clip, Cutter, disputed
from ...learner.rewards.models import Ensemble, Moves
from .desk import Desk, Question

_CANDIDATES, _FRESH = 32, 6  # clips to choose from, and those filmed for each question
_LARGEST_SIDE = 640


def _data_url(frame: np.ndarray) -> str:
    (image := Image.fromarray(frame)).thumbnail((_LARGEST_SIDE, _LARGEST_SIDE))
    kind = "jpeg" if max(image.size) > 256 else "png"  # small frames are enlarged, and must stay sharp
    image.save(data := io.BytesIO(), kind, quality=85)
    return f"data:image/{kind};base64,{base64.b64encode(data.getvalue()).decode()}"


class Studio:
    def __init__(self, run: Path, batch: Batch, clip_steps: int, desk: Desk) -> None:
        self._run, self._batch, self._desk, self._rng = run, batch, desk, np.random.default_rng()
        self._cutter = Cutter(batch.spaces.observations, clip_steps)
        self._candidates: deque[tuple[Clip, np.ndarray]] = deque(maxlen=_CANDIDATES)
        self._checkpoint: Path | None = None
        self._memory: np.ndarray | None = None
        self.done = threading.Event()
        with blamed(f"{batch.name} cannot be filmed"):
            self._view = batch.start(self._rng)

    def work(self) -> None:
        """Until `done` is set. Some environments can draw only in the main thread."""
        while not self.done.is_set():
            if self._desk.has_room(0.2):
                self.ask()

    def ask(self) -> None:
        if (newest := checkpoint_paths(self._run)[-1]) != self._checkpoint:
            with suppress(*[UserError] * bool(self._checkpoint)):  # the run may have just dropped it
                self._checkpoint, self._policy, self._reward = newest, load_policy(newest), load_reward(newest)
        fresh: list[tuple[Clip, np.ndarray]] = []
        while len(fresh) < _FRESH:
            fresh += self._step()
        self._candidates += fresh
        assert isinstance(self._reward, Ensemble)
        (pair,) = disputed(self._reward, [clip for clip, _ in self._candidates], 1)
        # The side must say nothing of a clip's age.
        (left, left_film), (right, right_film) = (self._candidates[index] for index in self._rng.permutation(pair))
        for index in sorted(pair, reverse=True):
            del self._candidates[index]
        self._desk.add(Question(uuid.uuid4().hex, (left, right), [left_film.tolist(), right_film.tolist()]))

    def _step(self) -> list[tuple[Clip, np.ndarray]]:
        batch, before = self._batch, self._view.observation
        actions, self._memory = self._policy.explore(*self._view, self._rng, self._memory)
        with blamed(f"{batch.name} cannot be filmed"):
            self._view, _, terminated, _, final = batch.step(actions)
        batch.take_episodes(), batch.take_info()
        self._memory = None if final else self._memory
        film = np.array([_data_url(as_frame(batch.take_pictures()[-1], batch.name))], object)
        moves = Moves(before, batch.spaces.actions.from_env(actions), (final or self._view).observation, terminated)
        return self._cutter.add(moves, film, final is not None)
