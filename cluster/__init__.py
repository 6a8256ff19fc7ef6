"""Starting and running a training run, and using its result. The only code that knows Ray or Redis."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .api import Interrupted, resume, train
    from .callbacks import Callback, StopTraining
    from .runs import Run
    from .scaling import scale
    from .tournament import arena
    from .using import evaluate, export, record

__all__ = [
    "Callback",
    "Interrupted",
    "Run",
    "StopTraining",
    "arena",
    "evaluate",
    "export",
    "record",
    "resume",
    "scale",
    "train",
]


def __getattr__(name: str) -> Any:
    """Each is imported on first use, so that reading a run's folder does not wait for torch."""
    homes = ("runs", "scaling", "callbacks", "api", "using", "tournament") if name in __all__ else ()
    for module in (importlib.import_module(f".{home}", __name__) for home in homes):
        if name in vars(module):
            return vars(module)[name]
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
