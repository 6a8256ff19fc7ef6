"""A run's metrics, as JSON lines and as TensorBoard events."""

import json
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

FILE = "metrics.jsonl"


class MetricsWriter:
    def __init__(self, run: Path, rows: int, env_steps: int) -> None:
        """Keeps the first `rows`, up to `env_steps`. Later ones are of work that no checkpoint holds."""
        self.rows = 0
        self._lines = (run / FILE).open("a+b")
        self._lines.seek(0)
        kept = 0
        while self.rows < rows and (line := self._lines.readline()).endswith(b"\n"):
            self.rows, kept = self.rows + 1, kept + len(line)
        self._lines.truncate(kept)
        self._events = RecordWriter((run / f"events.out.tfevents.{time.time():.6f}").open("wb"))
        self._record(file_version="brain.Event:2")
        self._record(step=env_steps + 1, session_log=SessionLog(status=SessionLog.START))  # hides those later ones

    def _record(self, **fields: Any) -> None:
        self._events.write(Event(wall_time=time.time(), **fields).SerializeToString())
        self._events.flush()

    def write(self, row: dict[str, Any]) -> None:
        self._lines.write(json.dumps(row).encode() + b"\n")
        self._lines.flush()
        self.rows += 1
        values = [Summary.Value(tag=name, simple_value=value) for name, value in row.items() if value is not None]
        self._record(step=row["env_steps"], summary=Summary(value=values))

    def close(self) -> None:
        for file in (self._lines, self._events):
            with suppress(OSError):  # the disk may be full
                file.close()
