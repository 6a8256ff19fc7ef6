"""Deep deterministic policy gradient (Lillicrap and others, 2016): TD3 with its three additions off."""

from pydantic import Field, NonNegativeFloat

from . import td3

defaults, architecture, plan, Algorithm = td3.defaults, td3.architecture, td3.plan, td3.Algorithm


class Settings(td3.Settings):
    critics: int = Field(1, ge=1, le=32)
    policy_delay: int = Field(1, ge=1, le=64)
    target_noise: NonNegativeFloat = 0.0
