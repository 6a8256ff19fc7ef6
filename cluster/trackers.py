"""MLflow and Weights & Biases, as callbacks.

Each starts `uploader.py` as a process of its own, which follows the run's metrics file. So a server that is slow or
down costs training nothing, and whatever did not get through is sent when the run is next resumed.
"""

import importlib.util
import json
import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..core.errors import UserError, missing_extra, notice
from ..core.settings import RunSettings
from .callbacks import Callback
from .config import stored_form
from .runs import Run
from .sources import flatten

FOLDER = "trackers"
PATIENCE = 30.0  # seconds at the end, for the last rows to get through
_QUIET = {"MLFLOW_DISABLE_TELEMETRY": "true", "WANDB_ERROR_REPORTING": "false", "WANDB_SILENT": "true"}


class _Tracker(Callback):
    package: str

    def __init__(self, **options: Any) -> None:
        spec = importlib.util.find_spec(self.package)
        if spec is None or spec.origin is None:  # W&B leaves a folder of its own name, which would pass for a package
            raise missing_extra(self.package, self.package)
        self._options, self._warned = options, False
        self._process: subprocess.Popen[bytes] | None = None

    def on_start(self, run: Run, settings: RunSettings) -> None:
        (folder := run.path.resolve() / FOLDER).mkdir(exist_ok=True)
        self._log = folder / f"{self.package}.log"
        parameters = flatten((stored_form(settings) | {"callbacks": None}).items(), "The run")
        order = {"library": self.package, "folder": str(folder), "options": self._options, "settings": parameters}
        with self._log.open("wb") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-P", Path(__file__).with_name("uploader.py")],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                env=_QUIET | dict(os.environ),
                start_new_session=True,  # Ctrl-C is for the driver, which then lets it finish
            )
        self._say(order | {"patience": PATIENCE})

    def _say(self, message: Any) -> None:
        assert self._process is not None and self._process.stdin is not None
        with suppress(BrokenPipeError):
            self._process.stdin.write(json.dumps(message).encode() + b"\n")
            self._process.stdin.flush()

    def on_metrics(self, metrics: dict[str, Any]) -> None:
        if not self._warned and b"Traceback" in (log := self._log.read_bytes()):
            self._warned, cause = True, log.decode(errors="replace").strip().splitlines()[-1]
            notice(f"{self.package} has failed, and will be tried again while training goes on: {cause:.300}")

    def on_end(self, summary: dict[str, Any] | None) -> None:
        if self._process is None:
            return
        self._say(summary is not None)
        try:
            self._process.communicate(timeout=PATIENCE)
        except subprocess.TimeoutExpired:
            pass
        finally:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
        if self._process.wait():
            notice(f"Not every metric has reached {self.package}: see {self._log}. `offbook resume` sends the rest.")


class MLflow(_Tracker):
    """Without `uri`, MLflow's own rule applies: $MLFLOW_TRACKING_URI, or else a database in the working folder."""

    package = "mlflow"

    def __init__(self, uri: str | None = None, experiment: str = "offbook", name: str | None = None) -> None:
        super().__init__(uri=uri, experiment=experiment, name=name)


class WandB(_Tracker):
    """The arguments go to `wandb.init`."""

    package = "wandb"
    ARGUMENTS = ("project", "entity", "name", "id", "group", "job_type", "tags", "notes", "mode", "dir")

    def __init__(self, **options: Any) -> None:
        if strays := [name for name in options if name not in self.ARGUMENTS]:
            raise UserError(f"wandb has no argument '{strays[0]}' here. It takes {', '.join(self.ARGUMENTS)}.")
        super().__init__(**options)


TRACKERS = {"mlflow": MLflow, "wandb": WandB}
