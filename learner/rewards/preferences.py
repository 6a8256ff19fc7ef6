"""A reward from ranked pairs of clips (Christiano and others, 2017), and the synthetic teacher that can rank them."""

import copy
import math
import time
from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch

from ...core import code
from ...core.devices import to_device
from ...core.errors import RunError
from ...core.features import observations_of
from ...core.packing import load_weights
from ...core.settings import PERSON, SYNTHETIC, RunSettings
from ...core.spaces import Spaces
from ..optimiser import Adam
from .clips import Clip, Cutter, Reel, disputed
from .models import Ensemble, Moves

SLIPS = 0.1  # the share of answers that are taken to be given at random
PAIRS = 32  # in an update
_FRESH = 32  # new answers, for which a round has its `updates`
OPEN_ENDED_STEPS = 1_000_000  # stands in for the budget, if the run has none
_CANDIDATES = 200  # the newest clips, among which a synthetic teacher is asked
_ROUNDS, _AT_FIRST, _ALL_BY = 20, 0.1, 0.7  # its schedule: shares of its comparisons, and of the budget
_TIME_SHARE = 0.25  # the most that a person's answers may take of the learner's time


class Label(NamedTuple):
    left: Clip
    right: Clip
    preference: float  # for the left: 1, 0.5 or 0


