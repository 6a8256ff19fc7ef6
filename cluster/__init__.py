"""Starting and running a training run. The only code that knows Ray or Redis."""

from .api import Interrupted, resume, train
from .runs import Run

__all__ = ["Interrupted", "Run", "resume", "train"]
