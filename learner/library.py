"""Recorded games to learn from. Only moves are kept: a position is played out again whenever it is drawn."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..core.errors import UserError, notice
from ..envs.games import Game
from ..envs.games.records import read_records

_NAMED = 20  # bad records, of each path
_MOST_HELD_OUT = 4096  # positions


class Library(NamedTuple):
    """Every array but the last two has an entry for each move, and a game's moves are in a row."""

    moves: np.ndarray
    ply: np.ndarray
    share: np.ndarray  # the chance that it, or an earlier one, is drawn for training
    held_out: np.ndarray  # the moves that accuracy is measured on
    counts: np.ndarray  # the good records, and the bad

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return self.share.searchsorted(rng.random(count) * self.share[-1], side="right")

    def before(self, game: Game, chosen: np.ndarray) -> np.ndarray:
        """The positions in which those moves were made."""
        order = np.argsort(-self.ply[chosen], kind="stable")
        states, plies = game.start(len(chosen)), self.ply[chosen[order]]
        for ply in range(plies[0]):
            count = np.count_nonzero(plies > ply)
            made = self.moves[chosen[order[:count]] - plies[:count] + ply]
            states[:count] = game.play(states[:count], made.astype(np.int64)).states
        return states[order.argsort()]


def read_library(game: Game, paths: Sequence[str], held_out: float, rng: np.random.Generator) -> Library:
    """Each path is drawn from equally often. Whole games of the first are held out, wherever else they come again."""
    moves, plies, weights, tested, counts, unseen = [], [], [], [], np.zeros(2, int), set()
    for number, path in enumerate(paths):
        records, faults = read_records(game, Path(path))
        counts += len(records), len(faults)
        listed = "".join(f"\n  {fault}" for fault in faults[:_NAMED]) + "\n  and others." * (len(faults) > _NAMED)
        if number == 0:
            different = sorted({tuple(record.moves) for record in records})
            unseen = {different[at] for at in rng.permutation(len(different))[: int(held_out * len(different))]}
        lengths = [len(record.moves) for record in records]
        ply = np.concatenate([np.arange(length, dtype=np.int32) for length in [0, *lengths]])
        meant = ply >= np.repeat([record.random for record in records], lengths)
        apart = np.repeat(np.array([tuple(record.moves) in unseen for record in records], bool), lengths)
        if not (trained := meant & ~apart).any():
            cause = " Its games are all held out or random." if records else " Records end in .sgf (Go) or .txt."
            raise UserError(f"{path} holds no game to learn from.{listed or cause}")
        notice(f"{path}: games read: {len(records):,}, with {len(ply):,} moves. Left out: {len(faults):,}.{listed}")
        moves.append(np.concatenate([np.array(record.moves, np.int32) for record in records]))
        plies.append(ply)
        weights.append(trained / trained.sum())
        tested.append(meant & apart & (number == 0))
    chosen = rng.permutation(np.flatnonzero(np.concatenate(tested)))[:_MOST_HELD_OUT]
    return Library(np.concatenate(moves), np.concatenate(plies), np.concatenate(weights).cumsum(), chosen, counts)
