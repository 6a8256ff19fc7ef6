"""An algorithm is one module. `AlgorithmModule` says what it must define."""

import importlib
import re
from collections.abc import Callable
from importlib.util import resolve_name
from pathlib import Path
from typing import Any, Protocol, cast, runtime_checkable

import numpy as np
import torch

from ...core import code
from ...core.chunks import Chunk
from ...core.errors import UserError, suggest
from ...core.networks import Architecture, Network
from ...core.plans import Plan
from ...core.settings import RunSettings
from ...core.spaces import Spaces
from ..methods import ALGORITHMS, METHODS
from ..optimiser import Adam
from ..replay import Table

# Tensors are read, and functions called, only when they are reported. That spares a GPU the wait.
Metrics = dict[str, torch.Tensor | float | Callable[[], float]]


class Algorithm(Protocol):
    """`progress` is the share of the run's budget that is spent, or None if it has none."""

    def __init__(self, settings: Any, network: Network, optimiser: Adam, rng: np.random.Generator) -> None: ...

    @property
    def replay(self) -> Table | None:
        """What `add` fills, if it must outlast a checkpoint. Its chunks are then added again on resume."""

    def add(self, chunk: Chunk) -> None: ...

    def update(self, progress: float | None) -> tuple[int, Metrics]:
        """Returns the number of gradient steps that it took."""

    def acting(self, progress: float | None) -> tuple[Network, dict[str, Any]]:
        """The network and the policy that actors should use."""

    def state(self) -> dict[str, Any]:
        """Arrays and JSON values: all but the network, the optimiser, the generator and the replay's rows."""

    def load(self, state: dict[str, Any]) -> None: ...


@runtime_checkable
class Staged(Protocol):
    """What an algorithm has, in the place of `update`, if it sets its own pace and ends by itself.

    Its module has a function `inputs(settings)`, which reads its files where the run is started.
    """

    @property
    def busy(self) -> bool:
        """Whether `work` has something to do."""

    @property
    def finished(self) -> bool: ...

    @property
    def figures(self) -> dict[str, float]:
        """Metrics that outlast a resume, with the `stage` counted from 1."""

    def begin(self, inputs: dict[str, Any]) -> None:
        """In a new run, with what `inputs` returned."""

    def work(self) -> tuple[int, int, Metrics]:
        """Returns the steps that it took from files or played itself, and its gradient steps."""


class AlgorithmModule(Protocol):
    Settings: type[RunSettings]
    Algorithm: type[Algorithm]

    def defaults(self, spaces: Spaces) -> dict[str, Any]:
        """Settings, by dotted key, that suit these spaces better than the class's. Refuses spaces that do not fit."""

    def architecture(self, settings: Any, spaces: Spaces) -> Architecture: ...

    def plan(self, settings: Any, spaces: Spaces) -> Plan:
        """Refuses settings that do not fit together."""


def find_algorithm(name: str) -> AlgorithmModule:
    if name in ALGORITHMS:
        return cast(AlgorithmModule, importlib.import_module(f".{source_of(name).stem}", __name__))
    if not name.endswith(".py"):
        choices = f"There are {', '.join([*ALGORITHMS, *METHODS])}, or name a file of your own: algorithm=my_ppo.py"
        raise UserError(f"Unknown algorithm '{name}'.{suggest(name, [*ALGORITHMS, *METHODS])} {choices}.")
    module = code.load_module(name, algorithm=True)
    missing = [
        part for part in ("Settings", "defaults", "architecture", "plan", "Algorithm") if not hasattr(module, part)
    ]
    if missing:
        raise UserError(f"{code.short(name)} lacks {' and '.join(missing)}, which an algorithm's module must define.")
    if not (isinstance(module.Settings, type) and issubclass(module.Settings, RunSettings)):
        raise UserError(f"Settings in {code.short(name)} must inherit from offbook.core.settings.RunSettings.")
    updating = "work" if hasattr(module, "inputs") else "update"
    missing = [part for part in ("add", updating, "acting", "state", "load") if not hasattr(module.Algorithm, part)]
    if missing:
        raise UserError(f"Algorithm in {code.short(name)} lacks the method {' and '.join(missing)}.")
    return cast(AlgorithmModule, module)


def source_of(name: str) -> Path:
    """A built-in algorithm's file."""
    if name not in ALGORITHMS:
        raise UserError(f"'{name}' cannot be copied.{suggest(name, ALGORITHMS)} These can: {', '.join(ALGORITHMS)}.")
    return Path(__file__).with_name(f"{name.replace('-', '_')}.py")


def copy_of(name: str) -> str:
    """Its text, for the user to edit. Relative imports would work, but an editor could not follow them."""
    text = source_of(name).read_text("utf-8")
    return re.sub(r"(?m)^from (\.\S*)", lambda found: f"from {resolve_name(found[1], __name__)}", text)
