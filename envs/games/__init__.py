"""Board games: compiled ones, a user's class, and OpenSpiel's."""

from collections.abc import Callable

import gymnasium

from ...core import code
from ...core.errors import UserError, suggest
from ...core.settings import EnvSettings
from .rules import Game, Outcome, Symmetry, game_spaces, random_openings, symmetries

__all__ = [
    "GAMES",
    "Game",
    "Outcome",
    "Symmetry",
    "game_spaces",
    "is_game",
    "make_game",
    "random_openings",
    "symmetries",
]

GAMES = "connect4", "go", "othello", "tictactoe"
_METHODS = {"start", "player", "legal", "play", "result", "observe"}


def _is_rules(held: object) -> bool:
    """Also if it lacks some methods, so that the message can say which."""
    return isinstance(held, type) and not hasattr(held, "reset") and len(_METHODS & set(dir(held))) >= 2


def _own_rules(name: str) -> type | None:
    if code.is_object(name):
        return held if _is_rules(held := code.load(name)) else None
    if not (place := code.place_of(name)):
        return None
    module = code.load_module(place)
    if name != place:
        return held if _is_rules(held := getattr(module, name.rpartition(":")[2], None)) else None
    own = [held for held in vars(module).values() if isinstance(held, type) and held.__module__ == module.__name__]
    games = [held for held in own if _is_rules(held)]
    if len(games) > 1:
        choices = " or ".join(f"env={code.short(name)}:{held.__name__}" for held in games)
        raise UserError(f"{code.short(name)} defines {len(games)} games. Name one: {choices}.")
    return games[0] if games and not any(issubclass(held, gymnasium.Env) for held in own) else None


def is_game(name: str) -> bool:
    return name in GAMES or name.startswith(code.OPENSPIEL) or _own_rules(name) is not None


def make_game(settings: EnvSettings | str) -> Game:
    """Each kind is imported when it is needed, since Numba and OpenSpiel take a while."""
    settings = EnvSettings(env=settings) if isinstance(settings, str) else settings
    name, arguments = settings.env, code.load_arguments(settings.env_args)
    game: Game
    if name.startswith(code.OPENSPIEL):
        from .openspiel import OpenSpielGame

        game = OpenSpielGame(name.removeprefix(code.OPENSPIEL), arguments)
    elif name in GAMES:
        if settings.max_episode_steps:
            raise UserError(f"max_episode_steps does not apply to {name}, whose own rules end every game.")
        from . import go, in_a_row, othello

        makers: list[Callable[..., Game]] = [in_a_row.connect4, go.Go, othello.Othello, in_a_row.tictactoe]
        maker = makers[GAMES.index(name)]
        known = code.signature(maker).parameters
        for unknown in arguments.keys() - known.keys():
            raise UserError(
                f"{name} has no env_args.{unknown}.{suggest(unknown, known)} It has: {', '.join(known) or 'none'}."
            )
        game = maker(**arguments)
    else:
        from .own import OwnGame

        if (rules := _own_rules(name)) is None:
            raise UserError(f"{code.short(name)} is not a board game.{suggest(name, GAMES)}")
        game = OwnGame(rules, arguments)
    game.max_moves = settings.max_episode_steps or game.max_moves
    return game
