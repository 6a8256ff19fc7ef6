"""Simulations a second on one core, for each kind of game, beside OpenSpiel's own search with the same network.

usage: openspiel_search.py [SECONDS]

Both sides search positions after four random moves, with 100 simulations, PUCT, proofs, and the game's default network
with random weights. OpenSpiel's search is that of its Python AlphaZero: a position at a time, and one network call for
each leaf's prior and value. Its network runs in onnxruntime, which is quicker than torch for one position.
"""

import functools
import sys
import tempfile
import time
import warnings

import numpy as np
import torch
from games import write_the_tutorials_game
from onnxruntime import InferenceSession, SessionOptions
from open_spiel.python.algorithms import mcts
from open_spiel.python.observation import make_observation

from offbook.actors.search import NetworkModel, SearchSettings, search
from offbook.cluster import config
from offbook.core.devices import set_threads
from offbook.core.errors import silenced
from offbook.core.inference import Inference
from offbook.core.networks import Network
from offbook.envs.games import make_game, random_openings

SIMULATIONS = 100
CASES = {  # ours, and OpenSpiel's for the same game
    "Connect Four, compiled": ("connect4", "connect_four"),
    "Othello, compiled": ("othello", "othello"),
    "Go 9 × 9, compiled": ("go", "go(board_size=9)"),
    "The tutorial's Gomoku, compiled": ("{}/gomoku.py:Gomoku", "gomoku(size=8)"),
    "The same in plain Python, on both sides": ("{}/plain.py:Gomoku", "gomoku(size=8)", True),
    "Ours in plain Python, OpenSpiel's in C++": ("{}/plain.py:Gomoku", "gomoku(size=8)"),
    **{name: (f"openspiel:{name}", name) for name in ("mancala", "hex(board_size=7)", "chess", "shogi")},
}


class Evaluator(mcts.Evaluator):
    """Where our planes are not OpenSpiel's, it fills as many as it has, which costs it nothing more."""

    def __init__(self, game, network):
        self.seen, options = torch.zeros(1, *network.architecture.spaces.observations.shape), SessionOptions()
        with silenced(), warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(network.eval(), (self.seen,), input_names=["seen"], verbose=False)
        options.intra_op_num_threads = 1
        self.network = InferenceSession(program.model_proto.SerializeToString(), options)
        self.inputs = {"seen": self.seen.numpy()}
        self.observer = make_observation(game)
        self.filled = self.seen.numpy().reshape(-1)[: self.observer.tensor.size]
        self.known = {}

    def judge(self, state):
        if (key := tuple(state.history())) not in self.known:
            self.observer.set_from(state, state.current_player())
            self.filled[:] = self.observer.tensor[: len(self.filled)]
            self.known[key] = self.network.run(None, self.inputs)[0][0]
        return self.known[key]

    def evaluate(self, state):
        return self.judge(state)[-1] * (1 - 2 * state.current_player()) * np.array([1, -1])

    def prior(self, state):
        weights = np.exp(self.judge(state)[legal := state.legal_actions()])
        return list(zip(legal, (weights / weights.sum()).tolist(), strict=True))


class PythonState:
    """A user's rules, as OpenSpiel's search asks for them."""

    def __init__(self, rules, board):
        self.rules, self.board, self.moves, self.result, self.mover = rules, board, (), None, rules.player(board)

    def clone(self):
        (twin := object.__new__(PythonState)).__dict__.update(self.__dict__)
        return twin

    def apply_action(self, move):
        self.board, self.moves = self.rules.play(self.board.copy(), move), (*self.moves, move)
        self.result, self.mover = self.rules.result(self.board), self.rules.player(self.board)

    def history(self):
        return self.moves

    def current_player(self):
        return self.mover

    def is_terminal(self):
        return self.result is not None

    def is_chance_node(self):
        return False

    def returns(self):
        return [self.result, -self.result]

    def legal_actions(self):
        return self.rules.legal(self.board).tolist()


class PythonObserver:
    tensor = None

    def set_from(self, state, player):
        self.tensor = state.rules.observe(state.board).ravel()


def speed(once, seconds):
    once()
    count, began = 0, time.perf_counter()
    while time.perf_counter() - began < seconds:
        count += once()
    return count / (time.perf_counter() - began)


def compare(seconds, ours, theirs, same_rules=False):
    job, rng = config.resolve({"env": ours, "algorithm": "alphazero", "device": "cpu"}), np.random.default_rng(0)
    network, inference = Network(job.architecture), Inference(job.architecture)
    inference.load(network.state_dict())
    with job.code.active():
        game, peer = job.task.game, make_game(f"openspiel:{theirs}")
    roots, positions = (random_openings(one, np.full(job.plan.copies, 4), rng) for one in (game, peer))
    searching = functools.partial(search, NetworkModel(game, inference), roots, SearchSettings(simulations=SIMULATIONS))
    evaluator = Evaluator(peer.game, network)
    positions = positions[:, 0]
    if same_rules:
        positions, evaluator.observer = [PythonState(game.own, board) for board in roots["state"]], PythonObserver()
        evaluator.filled = evaluator.filled[: game.own.observe(game.own.start()).size]
    bot = mcts.MCTSBot(peer.game, 1.5, SIMULATIONS, evaluator, child_selection_fn=mcts.SearchNode.puct_value)

    def by_the_peer():
        evaluator.known.clear()
        return bot.mcts_search(positions[rng.integers(len(positions))]).explore_count

    return speed(lambda: searching().simulations, seconds), speed(by_the_peer, seconds)


def main(seconds="4"):
    set_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        write_the_tutorials_game(folder)
        with open(f"{folder}/gomoku.py") as compiled, open(f"{folder}/plain.py", "w") as plain:
            plain.write(compiled.read().replace("compiled = True", "compiled = False"))
        print("| Game | OpenSpiel | offbook | Ratio |\n|---|---|---|---|")
        for name, (ours, *theirs) in CASES.items():
            fast, slow = compare(float(seconds), ours.format(folder), *theirs)
            print(f"| {name} | {slow:,.0f} | {fast:,.0f} | {fast / slow:.1f} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
