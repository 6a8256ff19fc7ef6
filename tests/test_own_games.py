"""A user's game, plain and compiled, and OpenSpiel's: checked, trained and asked for moves."""

import copy
import json
import random
import time

import numpy as np
import pyspiel
import pytest
from own_games import Boxes, Lines, Lock
from rig import ROOT, command
from test_search import arbitrary

from offbook.actors import load_policy
from offbook.actors.analysis import analyze
from offbook.actors.search import NetworkModel, SearchSettings, search
from offbook.cluster import arena, checking, resume
from offbook.core.errors import UserError
from offbook.envs.games.own import OwnGame, _compiled_class

SMALL = {"algorithm": "alphazero", "games": 16, "batch_size": 32, "learning_starts": 32, "threads": 1}


def visits(kind, **arguments):
    game = OwnGame(kind, arguments)
    return search(NetworkModel(game, arbitrary(game, 0)), game.start(2), SearchSettings(simulations=200)).visits


def test_a_move_that_edits_nested_lists_gives_the_visits_of_a_twin_that_copies():
    class Copying(Boxes):
        def play(self, state, move):
            return super().play(copy.deepcopy(state), move)

    assert (visits(Boxes) == visits(Copying)).all()


@pytest.mark.slow
def test_compiled_a_game_gives_the_same_visits_and_passes_the_check():
    assert (visits(Lines) == visits(Lines, compiled=True)).all()
    facts, warnings = checking.check({"env": Lines, "env_args.compiled": True})
    assert facts["symmetries"] == "8" and "of 5 to 9 moves" in facts["random games"] and not warnings


def changed(base, **members):
    return type("Mine", (base,), members)


def remembering(self, state, move):
    self.moves = getattr(self, "moves", 0) + 1
    return Boxes.play(self, state, move)


def turning(self, board):
    board *= -1
    return board


