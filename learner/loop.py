"""The learner loop: take chunks, pay for them with updates, publish snapshots. It knows no transport."""

import math
import time
from collections import deque
from dataclasses import asdict
from typing import Any

import numpy as np
import torch

from ..core.chunks import Chunk
from ..core.errors import RunError
from ..core.networks import Architecture, Network
from ..core.packing import load_weights
from ..core.settings import RunSettings
from ..core.snapshots import Snapshot
from .algorithms import Metrics, Staged, find_algorithm
from .intake import Intake
from .optimiser import Adam
from .replay import check_memory
from .tally import RECENT_EPISODES, Tally

_SCORES = {"rating", "start_value", "exact_value", "visit_error", "eval_return", "learned_return"}  # offbook's own


def _number(name: str, value: Any) -> float:
    try:
        return value if isinstance(value, int) else float(value() if callable(value) else value)
    except (TypeError, ValueError, RuntimeError):
        raise RunError(f"The algorithm's metric '{name}' must be one number, and is {value!r:.80}.") from None


class Learner:
    def __init__(
        self,
        settings: RunSettings,
        architecture: Architecture,
        device: torch.device,
        start: dict[str, Any] | None = None,
        reward: dict[str, Any] | None = None,
    ) -> None:
        """`start` holds weights to begin with: all of the network's, or some. `reward` is another run's."""
        module, spaces = find_algorithm(settings.algorithm), architecture.spaces
        self.settings, self.plan = settings, module.plan(settings, spaces)
        check_memory(self.plan.replay_bytes)
        self.rng = np.random.default_rng(np.random.SeedSequence(settings.seed, spawn_key=(0,)))
        self._recent = max(RECENT_EPISODES, self.plan.copies)
        self.rewards = None
        with torch.random.fork_rng(devices=[]):  # weights are drawn on the CPU
            torch.default_generator.manual_seed(int(self.rng.integers(2**63)))
            self.network = Network(architecture).place(device, settings.precision)
            self.optimiser = Adam(self.network, settings)
            load_weights(
                self.network, self.network.state_dict() | (start or {})
            )  # for any copy that the algorithm makes
            self.algorithm = module.Algorithm(settings, self.network, self.optimiser, self.rng)
            load_weights(self.network, self.network.state_dict() | (start or {}))  # over any that it has drawn anew
            if settings.reward:
                from .rewards.relabelling import Relabeller  # imports Numba, which takes a while

                self.rewards = Relabeller(settings, spaces, reward, self._recent, device, self.rng)
        self.preferences = self.rewards.preferences if self.rewards else None
        self._replay = getattr(self.algorithm, "replay", None)
        self.staged = self.algorithm if isinstance(self.algorithm, Staged) else None
        self.intake = Intake(self.plan)
        self.tally, self._environment = Tally(), settings.environment
        self.version = 1  # of the snapshot that actors should have
        self.position = 0  # in the log, of the newest chunk taken
        self._owed = 0.0  # updates that the steps taken have earned, less those made
        self._unsent = 0  # updates since the last snapshot
        self._held: deque[tuple[int, int]] = deque()  # for each chunk in the replay: its position, its first row
        self._latest: Metrics = {}
        self._acting: tuple[Network | None, dict[str, Any]] = None, {}  # with its live weights
        self._ladder = None
        if spaces.game:
            from .ladder import Ladder  # imports Numba, which takes a while

            self._ladder = Ladder(settings, self.snapshot, device)

    @property
    def limit_reached(self) -> str | None:
        """Only the clock cuts owed updates short."""
        if self.staged and self.staged.finished:
            return "its last stage"
        limit = self.tally.limit_reached(self.settings.stop, self._recent)
        out_of_time = self.tally.seconds >= (self.settings.stop.seconds or math.inf)
        return (
            limit if out_of_time or not (self.owes_updates or (self.preferences and self.preferences.behind)) else None
        )

    @property
    def replays(self) -> bool:
        return self._replay is not None

    @property
    def owes_updates(self) -> bool:
        return self._owed >= 1

    def step(self) -> bool:
        """Makes one update or takes in new experience. Returns whether there was anything to do."""
        if self._ladder is not None and self._ladder.wants_time(self.tally.seconds, self.tally.spent.get("rating", 0)):
            began = time.perf_counter()
            self._ladder.advance(self.tally.spent.get("rating", 0))
            self.tally.spend("rating", time.perf_counter() - began)
            return True
        if self.rewards and self.rewards.work(self._replay, self._progress(), self.tally.seconds, self.tally.env_steps):
            return True
        if self.plan.offline or (self.staged and self.staged.busy):
            self._update(0)
            return True
        if self.owes_updates:
            self._update(self._owed / self.plan.updates_per_step)
            self._owed -= 1
            return True
        if not self.intake.ready:
            return False
        steps = 0
        for position, chunk in self.intake.take():
            self.add(position, chunk, new=True)
            self.tally.count(chunk, self._recent, len(self.intake.roster) or 1)
            self._latest["policy_lag"] = self.version - chunk.stamp.version
            steps += chunk.steps
        if self.plan.on_policy:
            self._update(steps)
        else:
            earning = min(steps, max(0, self.tally.env_steps - self.plan.learning_starts))
            self._owed += earning * self.plan.updates_per_step
        return True

    def add(self, position: int, chunk: Chunk, new: bool = False) -> None:
        self.position = max(self.position, position)
        if not chunk.steps:
            return
        first = (replay := self._replay) is not None and replay.total
        self.algorithm.add(self.rewards.relabelled(chunk, new) if self.rewards else chunk)
        if replay is not None and replay.total > first:
            self._held.append((position, first))
            while len(self._held) > 1 and self._held[1][1] <= first - replay.capacity:
                self._held.popleft()

    def _progress(self, untrained_steps: float = 0) -> float | None:
        tally = self.tally
        return self.settings.stop.progress(tally.seconds, tally.env_steps - untrained_steps, tally.episodes)

    def _update(self, untrained_steps: float) -> None:
        progress = self._progress(untrained_steps)
        # Before there is a reward, a policy would follow its critic's noise.
        self.optimiser.follow_schedule(progress, 0 if self.rewards and self.rewards.reward.is_blank else None)
        began = time.perf_counter()
        steps, updates, metrics = self.staged.work() if self.staged else (0, *self.algorithm.update(progress))
        self.tally.env_steps += int(updates * self.plan.batch_size) if self.plan.offline else steps
        self.tally.spend("learning", time.perf_counter() - began)
        self.tally.updates += updates
        self._latest |= metrics | {"learning_rate": self.optimiser.learning_rate}
        self._unsent += updates
        if not self.staged.busy if self.staged else self._unsent >= self.plan.broadcast_every:
            self.version, self._unsent = self.version + 1, 0

    def metrics(self) -> dict[str, Any]:
        row = self.tally.metrics(self.network.architecture.spaces.game) | {"version": self.version}
        row |= (self._ladder.metrics if self._ladder else {}) | (self.staged.figures if self.staged else {})
        row |= self.rewards.metrics if self.rewards else {}
        if self.plan.batch_size and self.tally.env_steps and not self.plan.offline:
            row["replay_ratio"] = self.tally.updates * self.plan.batch_size / self.tally.env_steps
        if self._replay is not None:
            row["replay_size"] = len(self._replay)
        for name, value in self._latest.items():
            number = _number(name, value)
            row.setdefault(f"algorithm/{name}" if name in _SCORES else name, number if math.isfinite(number) else None)
        return row

    def snapshot(self) -> Snapshot:
        """Its weights are the live ones: encode it before the next step."""
        if not self.optimiser.is_sound():
            raise RunError(
                f"Training has diverged: after update {self.tally.updates} the weights are no longer finite. "
                "Lower learning_rate, or look for huge rewards or observations."
            )
        settings = self.settings
        network, policy = self.algorithm.acting(self._progress())
        if network is not self._acting[0] or settings.network.trunk:  # the user's code may replace a buffer
            self._acting = network, dict(network.state_dict())
        facts = self.version, self._environment, self.plan.copies, settings.gamma
        return Snapshot(*facts, network.architecture, policy, self._acting[1])

    def reward(self) -> dict[str, Any] | None:
        """The state of the one that it has learned, or trains on."""
        reward = self.rewards.reward if self.rewards else getattr(self.algorithm, "learned_reward", None)
        return reward.state() if reward else None

    @property
    def replayed(self) -> tuple[int, int]:
        """The first and last positions in the log that a restored learner needs again: none, if first > last."""
        return self._held[0][0] if self._held else self.position + 1, self.position

    def state(self) -> dict[str, Any]:
        return {
            "network": dict(self.network.state_dict()),
            "optimiser": self.optimiser.state(),
            "algorithm": self.algorithm.state(),
            "rng": self.rng.bit_generator.state,
            "ladder": self._ladder and self._ladder.state(),
            "preferences": self.preferences and self.preferences.state(),
            "tally": asdict(self.tally),
            "pace": [self.version, self.position, self._owed, self._unsent],
            "first_row": self._held[0][1] if self._held else 0,
        }

    def prepare_refill(self, state: dict[str, Any]) -> None:
        """To restore: call this, `add` the chunks that `replayed` named, then `load`."""
        if self._replay is not None:
            self._replay.total = state["first_row"]
        if self.preferences:
            self.preferences.load(state["preferences"])

    def load(self, state: dict[str, Any]) -> None:
        load_weights(self.network, state["network"])
        self.optimiser.load(state["optimiser"])
        self.algorithm.load(state["algorithm"])
        self.rng.bit_generator.state = state["rng"]
        if self._ladder is not None:
            self._ladder.load(state["ladder"])
        self.tally = Tally(**state["tally"])
        self.version, self.position, self._owed, self._unsent = state["pace"]
        self.version += 1  # the weights may have moved on since the last snapshot
