"""Matches, ratings, gating, and the Go Text Protocol."""

import json
import os
import shlex
import shutil
import sys

import numpy as np
import pytest
from rig import OFFBOOK, Rig, command, weights_of
from test_search import TableGame

from offbook.actors import load_policy
from offbook.actors.arena import play_match, rollout_player
from offbook.actors.elo import Result, ratings
from offbook.actors.gtp import Engine
from offbook.cluster import arena, train
from offbook.core.errors import RunError, UserError
from offbook.core.packing import pack, unpack
from offbook.envs.games import make_game
from offbook.learner import ladder

GNUGO = shutil.which("gnugo", path=f"{os.environ['PATH']}:/usr/games")


def test_a_match_between_fixed_players_varies_its_openings_and_plays_each_from_both_sides():
    game, first_seen = make_game("connect4"), {}

    def player(name):
        def move(states, histories):
            first_seen.setdefault(name, [tuple(history) for history in histories])
            return game.legal(states).argmax(1)

        return move

    scores = play_match(game, player("a"), player("b"), 40, np.random.default_rng(0))
    assert len(set(first_seen["a"])) == 20 and set(first_seen["a"]) <= set(first_seen["b"])
    assert (scores[::2] + scores[1::2] == 1).all()


def test_an_extra_turn_is_the_same_players_and_the_win_is_too():
    game = TableGame([[(n + 1, 0, 1)] * 2 for n in range(4)] + [[(0, 1, 0), (0, -1, 0)]], max_moves=8)
    wise, foolish = (lambda states, histories, move=move: np.full(len(states), move) for move in (0, 1))
    assert play_match(game, wise, foolish, 4, np.random.default_rng(0)).tolist() == [1] * 4


def test_more_rollouts_beat_fewer():
    game, rng = make_game("connect4"), np.random.default_rng(0)
    players = [rollout_player(game, simulations, rng) for simulations in (0, 30, 500)]
    assert play_match(game, players[1], players[0], 60, rng).mean() > 0.8
    assert play_match(game, players[1], players[2], 60, rng).mean() < 0.2


def test_three_wins_in_four_are_191_points_and_a_sweep_is_finite():
    elo, spread = ratings([Result("a", "b", 7500, 10_000)], "b")["a"]
    assert (elo, spread) == (pytest.approx(190.8, abs=0.1), pytest.approx(7.86, abs=0.01))
    assert ratings([Result("a", "b", 100, 100)], "b")["a"][0] == pytest.approx(400 * np.log10(201))
    assert ratings([Result("a", "b", 50, 100)], "b")["a"][0] == 0


def test_the_intervals_hold_the_true_ratings_nineteen_times_in_twenty():
    rng, true, held = np.random.default_rng(0), {"a": 300, "b": 100, "c": 0}, []
    for _ in range(400):
        results = [
            Result(x, y, rng.binomial(100, 1 / (1 + 10 ** ((true[y] - true[x]) / 400))), 100) for x, y in ("ab", "bc")
        ]
        elo, spread = ratings(results, "c")["a"]
        held.append(abs(elo - 300) < spread)
    assert 0.92 < np.mean(held) < 0.98


@pytest.mark.slow
def test_the_command_rates_runs_checkpoints_and_fixed_players(tictactoe):
    two = json.loads(command("arena", tictactoe.path, "random", "--games", 40, "--json").stdout)
    assert two["wins"] > 25 and two["wins"] + two["draws"] + two["losses"] == 40
    assert two["ratings"][0]["elo"] > two["ratings"][0]["ci95"] > 0 == two["ratings"][1]["elo"]
    field = arena(tictactoe, tictactoe.best, tictactoe, "rollouts:10", "RANDOM", games=40)
    elo = [entry["elo"] for entry in field["ratings"]]
    assert len(field["matches"]) == 10 and "wins" not in field and min(elo[:3]) > elo[3] > elo[4]


def test_games_that_repeat_an_opening_do_not_narrow_the_interval(tictactoe):
    few, many = (arena(tictactoe, tictactoe, games=games, simulations=0)["ratings"][0]["ci95"] for games in (18, 1800))
    assert many > 0.9 * few


def test_a_sweep_of_a_few_games_is_not_given_as_certain():
    swept = arena("rollouts:500", "random", env="connect4", games=4)
    assert swept["mean"] == 1 and swept["ci95"] > 0.25


def test_a_mistake_about_the_players_is_named(tictactoe, connect4, run):
    for players, settings, message in [
        (["random"], {}, "from 2 to"),
        (["random", "random"], {}, "name the game"),
        ([tictactoe, connect4], {}, "different games"),
        ([tictactoe, "random"], {"env": "othello"}, "another game"),
        ([tictactoe, "rollouts:many"], {}, "rollouts:N"),
        ([tictactoe, "gtp:gnugo"], {}, "only play env=go"),
        ([tictactoe, "random"], {"games": 3}, "must be even"),
        (["random", "random"], {"env": "CartPole-v1"}, "not a board game"),
        ([run("cartpole-ppo", steps=1), "random"], {}, "no board game"),
        (["gtp:/no/such/program", "random"], {"env": "go"}, "cannot be started"),
    ]:
        with pytest.raises(UserError, match=message):
            arena(*players, **settings)


def rate_at(learner, seconds):
    learner.tally.seconds, learner.tally.spent["rating"] = seconds, 0
    while learner.step():
        pass
    return learner.metrics()


