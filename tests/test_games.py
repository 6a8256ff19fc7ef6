"""The compiled games: known counts, plain twins, OpenSpiel, and what every game must do."""

import numpy as np
import pyspiel
import pytest
from hypothesis import given
from hypothesis import strategies as st

from offbook.core.errors import UserError
from offbook.core.settings import EnvSettings
from offbook.envs.games import GAMES, make_game, random_openings, symmetries
from offbook.envs.games.go import Go
from offbook.envs.games.notation import follow, move_names
from offbook.envs.games.rules import random_moves

OTHERS = "openspiel:mancala", "openspiel:hex(board_size=4)", "own_games:Boxes", "own_games:Lines"
every_game = pytest.mark.parametrize("name", [*GAMES, *OTHERS])


def children(game, states):
    parents, actions = np.nonzero(game.legal(states))
    return game.play(states[parents], actions)


def after(game, moves):
    return follow(game, [game.split(moves)])


def test_connect_four_has_the_known_number_of_positions():
    game, counts = make_game("connect4"), []
    states = game.start(1)
    for _ in range(10):
        reached, _, sign = children(game, states)
        _, first = np.unique(reached[:, 0] + (reached[:, 0] | reached[:, 1]), return_index=True)  # one key a position
        counts.append(len(first))
        states = reached[first[sign[first] != 0]]
    assert counts == [7, 49, 238, 1120, 4263, 16422, 54859, 184275, 558186, 1662623]  # OEIS A212693


def test_othello_has_the_known_number_of_move_sequences():
    game, counts = make_game("othello"), []
    states = game.start(1)
    for _ in range(8):
        states = children(game, states).states
        counts.append(len(states))
    assert [*counts, game.legal(states).sum()] == [4, 12, 56, 244, 1396, 8200, 55092, 390216, 3005288]  # Aart Bik


def test_tictactoe_has_the_known_number_of_games():
    game, wins, draws = make_game("tictactoe"), [], 0
    states = game.start(1)
    while len(states):
        reached, reward, sign = children(game, states)
        wins.append(int(reward.sum()))
        draws += ((sign == 0) & (reward == 0)).sum()
        states = reached[sign != 0]
    assert (sum(wins[::2]), sum(wins[1::2]), draws) == (131_184, 77_904, 46_080)


@pytest.mark.parametrize(
    ("name", "arguments", "theirs", "games"),
    [
        ("connect4", {}, "connect_four", 2000),
        ("tictactoe", {}, "tic_tac_toe", 2000),
        ("othello", {}, "othello", 2000),
        ("go", {"size": 3, "komi": 0}, "go(board_size=3,komi=0.0)", 2000),
        ("go", {"size": 5, "komi": 0.5}, "go(board_size=5,komi=0.5)", 2000),
        ("go", {}, "go(board_size=9)", 1000),
        ("go", {"size": 19}, "go", 20),
    ],
)
def test_moves_endings_and_scores_agree_with_openspiel(name, arguments, theirs, games):
    """But for superko: OpenSpiel allows a move that repeats a board, and ends the game as a draw."""
    game, rng = make_game(EnvSettings(env=name, env_args=arguments)), np.random.default_rng(0)
    peer = make_game(f"openspiel:{theirs}")
    ours, others, ended = game.start(games), peer.start(games), 0
    while len(ours):
        legal, allowed = game.legal(ours), peer.legal(others)
        assert not (legal & ~allowed).any()
        if (repeats := np.nonzero(allowed & ~legal))[0].size:
            _, reward, sign = peer.play(others[repeats[0]], repeats[1])
            assert name == "go" and not reward.any() and not sign.any()
        actions = random_moves(legal, rng)
        (ours, *outcome), (others, *expected) = game.play(ours, actions), peer.play(others, actions)
        assert np.array_equal(outcome, expected)
        ours, others, ended = ours[outcome[1] != 0], others[outcome[1] != 0], ended + (outcome[1] == 0).sum()
    assert ended == games


def test_go_forbids_suicide_and_a_repeated_board_and_scores_area_with_komi():
    game = Go(4, komi=0.5)
    ko = "B4 C4 A3 D3 B2 C2 C3 B3"
    assert "C3" not in move_names(game, after(game, ko).states).values()
    assert "C3" in move_names(game, after(game, f"{ko} A1 D1").states).values()
    assert "A1" not in move_names(game, after(game, "A2 D4 B1").states).values()
    walls = after(game, "B1 C1 B2 C2 B3 C3 B4 C4 pass pass")
    assert (walls.over[0], walls.score[0], game.score(walls.states)) == (True, -1, -0.5)