class Preferences:
    """A person's labels live in the run's folder, and a learner hears them all when it starts. It keeps the others."""

    def __init__(self, run: RunSettings, spaces: Spaces, device: torch.device, rng: np.random.Generator) -> None:
        self._settings, self._spaces, self._rng = run.preferences, spaces, rng
        settings = self._settings
        self.ensemble = Ensemble(spaces, settings.members, settings.hidden)
        own = RunSettings(env="", algorithm="", learning_rate=settings.learning_rate, weight_decay=0.1)
        self.ensemble.module.to(device)
        self._learning, self._untrained = copy.deepcopy(self.ensemble), copy.deepcopy(self.ensemble.module.state_dict())
        self._optimiser = Adam(self._learning.module, own)
        self._learned: dict[str, float] = {}  # the preferences that the ensemble has been trained on
        self._teacher = None if settings.teacher in (PERSON, SYNTHETIC) else code.load(settings.teacher)
        self._heard: dict[str, Label] = {}
        self._synthetic: list[Label] = []
        self._cutters: dict[Any, Cutter] = defaultdict(lambda: Cutter(spaces.observations, settings.clip_steps))
        self._candidates: deque[tuple[Clip, np.ndarray]] = deque(maxlen=_CANDIDATES)
        self._news = self._in_round = False
        self._figures: dict[str, float] = {"time/reward": 0.0}

    def hear(self, labels: dict[str, Label | None]) -> None:
        """None takes an answer back."""
        self._heard = {pair: label for pair, label in (self._heard | labels).items() if label is not None}
        self._news |= self._preferences != self._learned

    @property
    def _labels(self) -> dict[str, Label]:
        return {str(number): label for number, label in enumerate(self._synthetic)} | self._heard

    @property
    def _preferences(self) -> dict[str, float]:
        return {name: label.preference for name, label in self._labels.items()}

    def watch(self, sender: Any, stretches: list[tuple[int, slice, bool]], moves: Moves, rewards: np.ndarray) -> None:
        """Cuts an actor's steps into candidates. The environment's `rewards` are for the synthetic teacher alone."""
        if self._settings.teacher != PERSON and len(self._synthetic) < self._settings.comparisons:
            for index, span, ended in stretches:
                self._candidates += self._cutters[sender, index].add(moves.pick(span), rewards[span], ended)

    @property
    def behind(self) -> bool:
        """Whether there are answers that it has yet to learn from."""
        return self._news or self._in_round

    def wants_round(self, progress: float | None, seconds: float, steps: int) -> bool:
        settings = self._settings
        if settings.teacher == PERSON:
            return self._news and (progress == 1 or self._figures["time/reward"] <= _TIME_SHARE * seconds + 1)
        spent = steps / OPEN_ENDED_STEPS if progress is None else progress
        due = round(settings.comparisons * min(1, _AT_FIRST + (1 - _AT_FIRST) * spent / _ALL_BY)) - len(self._synthetic)
        least = min(math.ceil(settings.comparisons / _ROUNDS), settings.comparisons - len(self._synthetic))
        if 0 < least <= due and len(self._candidates) >= min(_CANDIDATES, 2 * least):
            self._ask(due)
        return self._news

    def _ask(self, count: int) -> None:
        clips, rewards = zip(*self._candidates, strict=True)
        self._candidates.clear()
        for pair in disputed(self.ensemble, clips, count):
            left, right = (self._worth(clips[index], rewards[index]) for index in pair)
            careless = self._rng.random() < self._settings.noise
            preference = float(self._rng.integers(2) if careless else (1 + np.sign(left - right)) / 2)
            self._synthetic.append(Label(clips[pair[0]], clips[pair[1]], preference))
        self._news = True

    def _worth(self, clip: Clip, rewards: np.ndarray) -> float:
        if self._teacher is None:
            return float(rewards.sum(dtype=np.float64))
        space, moves = self._spaces.observations, Reel([clip], self._spaces.observations).moves(np.arange(1))[0]
        before, after = (observations_of(space, held) for held in (moves.before, moves.after))
        name = f"The teacher {code.short(self._settings.teacher)}"
        try:
            payments = map(self._teacher, before, self._spaces.actions.to_env(moves.action), after)
            worth = sum(float(np.asarray(paid).item()) for paid in payments)
        except Exception as error:
            raise RunError(f"{name} must give one number for a step, and failed: {code.explain(error)}") from error
        if not math.isfinite(worth):
            raise RunError(f"{name} gave {worth}, which is no finite number.")
        return worth

    @contextmanager
    def round(self) -> Iterator[None]:
        """One that a checkpoint cuts short is made again."""
        self._news, self._in_round, began = False, True, time.perf_counter()
        yield
        self._in_round = False
        self._figures["time/reward"] = round(self._figures["time/reward"] + time.perf_counter() - began, 3)

    def train(self) -> Iterator[bool]:
        """Bradley and Terry's model: the log odds of preferring a clip are its return less the other's."""
        wanted = self._preferences
        # Nothing in the loss would push back on an answer that has been taken back, so it begins anew.
        anew = bool(self._learned.items() - wanted.items())
        load_weights(self._learning.module, self._untrained if anew else self.ensemble.module.state_dict())
        if anew:
            torch._foreach_zero_(list(self._optimiser.state().values()))
        if wanted:
            fresh = max(1, len(wanted) - len(self._learned) * (not anew))
            yield from self._fit(list(self._labels.values()), self._settings.updates * math.ceil(fresh / _FRESH))
        load_weights(self.ensemble.module, self._learning.module.state_dict())
        self._learned = wanted

    def _fit(self, labels: list[Label], updates: int) -> Iterator[bool]:
        ensemble, rng = self._learning, self._rng
        reel = Reel([clip for label in labels for clip in label[:2]], self._spaces.observations)
        preference = np.array([label.preference for label in labels], np.float32)
        ensemble.normaliser.include(reel.frames[rng.integers(len(reel.frames), size=1024)])
        for _ in range(updates):
            pairs = rng.choice(len(labels), min(PAIRS, len(labels)), replace=False)
            left, right = reel.returns(ensemble, np.concatenate([2 * pairs, 2 * pairs + 1])).chunk(2, dim=1)
            chance = SLIPS / 2 + (1 - SLIPS) * (left - right).sigmoid()
            wanted = to_device(preference[pairs], chance.device).expand_as(chance)
            self._optimiser.minimise(loss := torch.nn.functional.binary_cross_entropy(chance, wanted))
            yield True
        rewards = []
        for part in reel.parts():
            with torch.no_grad():
                rewards.append(ensemble.each(reel.moves(part)[0]))
            yield True
        # Clips of one length say nothing of what a step is worth as such. Others do: lasting, or ending, is preferred.
        ensemble.standardise(torch.cat(rewards, dim=1), centred=(reel.lengths[::2] == reel.lengths[1::2]).all().item())
        self._figures["reward_loss"] = float(loss.detach())

    @property
    def metrics(self) -> dict[str, Any]:
        synthetic = {} if self._settings.teacher == PERSON else {"synthetic_labels": len(self._synthetic)}
        return {"labels": len(self._heard.keys() & self._learned.keys())} | synthetic | self._figures

    def state(self) -> dict[str, Any]:
        labels, held = self._synthetic, {}
        if labels:  # a few large arrays are saved much sooner than many small ones
            clips = [clip for label in labels for clip in label[:2]]
            held = {name: np.concatenate([getattr(clip, name) for clip in clips]) for name in ("frames", "action")}
            held["ends"] = np.array([(len(clip.action), clip.terminated) for clip in clips])
        return {
            "weights": dict(self.ensemble.module.state_dict()),
            "optimiser": self._optimiser.state(),
            "clips": held,
            "preferences": [label.preference for label in labels],
            "news": self.behind,
            "learned": self._learned,
            "figures": self._figures,
        }

    def load(self, state: dict[str, Any]) -> None:
        load_weights(self.ensemble.module, state["weights"])
        self._optimiser.load(state["optimiser"])
        self._news, self._learned, self._figures = state["news"], state["learned"], state["figures"]
        if held := state["clips"]:
            lengths, terminated = held["ends"].T
            frames = np.split(held["frames"], (lengths + self._spaces.observations.stack).cumsum()[:-1])
            clips = list(map(Clip, frames, np.split(held["action"], lengths.cumsum()[:-1]), map(bool, terminated)))
            self._synthetic = list(map(Label, clips[::2], clips[1::2], state["preferences"]))
