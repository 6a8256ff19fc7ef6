"""Monte Carlo tree search on many positions at once."""

from .models import Judged, Model, NetworkModel, RolloutModel
from .search import Forest, SearchResult, search
from .settings import PlaySettings, SearchSettings

__all__ = [
    "Forest",
    "Judged",
    "Model",
    "NetworkModel",
    "PlaySettings",
    "RolloutModel",
    "SearchResult",
    "SearchSettings",
    "search",
]
