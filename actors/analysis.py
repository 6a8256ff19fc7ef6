"""A trained agent's view of the positions in a file. A position is the moves that lead to it."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ..core.errors import UserError
from ..envs.games import Game
from ..envs.games.in_a_row import InARow
from ..envs.games.notation import START, BadMove, first_fields, follow, is_scattered, move_names
from .saved import SavedPolicy

MAX_FILE_BYTES = 256 << 20


def read_positions(path: Path, game: Game) -> tuple[list[str], np.ndarray]:
    """The first field of each line, and its state. Blank lines and `#` comments are skipped."""
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise UserError(f"{path} is larger than {MAX_FILE_BYTES >> 20} MB. Split it.")
        lines = path.read_text("utf-8-sig").splitlines()
    except OSError as error:
        raise UserError(f"The positions file {path} cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise UserError(f"The positions file {path} is not UTF-8 text. Save it as UTF-8.") from None
    numbered = first_fields(lines, digits := isinstance(game, InARow))
    form = f"{START}|[1-{game.actions}]{{1,{game.max_moves}}}" if digits else ".+"
    for number, field in numbered.items():
        if not re.fullmatch(form, field) or is_scattered(game, lines[number - 1], field):
            field = lines[number - 1] if re.fullmatch(form, field) else field
            how = f"as digits from 1 to {game.actions}" if digits else "with spaces between them"
            raise UserError(
                f"{path}, line {number}: {field[:60]!r} is not a position. Write up to {game.max_moves} moves "
                f"{how}, or {START} for the empty board. Begin other lines with #."
            )
    if not numbered:
        raise UserError(f"{path} holds no positions.")

    positions = list(numbered.values())
    moves = [game.split(position) if position != START else [] for position in positions]
    try:
        reached = follow(game, moves)
        for index in np.flatnonzero(reached.over).tolist():
            raise BadMove(index, len(moves[index]) - 1, "", "ends the game, which leaves nothing to analyse")
    except BadMove as bad:
        where = f"{path}, line {list(numbered)[bad.line]}"
        raise UserError(f"{where}: move {bad.ply + 1} of {positions[bad.line]:.200} {bad.fault}.") from None
    return positions, reached.states


def analyze(policy: SavedPolicy, path: Path, simulations: int) -> Iterator[dict[str, Any]]:
    """For each position in the file: the best `move`, its `value` for the player to move, and the `policy`.

    Where moves are digits, the move is a number and the policy a list. Elsewhere both go by name.
    """
    game = policy.agent.game
    policy.agent.settings(simulations)
    positions, states = read_positions(path, game)
    for index, found in enumerate(policy.agent.analyze(states, simulations)):
        shares = {move: round(share, 6) for move, share in found.policy.items()}
        line = {"position": positions[index], "move": found.name, "value": round(found.value, 4) + 0.0}  # never -0.0
        if isinstance(game, InARow):
            yield line | {"move": int(found.name), "policy": [shares.get(move, 0.0) for move in range(game.actions)]}
        else:
            names = move_names(game, states[index : index + 1])
            yield line | {"policy": {names[move]: share for move, share in shares.items()}}
