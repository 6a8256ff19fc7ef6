"""A snapshot: everything that acting needs, fixed and numbered."""

from dataclasses import dataclass
from typing import Any

from .networks import Architecture
from .packing import pack, unpack
from .settings import AtariSettings


@dataclass(frozen=True)
class Snapshot:
    version: int
    env: str
    atari: AtariSettings
    architecture: Architecture
    policy: dict[str, Any]  # `kind` names one of actors.policies; the rest are its arguments
    weights: dict[str, Any]  # parameters and buffers, observation statistics among them

    def encode(self) -> bytes:
        return pack(vars(self) | {"atari": self.atari.model_dump(), "architecture": self.architecture.model_dump()})

    @staticmethod
    def decode(data: bytes) -> "Snapshot":
        fields = unpack(data)
        fields["atari"] = AtariSettings(**fields["atari"])
        fields["architecture"] = Architecture(**fields["architecture"])
        return Snapshot(**fields)
