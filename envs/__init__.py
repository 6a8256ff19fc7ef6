"""Batched Gymnasium and Atari environments, compiled board games, and the textbook's tasks."""

_TASKS = "gridworld small-gridworld blackjack random-walk long-walk windy-gridworld cliff dyna-maze blocking-maze "
_TASKS += "shortcut-maze short-corridor mountain-car"
TEXTBOOK = {name: f"offbook/{name.title().replace('-', '')}-v0" for name in _TASKS.split()}  # their Gymnasium ids
