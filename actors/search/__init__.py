"""Monte Carlo tree search on many positions at once."""

from .models import Model, NetworkModel, RolloutModel
from .search import SearchResult, SearchSettings, search

__all__ = ["Model", "NetworkModel", "RolloutModel", "SearchResult", "SearchSettings", "search"]
