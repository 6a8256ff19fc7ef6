"""The page on which a person plays against an agent."""

from .server import serving

__all__ = ["serving"]
