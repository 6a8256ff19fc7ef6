"""Finite Markov decision processes: models of them, environments from models, and the textbook's tasks."""

from .env import ModelEnv
from .model import Model
from .reading import model_from_arrays, model_from_env
from .textbook import TASKS, blackjack_state, textbook_model

__all__ = ["TASKS", "Model", "ModelEnv", "blackjack_state", "model_from_arrays", "model_from_env", "textbook_model"]
