"""What the page is told of a game. It keeps the moves itself, so any number of pages can play at once."""

import time
from typing import Any

from ...actors.agents import Agent
from ...envs.games.notation import follow, move_names

LEVELS = 0, 10, 50, 200, 600, 2000, 10_000  # simulations
_DEFAULT, _DEFAULT_SECONDS = 600, 0.5


class Table:
    def __init__(self, agent: Agent, title: str, simulations: int | None) -> None:
        self._agent, self._game, self._title = agent, agent.game, title
        agent.settings(simulations)
        self.view([], LEVELS[1])  # compiles
        self._default = self._quick_level() if simulations is None else simulations

    def _quick_level(self) -> int:
        """The strongest that this machine plays without a wait."""
        began = time.perf_counter()
        self.view([], LEVELS[2])
        each = (time.perf_counter() - began) / LEVELS[2]
        return max(level for level in LEVELS if level <= _DEFAULT and level * each <= _DEFAULT_SECONDS)

    def describe(self) -> dict[str, Any]:
        levels = sorted({*LEVELS, self._default})
        return {"title": self._title, "players": self._game.players, "levels": levels, "level": self._default}

    def view(self, moves: list[int], simulations: int | None) -> dict[str, Any]:
        """The position after the moves and, with `simulations`, what the agent makes of it."""
        game = self._game
        state, (side,), (score,), (over,), _ = follow(game, [moves])
        grid = game.grid(state, side)
        legal = [
            {"move": move, "name": name, "cell": grid and game.cell(state, move, len(grid), len(grid[0]))}
            for move, name in ({} if over else move_names(game, state)).items()
        ]
        shown = {"side": int(side), "over": bool(over), "score": score, "legal": legal, "grid": grid}
        shown |= {"text": None if grid else game.text(state, side), "columns": getattr(game, "gravity", False)}
        if simulations is not None and not over:
            shown["analysis"] = next(self._agent.analyze(state, simulations))._asdict()
        return shown
