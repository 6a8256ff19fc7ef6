"""Learning from demonstrations and preferences, and training on a reward that was learned."""

from .models import Reward, load_reward

__all__ = ["Reward", "load_reward"]
