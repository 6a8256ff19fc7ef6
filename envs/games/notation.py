"""Positions as people write them: the names of the moves that lead there."""

import re
import textwrap
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...core.errors import UserError
from .rules import Game

START = "-"  # the position before any move
_COMMENT = re.compile(r"\s*#(?!N/A|[A-Z/0]+[!?])|sep=.$")  # but not a spreadsheet's #N/A or #REF!
Word = str | int  # a move's name, or its number


class Reached(NamedTuple):
    states: np.ndarray
    side: np.ndarray  # 0 where the first player moves next, or would if the game went on; else 1
    score: np.ndarray  # the first player's, so far
    over: np.ndarray
    moves: list[list[int]]  # as numbers, with any passes that were left out


class BadMove(UserError):
    def __init__(self, line: int, ply: int, word: Word, fault: str) -> None:
        super().__init__(f"Move {ply + 1} ({word!s:.40}) {fault}.")
        self.line, self.ply, self.word, self.fault = line, ply, word, fault

    def named(self, labels: Sequence[str]) -> "BadMove":
        return self if isinstance(self.word, str) else BadMove(self.line, self.ply, labels[self.word], self.fault)


def _first_field(line: str, digits: bool) -> str:
    """Spaces part a game's moves, unless they are `digits`. Then they part fields, but only where nothing else does, so
    that a spreadsheet's `4 453,…` is not read as `4`."""
    last = "[^ #]" if digits else "[^#]"
    quoted, cell, word = re.match(rf"""\s*(?:["']([^"'#]*)|([^#,;|\t]*)[,;|\t]|(#?{last}*))""", line).groups("")  # type: ignore[union-attr]
    field = (quoted or cell or word).strip()
    if re.fullmatch(r"\d{1,15}\.0+|\d\.\d{1,14}[eE]\+?(0?\d|1[0-4])", field) and float(field).is_integer():
        return str(int(float(field)))  # a spreadsheet's number. Had it been rounded it would end in 0, which is no move
    return field


def first_fields(lines: list[str], digits: bool) -> dict[int, str]:
    """By line number. Blank lines and `#` comments are skipped."""
    held = (pair for pair in enumerate(lines, 1) if pair[1].strip(' \t,;|"\xa0') and not _COMMENT.match(pair[1]))
    return {number: _first_field(line, digits) for number, line in held}


def is_scattered(game: Game, line: str, field: str) -> bool:
    """Whether a line's moves seem to have a field each, of which the first alone would be read."""
    words = re.findall(r"[^\s,;|\"']+", line.partition("#")[0].lower())
    return len(game.split(field)) == 1 and len(words) > 2 and set(words) <= {label.lower() for label in game.labels}


def move_names(game: Game, state: np.ndarray) -> dict[int, str]:
    """Of the legal moves: all different, and with nothing in them that separates fields."""
    moves = np.flatnonzero(game.legal(state)[0]).tolist()
    names = [re.sub(r"""[\s,;|#"']+""", "_", name).strip("_") for name in game.names(state, moves)]
    counts = Counter(names)
    return {
        move: name if name and counts[name] == 1 else f"{name}~{move}" for move, name in zip(moves, names, strict=True)
    }


def _find(game: Game, states: np.ndarray, words: list[Word]) -> np.ndarray:
    """Each word's move, or -1. Letter case counts only where it tells two moves apart."""
    fixed, found = {label.lower(): move for move, label in enumerate(game.labels)}, []
    for index, word in enumerate(words):
        if not isinstance(word, str):
            found.append(word if 0 <= word < game.actions else -1)
        elif fixed:
            found.append(fixed.get(word.lower(), -1))
        else:
            names = move_names(game, states[index : index + 1])
            exact = [move for move, name in names.items() if name == word]
            near = exact or [move for move, name in names.items() if name.lower().rstrip("+") == word.lower()]
            found.append(near[0] if len(near) == 1 else -1)
    return np.array(found)


def follow(game: Game, lines: Sequence[Sequence[Word]], bad: list[BadMove] | None = None) -> Reached:
    """Plays each line from the start. Where a pass is the only move, names may leave it out.

    Given a list for `bad` moves, it ends their lines and goes on with the others.
    """
    count, lengths = len(lines), np.array([len(line) for line in lines])
    reached = Reached(
        game.start(count), np.zeros(count, int), np.zeros(count), np.zeros(count, bool), [[] for _ in lines]
    )
    read = np.zeros(count, int)
    while len(moving := np.flatnonzero(read < lengths)):
        words = [lines[line][ply] for line, ply in zip(moving.tolist(), read[moving].tolist(), strict=True)]
        faulty, fault = reached.over[moving], "comes after the end of the game"
        if not faulty.any():
            legal, actions = game.legal(reached.states[moving]), _find(game, reached.states[moving], words)
            faulty, fault = (actions < 0) | ~legal[np.arange(len(moving)), actions], "is not legal"
            unsaid = faulty & (legal.sum(1) == 1) & legal[:, -1] & (game.labels[-1:] == ("pass",))
            actions[unsaid], faulty = game.actions - 1, faulty & ~unsaid
        if faulty.any():
            first = faulty.argmax()
            if isinstance(words[first], str) and not (game.labels or reached.over[moving[first]]):
                names = move_names(game, reached.states[moving[first : first + 1]]).values()
                fault += f". There are: {textwrap.shorten(' '.join(names), 300)}"
            if bad is None:
                raise BadMove(moving[first], read[moving[first]], words[first], fault)
            for at in np.flatnonzero(faulty).tolist():
                bad.append(BadMove(moving[at], read[moving[at]], words[at], fault.partition(".")[0]))
            lengths[moving[faulty]] = 0
            continue
        for line, action in zip(moving.tolist(), actions.tolist(), strict=True):
            reached.moves[line].append(action)
        reached.states[moving], reward, sign = game.play(reached.states[moving], actions)
        reached.score[moving] += reward * (1 - 2 * reached.side[moving])
        reached.side[moving] ^= (sign <= 0) & (game.players == 2)
        reached.over[moving] = sign == 0
        read[moving] += ~unsaid
    return reached
