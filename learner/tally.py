"""The run's counters and recent episodes."""

import statistics
from dataclasses import dataclass, field
from typing import Any

from ..core.chunks import Chunk
from ..core.settings import Stop

COUNTS = "env_steps", "updates", "simulations"  # on a large board, it is minutes before a game ends and gives steps
GROWTH = 1.2  # of the steps, which earns a row of metrics however soon it comes
RECENT_EPISODES = 20  # or one for each copy, if that is more: the first copies to finish are no fair sample


@dataclass
class Tally:
    seconds: float = 0.0
    env_steps: int = 0
    updates: int = 0
    episodes: int = 0
    simulations: int = 0
    returns: list[float] = field(default_factory=list)
    lengths: list[int] = field(default_factory=list)
    info: dict[str, list[float]] = field(default_factory=dict)
    spent: dict[str, float] = field(default_factory=dict, compare=False)  # seconds, by what they went on

    def spend(self, what: str, seconds: float) -> None:
        self.spent[what] = self.spent.get(what, 0.0) + seconds

    def count(self, chunk: Chunk, recent: int, actors: int) -> None:
        notes = chunk.notes
        if in_env := notes.get("env_seconds", 0.0):
            self.spend("environment", in_env / actors)
        self.spend("acting", (notes["seconds"] - in_env) / actors)
        for key, numbers in notes.get("info", {}).items():
            self.info[key] = (self.info.get(key, []) + numbers)[-(actors if key.startswith("step_") else recent) :]
        self.env_steps += chunk.steps
        self.episodes += len(notes["lengths"])
        self.simulations += notes.get("simulations", 0)
        self.returns = (self.returns + notes.get("returns", []))[-recent:]
        self.lengths = (self.lengths + notes["lengths"])[-recent:]

    def limit_reached(self, stop: Stop, recent: int) -> str | None:
        """The setting that ends the run, if one does."""
        if stop.env_steps is not None and self.env_steps >= stop.env_steps:
            return "stop.env_steps"
        if stop.episodes is not None and self.episodes >= stop.episodes:
            return "stop.episodes"
        if stop.seconds is not None and self.seconds >= stop.seconds:
            return "stop.seconds"
        judged = stop.episode_return is not None and len(self.returns) >= recent
        return (
            "stop.episode_return" if judged and statistics.fmean(self.returns) >= (stop.episode_return or 0) else None
        )

    def metrics(self, game: bool) -> dict[str, Any]:
        row: dict[str, Any] = {"seconds": round(self.seconds, 3), "env_steps": self.env_steps, "updates": self.updates}
        if game:
            row["simulations"] = self.simulations
        if self.returns or not game:
            row["episode_return"] = statistics.fmean(self.returns) if self.returns else None
        row |= {"episodes": self.episodes, "episode_length": statistics.fmean(self.lengths) if self.lengths else None}
        row |= {key: statistics.fmean(numbers) for key, numbers in sorted(self.info.items())}
        return row | {f"time/{what}": round(seconds, 3) for what, seconds in sorted(self.spent.items())}
