"""What the driver writes as a run goes on."""

import json
from pathlib import Path
from typing import Any

from ..core.checkpoints import Checkpoint, write_atomically
from ..core.errors import RunError
from . import runs, segments
from .config import Job, fixed_settings
from .crew import Crew
from .metrics import MetricsWriter
from .workers import Report

_ROW_SECONDS = 1.0
_READ_AT_ONCE = 256


class Recorder:
    """Turns the learner's reports into replay segments, metrics, checkpoints and a summary."""

    def __init__(self, job: Job, path: Path, crew: Crew, last: Checkpoint | None, incarnation: int) -> None:
        self._job, self._path, self._crew, self._incarnation = job, path, crew, incarnation
        facts: dict[str, Any] = (
            {"replayed": (1, 0), "metrics_rows": 0, "metrics": {}} if last is None else last.manifest
        )
        self.row: dict[str, Any] = facts["metrics"]
        self._number = 0 if last is None else int(last.path.name)
        self._position = facts["replayed"][1]
        self._saved_at = self.row.get("seconds", 0.0)
        self._best = path
        (path / runs.SUMMARY).unlink(missing_ok=True)
        (path / runs.REPLAY).mkdir(exist_ok=True)
        segments.drop_after(path / runs.REPLAY, self._position)
        self._segments = segments.SegmentWriter(path / runs.REPLAY)
        self.metrics = MetricsWriter(path, facts["metrics_rows"], self.row.get("env_steps", 0))

    def follow(self, report: Report) -> None:
        self._drain(report.position)
        seconds = report.metrics["seconds"]
        if report.limit_reached:
            return
        if seconds - self._saved_at >= self._job.settings.checkpoint_seconds:
            self.checkpoint()
        elif seconds - self.row.get("seconds", 0) >= _ROW_SECONDS:
            self._write_row(report.metrics)

    def _drain(self, position: int) -> None:
        """Copies the log to disk as far as the learner has come, and only then lets the store drop it."""
        store = self._crew.store
        while self._position < position and not self._job.plan.on_policy:
            entries = store.read(self._position, min(_READ_AT_ONCE, position - self._position))
            if not entries or entries[0][0] != self._position + 1:
                raise RunError("The replay service has lost chunks. Was it restarted or flushed?")
            for self._position, chunk in entries:
                self._segments.append(self._position, chunk)
        store.trim(position)

    def _write_row(self, metrics: dict[str, Any]) -> None:
        before, row = self.row, dict(metrics)
        if row["env_steps"] == before.get("env_steps") and row["updates"] == before["updates"]:
            return
        elapsed = max(1e-3, row["seconds"] - before.get("seconds", 0))
        for count in ("env_steps", "updates", "simulations"):
            if count in row:
                row[f"{count}_per_second"] = round((row[count] - before.get(count, 0)) / elapsed, 1)
        self.metrics.write(row)
        self.row = row

    def checkpoint(self) -> Report:
        saved = self._crew.save()
        self._drain(saved.report.position)
        self._segments.seal()
        self._write_row(metrics := saved.report.metrics)
        self._number += 1
        facts = {
            "metrics": metrics,
            "score": metrics.get("episode_return", metrics.get("strength")),
            "metrics_rows": self.metrics.rows,
            "fixed": fixed_settings(self._job.settings),
            "incarnation": self._incarnation,
            "replayed": saved.replayed,
            "segments": segments.sizes_of(self._path / runs.REPLAY, saved.replayed),
        }
        Checkpoint.write(self._path / "checkpoints" / f"{self._number:06d}", saved.files, facts)
        self._best = runs.prune(self._path)
        self._saved_at = metrics["seconds"]
        return saved.report

    def finish(self) -> bool:
        """Writes a last checkpoint and, if a limit was reached, the summary. Returns whether one was."""
        report = self.checkpoint()
        if report.limit_reached:
            best = str(self._best.relative_to(self._path))
            summary = report.metrics | {
                "stopped_by": report.limit_reached,
                "device": str(self._job.device),
                "best_checkpoint": best,
            }
            write_atomically(self._path / runs.SUMMARY, json.dumps(summary, indent=2).encode() + b"\n")
        return report.limit_reached is not None

    def close(self) -> None:
        self._segments.close()
        self.metrics.close()
