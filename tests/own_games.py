"""Games as users write them."""

import numpy as np


class Lines:
    """Tic-tac-toe on an array, in the Python that Numba compiles."""

    symmetry = "square"

    def __init__(self, size=3, compiled=False):
        self.size, self.actions, self.compiled = size, size * size, compiled

    def start(self):
        return np.zeros((self.size, self.size), np.int8)

    def player(self, board):
        return np.count_nonzero(board) % 2

    def legal(self, board):
        return np.flatnonzero(board == 0)

    def play(self, board, move):
        board[move // self.size, move % self.size] = 1 - 2 * self.player(board)
        return board

    def result(self, board):
        for sums in (
            board.sum(0),
            board.sum(1),
            np.array([np.diag(board).sum(), np.diag(board[::-1]).sum()], np.int64),
        ):
            for total in sums:
                if abs(total) == self.size:
                    return total // self.size
        return 0 if board.all() else None

    def observe(self, board):
        return board

    def grid(self, board):
        return board


class Boxes:
    """Nested lists that a move edits. Take one or two from a row: emptying it earns a point and another move."""

    actions = 6

    def start(self):
        return {"rows": [[1] * 3, [1] * 4, [1] * 5], "points": [0, 0], "turn": 0}

    def player(self, state):
        return state["turn"]

    def legal(self, state):
        return [move for move in range(6) if len(state["rows"][move // 2]) > move % 2]

    def play(self, state, move):
        row = state["rows"][move // 2]
        del row[: move % 2 + 1]
        state["points"][state["turn"]] += not row
        state["turn"] ^= bool(row)
        return state

    def result(self, state):
        return None if any(state["rows"]) else np.sign(state["points"][0] - state["points"][1])

    def observe(self, state):
        return [*map(len, state["rows"]), *state["points"]]

    def move_name(self, state, move):
        return f"<b>take {move % 2 + 1}, row {move // 2 + 1}"

    def text(self, state):
        return "<i>\n" + "\n".join("|" * len(row) for row in state["rows"])


class Lock:
    """For one player: the score is the share of three digits that are right."""

    players, actions = 1, 4

    def start(self):
        return ()

    def legal(self, state):
        return range(4)

    def play(self, state, move):
        return (*state, move)

    def result(self, state):
        return np.mean(np.equal(state, (2, 0, 3))) if len(state) == 3 else None

    def observe(self, state):
        return [place < len(state) and state[place] == digit for place in range(3) for digit in range(4)]
