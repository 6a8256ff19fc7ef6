"""What the methods that imitate demonstrations share."""

from typing import Any

from pydantic import Field, PositiveFloat

from ..core.errors import UserError
from ..core.plans import Plan
from ..core.settings import BatchSize, Capacity, LogSettings
from ..core.spaces import Spaces
from . import on_policy
from .replay import replay_bytes

BATCHES = 16  # that are drawn together
_COPIES = 16  # for evaluation


class ImitationSettings(LogSettings):
    FIXED = (*LogSettings.FIXED, "separate_value", "normalise_observations", "replay_capacity")

    batch_size: BatchSize = 128
    """Steps in an update"""
    replay_capacity: Capacity = 1
    """Rows. It is set to what the demonstrations need"""
    separate_value: bool = True
    """The value has a trunk of its own"""
    normalise_observations: bool = True
    """By each element's mean and deviation in the demonstrations, clipped to ±10"""
    learning_rate: PositiveFloat = 1e-3
    weight_decay: float = Field(0.1, ge=0)

    @property
    def unused(self) -> set[str]:
        return {"reward", "preferences"}


def defaults(spaces: Spaces) -> dict[str, Any]:
    """PPO's network, so that `start_from` can take all of it."""
    return {key: value for key, value in on_policy.defaults(spaces).items() if key != "entropy_weight"}


def plan(settings: ImitationSettings, spaces: Spaces) -> Plan:
    if not settings.demonstrations:
        raise UserError(
            f"{settings.algorithm} learns from a file. Give demonstrations=PATH, as `offbook record` writes."
        )
    needed = replay_bytes(spaces.observations, settings.replay_capacity)
    return Plan(_COPIES, 1, 0, offline=True, batch_size=settings.batch_size, replay_bytes=needed)
