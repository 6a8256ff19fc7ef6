"""Acting: the actor loop, policies, search, evaluation, and loading a saved policy. Nothing here imports Ray."""

from .saved import SavedPolicy, load_policy

__all__ = ["SavedPolicy", "load_policy"]
