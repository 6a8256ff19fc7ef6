"""Writes Connect Four positions to tune on, labelled by the solver bitbully. Run it in the peers' environment.

usage: connect4_positions.py OUT_FOLDER [SCORING_FOLDER]

The three sets mirror the hard ones of Pascal Pons's benchmark. Positions in SCORING_FOLDER, and their mirror images,
are left out.
"""

import random
import sys
from pathlib import Path

from bitbully import BitBully, Board

COUNT = 700
SETS = {  # moves played, and moves that are left under perfect play
    "early-medium": (range(1, 15), range(14, 28)),
    "middle-medium": (range(15, 29), range(14, 28)),
    "early-hard": (range(1, 15), range(28, 43)),
}


def key(board):
    return min(board.uid(), board.mirror().uid())


def main(out, scoring=None):
    lines = [line for path in Path(scoring).glob("*.txt") for line in path.read_text().splitlines()] if scoring else []
    seen = {key(Board([int(move) - 1 for move in line.split()[0]])) for line in lines}
    rng, solver, found = random.Random(0), BitBully(), {name: [] for name in SETS}
    while wanted := [name for name in SETS if len(found[name]) < COUNT]:
        board, moves = Board(), ""
        for _ in range(rng.choice(SETS[rng.choice(wanted)][0])):
            if not (safe := board.legal_moves(non_losing=True)) or board.can_win_next():
                break
            board.play(move := rng.choice(safe))
            moves += str(move + 1)
        if board.can_win_next() or key(board) in seen:
            continue
        seen.add(key(board))
        left = 42 - len(moves) - max(0, 2 * abs(solver.mtdf(board)) - 2)
        for name in wanted:
            if len(moves) in SETS[name][0] and left in SETS[name][1]:
                scores = solver.score_all_moves(board)
                found[name].append(" ".join([moves, *(str(scores.get(column, "x")) for column in range(7))]))
    Path(out).mkdir(parents=True, exist_ok=True)
    for name, rows in found.items():
        Path(out, f"{name}.txt").write_text("\n".join(rows) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
