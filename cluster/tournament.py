"""`arena`: every player meets every other, and each gets a rating."""

import itertools
import os
import re
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import numpy as np

from ..actors import load_policy
from ..actors.arena import Kept, Player, openings, play_match, rollout_player, tally
from ..actors.elo import Result, ratings
from ..actors.evaluation import SIMULATIONS, summarise_match
from ..actors.saved import SavedPolicy
from ..actors.search.settings import MAX_SIMULATIONS
from ..core import kept_code
from ..core.checkpoints import replacing
from ..core.code import Code, short
from ..core.errors import UserError
from ..core.settings import EnvSettings
from ..envs.games import Game, game_spaces
from ..envs.games.go import Go
from ..envs.games.notation import follow
from ..envs.games.records import Played, written
from ..envs.tasks import tried_game
from ..envs.trial import blamed
from . import config, references, sources

MOST_PLAYERS, MOST_GAMES = 64, 100_000
_BY_CHANCE = re.compile(r"(random|rollouts:\d+)( |$)", re.IGNORECASE)
_FIXED = re.compile(r"random|rollouts(:.*)?|gtp:.*", re.IGNORECASE | re.DOTALL)


def arena(
    *players: str | os.PathLike[str],
    games: int = 100,
    simulations: int = SIMULATIONS,
    seed: int = 0,
    device: str = "cpu",
    record: str | os.PathLike[str] | None = None,
    progress: Callable[[dict[str, Any]], None] = lambda match: None,
    **settings: Any,
) -> dict[str, Any]:
    """Players are runs, checkpoints, `random`, `rollouts:N` and `gtp:COMMAND`. Each pair plays `games` games.

    Returns `matches`, `ratings` and, of two players, the first's `wins`, `draws` and `losses`. The game is that of the
    runs, unless `env`, `env_args` or `max_episode_steps` say otherwise. A run may be followed by settings of its own,
    as in `RUN,simulations=0,priors=improved`. The games are written to the new file `record`.
    """
    changes, words = sources.flatten(settings.items(), "The call"), [os.fspath(one) for one in players]
    config.check_known(changes, EnvSettings, "the game")
    if not 2 <= len(words) <= MOST_PLAYERS:
        raise UserError(f"An arena needs from 2 to {MOST_PLAYERS} players: runs, random, rollouts:N or gtp:COMMAND.")
    if games % 2 or not 2 <= games <= MOST_GAMES:
        raise UserError(f"Each opening is played from both sides, so games must be even, from 2 to {MOST_GAMES:,}.")
    policies = {word: load_policy(_options(word)[0], device) for word in words if not _FIXED.fullmatch(word)}
    names = [word + f" ({words[:i].count(word) + 1})" * (word in words[:i]) for i, word in enumerate(words)]
    flat, code = _game_of(policies, changes)
    with code.active(), ExitStack() as stack, blamed(f"The game {short(flat['env'])} cannot be played"):
        game, rng = tried_game(config.validate(EnvSettings, flat)), np.random.default_rng(seed)
        games_kept, as_sgf = list[Played](), record is not None and _check_record(Path(record), game)
        field = [_player(word, policies.get(word), game, simulations, rng, stack) for word in words]
        different = len(set(map(tuple, openings(game, games // game.players, np.random.default_rng(seed))[1])))
        matches, results = list[dict[str, Any]](), []
        for (first, one), (second, other) in itertools.combinations(zip(names, field, strict=True), 2):
            kept = list[Kept]()
            scores = play_match(game, one, other, games, np.random.default_rng(seed), kept)  # all get the same openings
            if record is not None:
                games_kept += _played(game, kept, (first, second))
                with replacing(Path(record)) as partial:
                    partial.write_bytes(written(game, games_kept, as_sgf))
            # Agents repeat themselves where an opening does, and such games are no further evidence.
            counted = games if _BY_CHANCE.match(first) or _BY_CHANCE.match(second) else game.players * different
            matches.append({"first": first, "second": second} | tally(scores) | summarise_match(scores))
            matches[-1]["ci95"] *= (games / counted) ** 0.5
            results.append(Result(first, second, scores.mean() * counted, counted))
            progress(matches[-1])
    fitted = ratings(results, names[-1])
    table = [{"player": name, "elo": round(fitted[name][0], 1), "ci95": round(fitted[name][1], 1)} for name in names]
    alone = {key: matches[0][key] for key in ("wins", "draws", "losses", "mean", "ci95")} if len(names) == 2 else {}
    return alone | {"games": games, "simulations": simulations, "matches": matches, "ratings": table}


def _check_record(path: Path, game: Game) -> bool:
    """Returns whether it is to be SGF."""
    if path.exists():
        raise UserError(f"{path} exists, and games are never written over others. Name a new file.")
    if (suffix := path.suffix.lower()) not in (allowed := (".sgf", ".txt") if isinstance(game, Go) else (".txt",)):
        raise UserError(f"The record of this game must be a file that ends in {' or '.join(allowed)}, not {path.name}.")
    with replacing(path) as partial:  # before any game is played
        partial.touch()
    path.unlink()
    return suffix == ".sgf"


def _played(game: Game, kept: list[Kept], names: tuple[str, str]) -> list[Played]:
    sides = follow(game, [one.moves[: one.opening] for one in kept]).side
    over = follow(game, [one.moves for one in kept]).over
    return [
        Played(one.moves, one.opening, names if one.first_began != side else names[::-1], not ended)
        for one, side, ended in zip(kept, sides, over, strict=True)
    ]


def _options(word: str) -> tuple[str, sources.Flat]:
    """A run, and the settings that follow it."""
    run, *options = [word] if os.path.exists(word) else re.split(r",\s*(?:play\.)?(?=\w+=)", word)
    return run, sources.parse_overrides(options)


def _game_of(policies: dict[str, SavedPolicy], changes: sources.Flat) -> tuple[sources.Flat, Code]:
    """The settings and the code: the first run's, as far as the changes leave them."""
    flats = {}
    for word, policy in policies.items():
        if not policy.spaces.game:
            raise UserError(f"{word} is a run of {short(policy.snapshot.environment.env)}, which is no board game.")
        stored = policy.snapshot.environment.model_dump(include={"env", "env_args"})
        flats[word] = sources.flatten(stored.items(), "The run")
    if "env" in changes:
        return references.gather(changes, Code())
    if not policies:
        raise UserError("No player is a run, so name the game: env=connect4.")
    (first, flat), *others = flats.items()
    for word, other in others:
        if references.shortened(other | changes) != references.shortened(flat | changes):
            raise UserError(f"{first} and {word} were trained on different games. Choose the one to play with env=.")
    checkpoint, limit = policies[first].checkpoint, policies[first].snapshot.environment.max_episode_steps
    assert checkpoint is not None
    return flat | {"max_episode_steps": limit} | changes, kept_code.of_checkpoint(checkpoint)


def _player(
    word: str, policy: SavedPolicy | None, game: Game, simulations: int, rng: np.random.Generator, stack: ExitStack
) -> Player:
    if policy is not None:
        if (spaces := game_spaces(game)) != policy.spaces:
            raise UserError(f"{word} was trained on another game: {spaces.difference(policy.spaces)}.")
        options = _options(word)[1]
        return policy.agent_in(game, options).player(None if "simulations" in options else simulations)
    kind, _, detail = word.partition(":")
    if kind.lower() == "gtp":
        from ..actors.gtp import Outsider

        if not isinstance(game, Go):
            raise UserError(f"{word} can only play env=go.")
        return stack.enter_context(closing(Outsider(detail, game)))
    if kind.lower() == "rollouts" and not (detail.isdecimal() and int(detail[:9]) <= MAX_SIMULATIONS):
        raise UserError(f"{word} is not a player. Write rollouts:N, with N up to {MAX_SIMULATIONS:,}.")
    return rollout_player(game, int(detail or 0), rng)
