"""Callbacks: the user's own code, told of a run's metrics and checkpoints in the driver's process."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from ..core import code
from ..core.errors import CallbackError, UserError, notice, suggest, trace_of
from ..core.settings import RunSettings, name_and_arguments
from ..envs.trial import blamed
from .runs import Run


class StopTraining(Exception):
    """Raise it in a callback to end the run as a limit would: with a checkpoint and a summary."""


class Callback:
    """Override any of these. Training waits for them, so slow work belongs on a thread."""

    def on_start(self, run: Run, settings: RunSettings) -> None:
        """Also at each resume."""

    def on_metrics(self, metrics: dict[str, Any]) -> None:
        """Each row of metrics.jsonl, about one a second."""

    def on_checkpoint(self, path: Path) -> None:
        """The checkpoint is whole. It may be deleted once there are three newer ones."""

    def on_end(self, summary: dict[str, Any] | None) -> None:
        """However the run ends. There is no summary after a fault or an interruption."""


class _OnMetrics(Callback):
    def __init__(self, function: Callable[[dict[str, Any]], object]) -> None:
        self._function = function

    def on_metrics(self, metrics: dict[str, Any]) -> None:
        self._function(metrics)


def _build(given: Any, arguments: dict[str, Any]) -> Callback:
    from .trackers import TRACKERS

    name = code.short(given) if isinstance(given, str) else getattr(given, "__name__", type(given).__name__)
    if isinstance(given, str) and not (code.place_of(given) or code.is_object(given)) and given not in TRACKERS:
        raise UserError(f"Unknown callback '{given}'.{suggest(given, TRACKERS)} Use mlflow, wandb or file.py:Name.")
    made = (TRACKERS.get(given) or code.load(given)) if isinstance(given, str) else given
    if isinstance(made, type) or arguments:
        with blamed(f"The callback {name} cannot be made"):
            made = made(**code.load_arguments(arguments))
    if isinstance(made, Callback):
        hooks = [hook for hook in vars(Callback) if hook.startswith("on_")]
        if strays := [method for method in dir(made) if method.lstrip("_").startswith("on_") and method not in hooks]:
            raise UserError(f"Nothing would call {strays[0]} of the callback {name}. The hooks are {', '.join(hooks)}.")
        return made
    if not callable(made):
        raise UserError(f"The callback {name} must inherit from offbook.cluster.Callback, or be a function of metrics.")
    return _OnMetrics(made)


class Callbacks:
    def __init__(self, settings: RunSettings, objects: Iterable[Any]) -> None:
        named = [_build(*name_and_arguments(call)) for call in settings.callbacks]
        self._callbacks = [*named, *(_build(given, {}) for given in objects)]
        self.stopped = False

    def tell(self, event: str, *arguments: Any) -> None:
        """Every callback hears of it, even if one fails. That one then hears no more."""
        faults = []
        for callback in list(self._callbacks):
            try:
                getattr(callback, event)(*(dict(held) if isinstance(held, dict) else held for held in arguments))
            except StopTraining:
                self.stopped = True
            except Exception as error:
                self._callbacks.remove(callback)
                faults.append(f"A callback's {event} failed:\n{trace_of(error)}")
        if faults and event != "on_end":
            raise CallbackError(faults[0])
        for fault in faults:  # the run is over, and whatever ended it is what matters
            notice(fault)