@pytest.mark.slow
def test_the_rating_rises_with_training_outlasts_a_checkpoint_and_leaves_the_weights_alone(monkeypatch):
    monkeypatch.setattr(ladder, "_FEWEST", 128)
    settings = {"env": "connect4", "algorithm": "alphazero", "search": {"simulations": 2}, "learning_starts": 256}
    settings |= {"network": {"kind": "residual-mlp", "width": 32, "blocks": 1}, "self_play": {"temperature_moves": 12}}
    rated, unrated = Rig(**settings), Rig(**settings)
    assert rated.learner.metrics()["rating"] is None
    before = rate_at(rated.learner, 1000)
    rated.rounds(200), unrated.rounds(200)
    assert (weights_of(rated.learner.network) == weights_of(unrated.learner.network)).all()
    (restored := rated.new_learner()).load(unpack(pack(rated.learner.state())))
    assert restored.metrics()["rating"] == before["rating"] and "score/rollouts:4" in before
    assert rate_at(restored, 2000)["rating"] > before["rating"] + 50


def test_rating_stops_at_its_share_of_the_time():
    learner = Rig(env="tictactoe", algorithm="alphazero").learner
    learner.tally.seconds, learner.tally.spent["rating"] = 100, 4.01
    assert not learner.step()
    learner.tally.spent["rating"] = 3.99
    assert learner.step()


class Drawn:
    actions = 2

    def start(self):
        return 0

    def player(self, state):
        return state % 2

    def legal(self, state):
        return [0, 1]

    def play(self, state, move):
        return state + 1

    def result(self, state):
        return 0 if state == 4 else None

    def observe(self, state):
        return [state]


@pytest.mark.slow
@pytest.mark.parametrize(("env", "promoted"), [("tictactoe", True), (Drawn, False)])
def test_gating_gives_self_play_a_network_only_when_it_has_won_and_draws_are_no_wins(env, promoted):
    small = {"games": 32, "batch_size": 32, "learning_starts": 32, "search": {"simulations": 2}}
    rig = Rig(env=env, algorithm="alphazero", gating={"every": 30, "games": 200}, network={"width": 16}, **small)
    acting = lambda learner: weights_of(learner.algorithm.acting(None)[0])  # noqa: E731
    first = acting(rig.learner)
    assert (acting(rig.rounds(9).learner) == first).all() and rig.learner.tally.updates
    metrics = rig.rounds(60).learner.metrics()
    assert bool(metrics["promotions"]) == (acting(rig.learner) != first).any() == promoted
    assert promoted or (metrics["gating_score"] == 0.5)
    (restored := rig.new_learner()).load(unpack(pack(rig.learner.state())))
    assert (acting(restored) == acting(rig.learner)).all()


@pytest.fixture(scope="module")
def go5(tmp_path_factory):
    small = {"env_args": {"size": 5, "komi": 0.5}, "games": 4, "network": {"width": 8}, "stop": {"env_steps": 1}}
    return train("go9-alphazero", out=tmp_path_factory.mktemp("go"), actors=0, device="cpu", **small)


def test_the_engine_answers_as_the_protocol_says(go5):
    dialogue = {
        "1 protocol_version\r\n": "=1 2",
        "known_command genmove # a remark": "= true",
        "boardsize 19": "? unacceptable size",
        "undo": "? cannot undo",
        "komi 2": "= ",
        "play B c3": "= ",
        "play black A2": "= ",  # twice in a row, as for a handicap
        "7\tplay w C3": "?7 illegal move",
        "play w z9": "? illegal move",
        "play red a1": "? syntax error",
        "play": "? syntax error",
        "fly": "? unknown command",
        "play w pass": "= ",
        "play b PASS": "= ",
        "final_score": "= B+23",
        "play w e5": "= ",  # a game may go on after two passes
        "showboard": "= \n. . . . O\n. . . . .\n. . X . .\nX . . . .\n. . . . .",
        "undo ": "= ",
        "play white pass": "= ",
        "genmove b": "= pass",  # which ends the game, and wins it
        "quit": "= ",
    }
    engine = Engine(load_policy(go5).agent, 600)
    assert list(engine.serve(["\n", "# nothing", *dialogue, "name"])) == [f"{reply}\n\n" for reply in dialogue.values()]


def test_through_gtp_an_agent_plays_as_it_does_in_the_arena(go5):
    engine = "gtp:" + shlex.join([*OFFBOOK, "gtp", str(go5.path), "--simulations", "0"])
    options = {"games": 6, "simulations": 0, "env": "go", "env_args": {"size": 5, "komi": 0.5}}
    direct, relayed = (arena(player, "rollouts:2", **options) for player in (go5, engine))
    assert [direct[key] for key in ("wins", "losses")] == [relayed[key] for key in ("wins", "losses")]


@pytest.mark.skipif(GNUGO is None, reason="needs gnugo")
def test_gnu_go_beats_a_random_player():
    gnugo = f"gtp:{GNUGO} --mode gtp --level 0 --seed 1 --chinese-rules --capture-all-dead --positional-superko"
    assert arena(gnugo, "random", games=2, env="go", env_args={"size": 7, "komi": 0.5})["wins"] == 2


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        ("= resign", None),
        ("= Z1", "played 'z1', which is illegal"),
        ("? no", "answered `genmove"),
        ("", "ended without"),
    ],
)
def test_a_program_that_resigns_loses_and_one_that_misbehaves_is_named(reply, message):
    script = f"for line in open(0): print({reply!r} or exit() if 'genmove' in line else '=', '\\n', flush=True)"
    players = "gtp:" + shlex.join([sys.executable, "-c", script]), "random"
    if message is None:
        assert arena(*players, games=4, env="go")["losses"] == 4
    else:
        with pytest.raises(RunError, match=message):
            arena(*players, games=2, env="go")
