"""A snapshot: everything that acting needs, fixed and numbered."""

from dataclasses import dataclass
from typing import Any

from .networks import Architecture
from .packing import pack, unpack
from .settings import EnvSettings


@dataclass(frozen=True)
class Snapshot:
    version: int
    environment: EnvSettings
    copies: int  # of the environment, in training
    gamma: float
    architecture: Architecture
    policy: dict[str, Any]  # `kind` names one of actors.policies; the rest are its arguments
    weights: dict[str, Any]  # parameters and buffers, observation statistics among them

    def encode(self) -> bytes:
        return pack(vars(self) | {name: getattr(self, name).model_dump() for name in ("environment", "architecture")})

    @staticmethod
    def decode(data: bytes) -> "Snapshot":
        fields = unpack(data)
        fields["environment"] = EnvSettings(**fields["environment"])
        fields["architecture"] = Architecture(**fields["architecture"])
        return Snapshot(**fields)