@pytest.mark.parametrize(
    ("game", "message"),
    [
        (changed(Boxes, copy=lambda self, state: dict(state)), r"play\(\) changes an earlier position.*copy\(\)"),
        (changed(Boxes, play=remembering, observe=lambda self, s: [getattr(self, "moves", 0)]), "nothing on self"),
        (changed(Lines, observe=turning), r"observe\(\) changes the position"),
        (changed(Lines, play=lambda self, board, move: None), r"play\(\) must return the new position"),
        (changed(Lock, play=lambda self, state, move: (*state, random.randrange(4))), "A game with chance"),
        (changed(Lines, result=lambda self, board: None), r"legal\(\) gives no move.*after the moves \["),
        (changed(Lines, result=lambda self, board: 0), r"result\(\) must return None while"),
        (changed(Lock, result=lambda self, state: 5 if state else None), "from -1 to 1, not 5"),
        (changed(Lines, legal=lambda self, board: board.ravel() == 0), "no mask"),
        (changed(Lines, legal=lambda self, board: [-1]), r"outside range\(actions\)"),
        (changed(Lines, player=lambda self, board: 2), "0 or 1, not 2"),
        (changed(Lock, observe=lambda self, state: [0, *state]), "changed its shape"),
        (
            changed(Lock, legal=lambda self, state: [1 // (2 - len(state))]),
            r"ZeroDivisionError.*test_own_games.py, line",
        ),
        (changed(Lock, __init__=lambda self: time.sleep(0.6), legal=lambda self, state: [0, 0]), "once"),
        (changed(Lock, players=3), "players must be a whole number from 1 to 2"),
        (changed(Lock, players=2), "lacks the method player"),
        (changed(Lock, actions=None), "actions must be a whole number"),
        (changed(Lock, compiled=True), "one NumPy array"),
        (changed(Lock, symmetry="mirror"), "needs a board"),
        (changed(Lines, result=lambda self, board: 1 if board[0, 0] else None), "symmetry is wrong"),
    ],
)
def test_a_broken_rule_is_refused_with_the_methods_name_before_anything_is_written(game, message, run, tmp_path):
    with pytest.raises(UserError, match=message):
        run(env=game, steps=1, **SMALL)
    assert not list(tmp_path.iterdir())


def test_check_names_a_misspelt_attribute_and_a_cell_that_is_not_one():
    assert "Did you mean `symmetry`" in " ".join(checking.check({"env": changed(Lock, symmetries="mirror")})[1])
    with pytest.raises(UserError, match=r"Mine.cell\(\) must return one"):
        checking.check({"env": changed(Lines, cell=lambda self, board, move: ((0, 0), (1, 1)))})


def test_a_compiled_game_may_be_annotated_with_what_only_a_type_checker_imports():
    scope = {}
    exec("def player(self, board: NDArray): return 0", scope)
    twin, _ = _compiled_class(type("Typed", (), {"player": scope["player"]}), ())
    assert twin().player(np.zeros(1)) == 0


def test_what_numba_cannot_compile_is_one_error(run):
    with pytest.raises(UserError, match="Numba cannot compile Mine"):
        run(
            env=changed(Lines, observe=lambda self, board: copy.copy(board)),
            env_args={"compiled": True},
            steps=1,
            **SMALL,
        )


def test_a_game_with_extra_turns_is_learned_from_its_file_and_played_from_the_runs_copy(run, tmp_path, device):
    (file := tmp_path / "boxes.py").write_text((ROOT / "tests/own_games.py").read_text())
    trained = run(env=f"{file}:Boxes", steps=3000, device=device, **SMALL | {"network": {"width": 32}})
    file.write_text("raise SystemExit('the edited file')")
    assert arena(trained, "random", games=60, simulations=0)["mean"] > 0.7
    policy = load_policy(trained)
    state = {"rows": [[1], [], [1, 1]], "points": [0, 1], "turn": 0}
    found = policy.analyze(state=state)
    assert (found.value, found.move in (0, 5), state["rows"][0]) == (1, True, [1])
    with pytest.raises(UserError, match="not a position of the run's Boxes"):
        policy.move(state=[1])
    assert policy.move([0, 2]) == policy.move("<b>take_1_row_1 <b>TAKE_1_row_2")
    for moves, message in [([0, 1, 0], r"Move 3 \(0\) is not legal"), ([0.5], "names or numbers"), ([9], "not legal")]:
        with pytest.raises(UserError, match=message):
            policy.move(moves)


def test_a_game_for_one_is_learned_and_compared_by_its_score(run):
    trained = run(env=Lock, steps=1500, **SMALL | {"network": {"width": 32}})
    policy = load_policy(trained)
    assert [policy.move(moves, simulations=0) for moves in ([], [2], [2, 0])] == [2, 0, 3]
    result = arena(trained, "random", games=40, simulations=200)
    assert trained.summary["episode_return"] > 0.5
    assert result["wins"] > 15 and not result["losses"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("preset", "position", "legal"),
    [("othello", "F5d6", "c3"), ("go9", "e5 pass", "D4"), ("chess", "e4 e5", "Nf3"), ("shogi", "7g7f", "3c3d")],
)
def test_each_games_preset_trains_resumes_and_answers_in_the_games_notation(run, tmp_path, preset, position, legal):
    small = SMALL | {"games": 4, "replay_capacity": 100, "search": {"simulations": 2}, "network": {"width": 8}}
    small |= {"max_episode_steps": 10} if preset in ("chess", "shogi") else {}
    trained = resume(run(f"{preset}-alphazero", steps=60, **small), stop={"env_steps": 400})
    (path := tmp_path / "positions.csv").write_text(f"\ufeff{position};a remark\r\n")
    (found,) = analyze(load_policy(trained), path, 20)
    assert trained.summary["updates"] and np.isfinite(trained.summary["policy_loss"])
    assert legal in found["policy"] and found["policy"][found["move"]] == max(found["policy"].values())


def test_an_openspiel_state_can_be_given_as_it_is_and_a_mate_is_found(run):
    policy = load_policy(run("chess-alphazero", steps=1, **SMALL | {"games": 2, "max_episode_steps": 8}))
    state = pyspiel.load_game("chess").new_initial_state("6k1/5ppp/8/8/8/8/8/R3K3 w - - 0 1")
    assert policy.analyze(state=state)[1:3] == ("Ra8", 1)
    with pytest.raises(UserError, match="own class or OpenSpiel game"):
        policy.move(state=pyspiel.load_game("hex").new_initial_state())


def test_check_describes_an_openspiel_game():
    facts = json.loads(command("check", "openspiel:hex(board_size=4)", "--json").stdout)["facts"]
    assert facts["observations"] == "(10, 4, 4)" and "draws 0%" in facts["results"] and "resnet" in facts["alphazero"]
