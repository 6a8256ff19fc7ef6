"""What the driver writes as a run goes on."""

import json
import time
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ..core import kept_code
from ..core.checkpoints import POLICY, REWARD, Checkpoint, write_atomically
from ..core.errors import notice
from ..learner.tally import COUNTS, GROWTH
from . import runs, segments
from .callbacks import Callbacks
from .config import Job, fixed_settings
from .crew import Crew
from .evaluations import Evaluations
from .faults import Ledger
from .metrics import MetricsWriter
from .stores import Entry
from .workers import Report, Saved

_FIRST_ROWS = 20  # are as close together as reports come, so that a run of a few seconds has a curve too
_ROWS_AN_HOUR, _LONGEST_GAP = 3600, 60.0  # after an hour the rows thin out, so that a long run's files stay small
_RECENT_SECONDS = 10.0  # over which waiting is measured, since work comes in bursts
_SOON = 10.0
# The first of these that a run has chooses its best checkpoint. One with stages, or a learned reward, is best
# at its newest.
_SCORES = "exact_value", "start_value", "episode_return", "rating"


class Recorder:
    """Turns the learner's reports into replay segments, metrics, checkpoints, evaluations and a summary."""

    def __init__(
        self,
        job: Job,
        path: Path,
        crew: Crew,
        callbacks: Callbacks,
        ledger: Ledger,
        last: Checkpoint | None,
        code: int,
        check_owner: Callable[[], None],
    ) -> None:
        self._job, self._path, self._crew, self._callbacks = job, path, crew, callbacks
        self._ledger, self._code, self._check_owner = ledger, code, check_owner
        facts: dict[str, Any] = (
            {"replayed": (1, 0), "metrics_rows": 0, "metrics": {}} if last is None else last.manifest
        )
        self._row: dict[str, Any] = facts["metrics"]  # the last that was written
        self._recent: deque[dict[str, Any]] = deque([self._row])
        self.latest: dict[str, Any] = {}  # as a row, though it may not have been written
        self._number = 0 if last is None else int(last.path.name)
        self._due = self._row.get("seconds", 0.0) + job.settings.checkpoint_seconds
        self._saving = self._row.get("time/checkpoints", 0.0)
        self._uncounted = 0.0  # a checkpoint cannot hold its own time, so neither does its row
        check_owner()
        (path / runs.SUMMARY).unlink(missing_ok=True)
        (path / runs.REPLAY).mkdir(exist_ok=True)
        segments.drop_after(path / runs.REPLAY, facts["replayed"][1])
        self._segments = segments.SegmentWriter(path / runs.REPLAY)
        self.metrics = MetricsWriter(path, facts["metrics_rows"], self._row.get("env_steps", 0))
        self.evaluations = Evaluations(job.settings.evaluation, path, crew, self._number, self._row)

    def checkpoint_soon(self) -> None:
        """After a learner has been lost: if that happens often, the run would otherwise never get to the next."""
        self._due = min(self._due, self._row.get("seconds", 0.0) + _SOON)

    def follow(self, report: Report) -> None:
        self._check_owner()
        self.keep(report.entries)
        if self.evaluations.collect(wait=False):
            self._prune()
        seconds = report.metrics["seconds"]
        if report.limit_reached:
            return
        evaluate = self.evaluations.is_due(report)
        gap = min(_LONGEST_GAP, max(1, seconds / _ROWS_AN_HOUR)) * (self.metrics.rows >= _FIRST_ROWS)
        grown = report.metrics["env_steps"] >= max(1, GROWTH * self._row.get("env_steps", 0))
        if evaluate or seconds >= self._due:
            saved = self.checkpoint()
            if evaluate:
                self._evaluate(saved)
        elif seconds - self._row.get("seconds", 0) >= gap or grown:
            self._write_row(report.metrics)
        if any(map(report.metrics.get, COUNTS)) and seconds - self.latest.get("seconds", -1) >= 1:
            self._as_row(report.metrics)

    def keep(self, entries: list[Entry]) -> None:
        for position, chunk in entries:
            self._segments.append(position, chunk)

    def _complete(self, metrics: dict[str, Any]) -> dict[str, Any]:
        """With what only the driver knows."""
        restarts = {f"restarts/{role}": count for role, count in self._ledger.restarts.items()}
        own = {"time/checkpoints": round(self._saving, 3), "actors": self._crew.actors}
        return metrics | self.evaluations.latest | own | restarts

    def _as_row(self, metrics: dict[str, Any]) -> dict[str, Any]:
        """With the speeds since the last row that was written, and the shares of late spent waiting."""
        row, recent = self._complete(metrics), self._recent
        while len(recent) > 1 and row["seconds"] - recent[1]["seconds"] >= _RECENT_SECONDS:
            recent.popleft()

        def rate(name: str, before: dict[str, Any]) -> float:
            return (row.get(name, 0) - before.get(name, 0)) / max(1e-3, row["seconds"] - before.get("seconds", 0))

        for count in COUNTS:
            if count in row:
                row[f"{count}_per_second"] = round(rate(count, self._row), 1)
        if self._crew.actors:
            playing = rate("time/environment", recent[0]) + rate("time/acting", recent[0])
            waiting = {"actors": 1 - playing, "learner": rate("time/waiting", recent[0])}
            row |= {f"waiting/{side}": round(min(1, max(0, share)), 3) for side, share in waiting.items()}
        recent.append(row)
        self.latest = row
        return row

    def _is_new(self, metrics: dict[str, Any]) -> bool:
        return any(metrics.get(count, 0) != self._row.get(count, 0) for count in COUNTS)

    def _write_row(self, metrics: dict[str, Any]) -> None:
        if self._is_new(metrics):
            self._check_owner()
            self._row = self._as_row(metrics)
            self.metrics.write(self._row)
            self._callbacks.tell("on_metrics", self._row)
        self._saving, self._uncounted = self._saving + self._uncounted, 0.0

    def checkpoint(self, last: bool = False) -> Saved:
        """Its row of metrics follows it. The `last` one's is left to the caller, who may add its evaluation."""
        began = time.monotonic()
        saved = self._crew.save()
        metrics = saved.report.metrics
        self._check_owner()
        self.keep(saved.report.entries)
        self._segments.seal()
        self._number += 1
        stages, score = self._job.settings.STAGES, next((metrics[name] for name in _SCORES if name in metrics), None)
        facts = {
            "code": self._code,
            "incarnation": self._crew.incarnation,
            "metrics": self._complete(metrics),
            "score": None if stages or REWARD in saved.files else score,
            "metrics_rows": self.metrics.rows + self._is_new(metrics),
            "sources": kept_code.digests(self._job.code),
            "fixed": fixed_settings(self._job.settings, metrics["stage"] - 1 if stages else 0),
            "replayed": saved.replayed,
            "segments": segments.sizes_of(self._path / runs.REPLAY, saved.replayed),
        }
        written = Checkpoint.write(self._path / "checkpoints" / f"{self._number:06d}", saved.files, facts)
        self._prune()
        self._due = metrics["seconds"] + self._job.settings.checkpoint_seconds
        self._uncounted += time.monotonic() - began
        if not last:
            self._write_row(metrics)
        self._callbacks.tell("on_checkpoint", written.path)
        return saved

    def _prune(self) -> Path:
        return runs.prune(self._path, self.evaluations.pending)

    def _evaluate(self, saved: Saved) -> None:
        self.evaluations.begin(f"{self._number:06d}", saved.files[POLICY], saved.report.metrics)

    def finish(self, interrupted: Callable[[], bool]) -> dict[str, Any] | None:
        """Writes a last checkpoint and, unless the run was interrupted, evaluates it and returns the summary."""
        saved, evaluations = self.checkpoint(last=True), self.evaluations
        metrics, actors = saved.report.metrics, self._crew.actors
        stopped_by = saved.report.limit_reached or ("a callback" if self._callbacks.stopped else None)
        try:
            while stopped_by and self._job.settings.evaluation.wanted and not evaluations.covers(metrics):
                if interrupted():
                    return None
                if not evaluations.pending:
                    self._evaluate(saved)
                evaluations.collect(wait=True)
        finally:
            self._write_row(metrics)
        if not stopped_by:
            return None
        best = str(self._prune().relative_to(self._path))
        summary = self._complete(metrics) | {
            "actors": actors,
            "stopped_by": stopped_by,
            "device": str(self._job.device),
            "best_checkpoint": best,
        }
        write_atomically(self._path / runs.SUMMARY, json.dumps(summary, indent=2).encode() + b"\n")
        if unseen := [key for key in self._job.settings.log_info if f"step_info/{key}" not in metrics]:
            notice(f"log_info: no step's info held a number under {', '.join(unseen)}.")
        return summary

    def close(self) -> None:
        self._segments.close()
        self.metrics.close()