@given(seed=st.integers(0, 2**32))
def test_no_game_of_go_repeats_a_board(seed):
    game, rng, side, sign = Go(2), np.random.default_rng(seed), 0, 1
    state, boards = game.start(1), []
    while sign:
        state, _, (sign,) = game.play(state, move := random_moves(game.legal(state), rng))
        boards += [game.text(state, side)] * int(move[0] != 4)
    assert len(set(boards)) == len(boards)


def test_go_shows_liberties_from_the_movers_side():
    game = Go(3)
    planes = game.observe(after(game, "A1 A2 C3").states)[0].reshape(11, 9)
    assert [np.flatnonzero(plane).tolist() for plane in planes[:6]] == [[3], [2, 6], [], [6], [3], [2]]
    assert not planes[8:10].any() and game.observe(after(game, "A1 pass").states)[0, 8:10].all()
    assert np.flatnonzero(planes[10]).tolist() == [2]


def lacking(stones, empty, length, missing):
    """The empty cells of lines that have all but so many of their stones."""
    found = np.zeros_like(stones)
    for start in np.ndindex(stones.shape):
        for step in ((0, 1), (1, 0), (1, 1), (1, -1)):
            line = tuple((start + np.outer(range(length), step)).T)
            if all(0 <= axis[-1] < size for axis, size in zip(line, stones.shape, strict=True)):
                found[line] |= empty[line] & (stones[line].sum() == length - missing and empty[line].sum() == missing)
    return found


@pytest.mark.parametrize("name", ["connect4", "tictactoe"])
def test_the_planes_of_lines_agree_with_a_plain_board(name):
    game, rng = make_game(name), np.random.default_rng(0)
    for mine, theirs, playable, *lines, rows in game.observe(random_openings(game, np.arange(30), rng)).astype(bool):
        empty = ~(mine | theirs)
        expected = [lacking(stones, empty, game.length, missing) for missing in (1, 2) for stones in (mine, theirs)]
        assert np.array_equal(lines, expected)
        supported = np.vstack([~empty[1:], np.ones((1, game.columns), bool)]) | (not game.gravity)
        assert (playable == empty & supported).all() and rows[-1, 0] == (mine.sum() == theirs.sum())


@every_game
def test_no_call_changes_a_position_that_a_tree_holds(name):
    game, rng = make_game(name), np.random.default_rng(0)
    states = random_openings(game, np.arange(6), rng)
    seen, legal = game.observe(states), game.legal(states)
    children(game, states), game.rollout(states, rng)
    assert (game.observe(states) == seen).all() and (game.legal(states) == legal).all()


@every_game
def test_names_lead_back_to_their_moves_in_either_case(name):
    game, rng, words, sign = make_game(name), np.random.default_rng(0), [], 1
    state = game.start(1)
    while sign:
        (move,) = random_moves(game.legal(state), rng)
        words.append(move_names(game, state)[move])
        state, _, (sign,) = game.play(state, np.array([move]))
    reached = after(game, " ".join(words).swapcase())
    assert reached.over[0] and game.text(reached.states, 0) == game.text(state, 0)


def test_an_othello_transcript_may_leave_out_a_forced_pass():
    game = make_game("othello")
    said, unsaid = (after(game, f"d3c3b3b2f5a3a1c1{word}e3") for word in ("pass", ""))
    assert (said.states == unsaid.states).all() and said.side == unsaid.side == 0


def test_a_mancala_board_looks_different_to_each_side():
    game = make_game("openspiel:mancala")
    again, handed_over = (game.observe(after(game, move).states)[0, -1] for move in ("3", "1"))
    assert (again, handed_over) == (0, 1)


@pytest.mark.parametrize("name", GAMES)
def test_an_illegal_move_raises(name):
    game = make_game(name)
    states = game.start(1)
    with pytest.raises(ValueError, match="illegal"):
        game.play(states, np.array([game.actions]))
    with pytest.raises(ValueError, match="illegal"):
        for _ in range(7):
            states = game.play(states, np.array([0])).states


