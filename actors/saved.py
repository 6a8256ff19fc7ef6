"""A trained policy, for use in another program."""

import os
from typing import Any

import numpy as np

from ..core.checkpoints import POLICY, find_checkpoint
from ..core.devices import choose_device
from ..core.errors import UserError
from ..core.inference import Inference
from ..core.snapshots import Snapshot
from .policies import make_policy


class SavedPolicy:
    """Takes one observation or a batch. Actions and values are in the environment's own units."""

    def __init__(self, snapshot: Snapshot, device: str = "cpu") -> None:
        self.snapshot = snapshot
        self.spaces = snapshot.architecture.spaces
        # In bfloat16 an answer could depend on the processor, and on what else is in the batch.
        self.network = Inference(snapshot.architecture, choose_device(device), "float32")
        self.network.load(snapshot.weights)
        self._policy = make_policy(snapshot.policy)
        self._value_scale = float(snapshot.weights["value_scale"])

    def act(self, observation: Any, legal: Any = None) -> Any:
        """The action that the policy rates highest. `legal` has a truth value for each action."""
        outputs, legal, single = self._look(observation, legal)
        actions = self.spaces.actions.to_env(self._policy.best(outputs, legal))
        if not single:
            return actions
        return int(actions[0]) if self.spaces.actions.discrete else actions[0]

    def value(self, observation: Any, legal: Any = None) -> Any:
        """The discounted return that the policy expects from here."""
        outputs, legal, single = self._look(observation, legal)
        values = self._policy.value(outputs, legal) * self._value_scale
        return float(values[0]) if single else values

    def _look(self, observation: Any, legal: Any) -> tuple[np.ndarray, np.ndarray | None, bool]:
        space, actions = self.spaces.observations, self.spaces.actions
        batch = np.asarray(observation, space.dtype, order="C")
        single = batch.shape == space.shape
        if single:
            batch = batch[None]
        elif batch.shape[1:] != space.shape or not batch.size:
            raise UserError(f"The policy takes observations of shape {space.shape}, or a batch, not {batch.shape}.")
        if batch.dtype.kind == "f" and not np.isfinite(batch).all():
            raise UserError("The observation holds NaN or infinity.")
        if space.categories and not space.start <= batch.min() <= batch.max() < space.start + space.categories:
            raise UserError(f"An observation must lie from {space.start} to {space.start + space.categories - 1}.")
        if legal is not None:
            legal = np.atleast_2d(np.asarray(legal, bool))
            if legal.shape != (len(batch), actions.size) or not legal.any(1).all():
                raise UserError(
                    f"`legal` needs {actions.size} entries for each observation, at least one of them true."
                )
        elif self.spaces.game:
            raise UserError("A game's policy needs `legal`: the moves that the position allows.")
        return self.network(batch), legal, single


def load_policy(run: str | os.PathLike[str], device: str = "cpu") -> SavedPolicy:
    """The policy in a run's newest checkpoint, or in the checkpoint folder given. It runs no code from the run."""
    return SavedPolicy(Snapshot.decode(find_checkpoint(run).read(POLICY)), device)
