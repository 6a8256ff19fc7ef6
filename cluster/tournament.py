"""`arena`: every player meets every other, and each gets a rating."""

import itertools
import os
import re
from collections.abc import Callable
from contextlib import ExitStack, closing
from typing import Any

import numpy as np

from ..actors import load_policy
from ..actors.arena import Player, openings, play_match, rollout_player, tally
from ..actors.elo import Result, ratings
from ..actors.evaluation import SIMULATIONS, summarise_match
from ..actors.saved import SavedPolicy
from ..actors.search.settings import MAX_SIMULATIONS
from ..core import kept_code
from ..core.code import Code, short
from ..core.errors import UserError
from ..core.settings import EnvSettings
from ..envs.games import Game, game_spaces
from ..envs.games.go import Go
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
    progress: Callable[[dict[str, Any]], None] = lambda match: None,
    **settings: Any,
) -> dict[str, Any]:
    """Players are runs, checkpoints, `random`, `rollouts:N` and `gtp:COMMAND`. Each pair plays `games` games.

    Returns `matches`, `ratings` and, of two players, the first's `wins`, `draws` and `losses`. The game is that of the
    runs, unless `env`, `env_args` or `max_episode_steps` say otherwise.
    """
    changes, words = sources.flatten(settings.items(), "The call"), [os.fspath(one) for one in players]
    config.check_known(changes, EnvSettings, "the game")
    if not 2 <= len(words) <= MOST_PLAYERS:
        raise UserError(f"An arena needs from 2 to {MOST_PLAYERS} players: runs, random, rollouts:N or gtp:COMMAND.")
    if games % 2 or not 2 <= games <= MOST_GAMES:
        raise UserError(f"Each opening is played from both sides, so games must be even, from 2 to {MOST_GAMES:,}.")
    policies = {word: load_policy(word, device) for word in words if not _FIXED.fullmatch(word)}
    names = [word + f" ({words[:i].count(word) + 1})" * (word in words[:i]) for i, word in enumerate(words)]
    flat, code = _game_of(policies, changes)
    with code.active(), ExitStack() as stack, blamed(f"The game {short(flat['env'])} cannot be played"):
        game, rng = tried_game(config.validate(EnvSettings, flat)), np.random.default_rng(seed)
        field = [_player(word, policies.get(word), game, simulations, rng, stack) for word in words]
        different = len(set(map(tuple, openings(game, games // game.players, np.random.default_rng(seed))[1])))
        matches, results = list[dict[str, Any]](), []
        for (first, one), (second, other) in itertools.combinations(zip(names, field, strict=True), 2):
            scores = play_match(game, one, other, games, np.random.default_rng(seed))  # all get the same openings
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
        return policy.agent_in(game).player(simulations)
    kind, _, detail = word.partition(":")
    if kind.lower() == "gtp":
        from ..actors.gtp import Outsider

        if not isinstance(game, Go):
            raise UserError(f"{word} can only play env=go.")
        return stack.enter_context(closing(Outsider(detail, game)))
    if kind.lower() == "rollouts" and not (detail.isdecimal() and int(detail[:9]) <= MAX_SIMULATIONS):
        raise UserError(f"{word} is not a player. Write rollouts:N, with N up to {MAX_SIMULATIONS:,}.")
    return rollout_player(game, int(detail or 0), rng)