@pytest.mark.parametrize(("name", "count"), [("connect4", 2), ("tictactoe", 8), ("othello", 8), ("go", 8)])
def test_every_symmetry_commutes_with_making_a_move(name, count):
    game, rng = make_game(name), np.random.default_rng(0)
    assert len({tuple(symmetry.cells) for symmetry in symmetries(game)}) == count
    for cells, actions in symmetries(game):
        original, image = game.start(20), game.start(20)
        if (game.observe(original)[0].ravel()[cells] != game.observe(image)[0].ravel()).any():
            image = image[:, ::-1].copy()  # a quarter turn of Othello's opening swaps its colours
        while len(original):
            seen = game.observe(original).reshape(len(image), -1)
            assert (seen[:, cells] == game.observe(image).reshape(len(image), -1)).all()
            assert (game.legal(original)[:, actions] == game.legal(image)).all()
            moves = random_moves(game.legal(image), rng)
            first, second = game.play(original, actions[moves]), game.play(image, moves)
            assert (first.reward == second.reward).all() and (first.sign == second.sign).all()
            original, image = first.states[first.sign != 0], second.states[first.sign != 0]


@pytest.mark.parametrize("name", ["tictactoe", "openspiel:tic_tac_toe", "own_games:Lines"])
def test_rollouts_are_random_games_scored_for_the_mover(name):
    game, rng = make_game(name), np.random.default_rng(0)
    results = game.rollout(game.start(3000), rng)
    assert [(results == result).mean() for result in (1, 0, -1)] == pytest.approx([0.585, 0.127, 0.288], abs=0.03)
    assert game.rollout(game.play(game.start(500), np.full(500, 4)).states, rng).mean() == pytest.approx(-0.5, abs=0.1)


def test_rollouts_of_othello_and_go_know_who_is_ahead():
    rng, go, othello = np.random.default_rng(0), Go(5, komi=0.5), make_game("othello")
    alive = after(go, "C1 pass C2 pass C3 pass C4 pass C5 pass B3 pass A3 pass D3 pass E3").states
    assert go.rollout(alive.repeat(200, 0), rng).mean() < -0.95
    states = random_openings(othello, np.full(200, 70), rng)
    last = states[(othello.legal(states).sum(1) == 1)]
    _, reward, sign = othello.play(last, othello.legal(last).argmax(1))
    assert len(last) > 100 and (othello.rollout(last, rng) == reward)[sign == 0].all()


@every_game
def test_random_openings_are_unfinished_however_long(name):
    game = make_game(name)
    assert game.legal(random_openings(game, np.full(10, 70), np.random.default_rng(0))).any(1).all()


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("go", {"size": 20}, "from 2 to 19"),
        ("go", {"komi": "7,5"}, "must be a number"),
        ("go", {"sise": 9}, "Did you mean 'size'"),
        ("openspiel:backgammon", {}, "backgammon has chance"),
        ("openspiel:chess(chess960=true)", {}, "has chance"),
        ("openspiel:dark_hex", {}, "hidden information"),
        ("openspiel:oshi_zumo", {}, "simultaneous moves"),
        ("openspiel:chinese_checkers(players=3)", {}, "3 players"),
        ("openspiel:ches", {}, "Did you mean 'chess'"),
        ("openspiel:hex(size=7)", {}, "no parameter 'size'. It has: board_size"),
        ("openspiel:hex(board_size=big)", {}, "default is 11"),
        ("openspiel:hex(7", {}, "Write parameters as in"),
    ],
)
def test_a_game_that_cannot_be_played_is_refused_by_name(name, arguments, message, capfd):
    with pytest.raises(UserError, match=message):
        make_game(EnvSettings(env=name, env_args=arguments))
    assert not capfd.readouterr().err


def test_every_openspiel_game_is_either_refused_or_playable():
    playable, rng = set(), np.random.default_rng(0)
    for kind in pyspiel.registered_games():
        if kind.information.name == "PERFECT_INFORMATION" and kind.default_loadable:
            try:
                game = make_game(f"openspiel:{kind.short_name}")
            except UserError:
                continue
            states = random_openings(game, np.arange(12) // 3, rng)
            seen = game.observe(states)
            assert (seen[0] != seen).any() and abs(game.rollout(states[:1], rng)[0]) <= 1, kind.short_name
            assert game.text(states[1:2], 0) and move_names(game, states[1:2])
            playable.add(kind.short_name)
    assert playable >= {"chess", "shogi", "hex", "mancala", "amazons", "morpion_solitaire", "cliff_walking"}
