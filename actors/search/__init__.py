"""Monte Carlo tree search on many positions at once."""

from .models import Judged, LearnedModel, Model, NetworkModel, RolloutModel, model_of
from .search import Forest, SearchResult, by_action, search
from .settings import MixSettings, PlaySettings, SearchSettings

__all__ = [
    "Forest",
    "Judged",
    "LearnedModel",
    "MixSettings",
    "Model",
    "NetworkModel",
    "PlaySettings",
    "RolloutModel",
    "SearchResult",
    "SearchSettings",
    "by_action",
    "model_of",
    "search",
]
