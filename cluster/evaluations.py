"""When a run's checkpoints are evaluated, and the record of how they did."""

import json
import math
import time
from pathlib import Path
from typing import Any

from ..core.checkpoints import EVALUATIONS, read_rows, write_atomically
from ..core.settings import EvaluationSettings
from .crew import Crew
from .workers import Report


class Evaluations:
    """One at a time. If one is still going when the next is due, that one is left out."""

    def __init__(
        self, settings: EvaluationSettings, run: Path, crew: Crew, checkpoint: int, metrics: dict[str, Any]
    ) -> None:
        """It goes on from this checkpoint, with these metrics."""
        self._settings, self._file, self._crew = settings, run / EVALUATIONS, crew
        self._rows = [row for row in read_rows(self._file) if int(row["checkpoint"]) <= checkpoint]
        self._write()
        self._pending: dict[str, Any] | None = None
        self._began = 0.0
        self.seconds = metrics.get("time/evaluation", 0.0)
        self._since = metrics.get("seconds", 0.0)
        self._passed = metrics.get("env_steps", 0)

    def _write(self) -> None:
        if self._rows or self._file.exists():
            write_atomically(self._file, "".join(json.dumps(row) + "\n" for row in self._rows).encode())

    @property
    def pending(self) -> str | None:
        """The name of the checkpoint that is being evaluated."""
        return self._pending["checkpoint"] if self._pending else None

    @property
    def next_steps(self) -> float:
        every = self._settings.every_steps
        return (self._passed // every + 1) * every if every else math.inf

    @property
    def latest(self) -> dict[str, Any]:
        """For the run's metrics."""
        newest = self._rows[-1] if self._rows else {}
        spent = {"time/evaluation": round(self.seconds, 3)} if self.seconds else {}
        promised = dict.fromkeys(("eval_return", "eval_ci95") * self._settings.wanted)
        return promised | {name: value for name, value in newest.items() if name.startswith("eval_")} | spent

    def is_due(self, report: Report) -> bool:
        metrics = report.metrics
        by_steps = metrics["env_steps"] >= self.next_steps and not report.owes_updates
        self._passed = metrics["env_steps"] if by_steps else self._passed
        by_time = metrics["seconds"] - self._since >= (self._settings.every_seconds or math.inf)
        return (by_steps or by_time) and not self.pending

    def covers(self, metrics: dict[str, Any]) -> bool:
        """Whether the newest evaluation is of the weights that these metrics describe."""
        return bool(self._rows) and all(self._rows[-1][count] == metrics[count] for count in ("env_steps", "updates"))

    def begin(self, checkpoint: str, policy: bytes, metrics: dict[str, Any]) -> None:
        counts = {name: metrics[name] for name in ("seconds", "env_steps", "updates")}
        self._pending = {"checkpoint": checkpoint} | counts
        self._began = time.monotonic()
        self._crew.evaluate(policy)

    def collect(self, wait: bool) -> bool:
        """Returns whether a result has come."""
        if self._pending is None or (result := self._crew.evaluation(wait)) is None:
            return False
        took = time.monotonic() - self._began
        scores = {"eval_return": result["mean"], "eval_ci95": result["ci95"], "episodes": result["episodes"]}
        self._rows.append(
            self._pending | scores | {f"eval_{key}": result[key] for key in result if key.startswith("info/")}
        )
        self._write()
        self.seconds += took
        self._since = self._pending["seconds"] + took  # so that evaluating never crowds training out
        self._pending = None
        return True
