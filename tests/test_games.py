import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from offbook.envs.games import GAMES, make_game, random_openings

every_game = pytest.mark.parametrize("name", GAMES)


def children(game, states):
    parents, actions = np.nonzero(game.legal(states))
    return game.play(states[parents], actions)


def test_connect_four_has_the_known_number_of_positions():
    game, counts = make_game("connect4"), []
    states = game.start(1)
    for _ in range(9):
        reached, _, sign = children(game, states)
        counts.append(len(np.unique(reached.view("V16"))))
        states = np.unique(reached[sign != 0].view("V16")).view(np.int64).reshape(-1, 2)
    assert counts == [7, 49, 238, 1120, 4263, 16422, 54859, 184275, 558186]  # OEIS A212693


def test_tictactoe_has_the_known_number_of_games():
    game, wins, draws = make_game("tictactoe"), [], 0
    states = game.start(1)
    while len(states):
        reached, reward, sign = children(game, states)
        wins.append(int(reward.sum()))
        draws += ((sign == 0) & (reward == 0)).sum()
        states = reached[sign != 0]
    assert (sum(wins[::2]), sum(wins[1::2]), draws) == (131_184, 77_904, 46_080)


def has_line(stones, length):
    rows, columns = stones.shape
    return any(
        all(
            0 <= r + k * down < rows and 0 <= c + k * right < columns and stones[r + k * down, c + k * right]
            for k in range(length)
        )
        for r, c in np.argwhere(stones)
        for down, right in ((0, 1), (1, 0), (1, 1), (1, -1))
    )


@every_game
@given(seed=st.integers(0, 2**32))
def test_rules_agree_with_a_plain_board_and_show_it_from_the_movers_side(name, seed):
    game, rules, rng = make_game(name), GAMES[name], np.random.default_rng(seed)
    states, board, player, sign = game.start(1), np.zeros((rules["rows"], rules["columns"]), int), 1, -1
    while sign:
        legal = (board[0] if rules["gravity"] else board.ravel()) == 0
        assert (game.legal(states)[0] == legal).all()
        assert (game.observe(states)[0] == [board == player, board == -player]).all()
        action = rng.choice(np.flatnonzero(legal))
        board[(np.flatnonzero(board[:, action] == 0)[-1], action) if rules["gravity"] else divmod(action, 3)] = player
        held, copied = states, states.copy()
        states, (reward,), (sign,) = game.play(states, np.array([action]))
        won = has_line(board == player, rules["length"])
        assert (reward, sign) == (won, 0 if won or board.all() else -1)
        assert (held == copied).all()  # a tree still holds it
        player = -player


@every_game
def test_the_same_board_looks_different_to_each_side(name):
    game = make_game(name)
    states = game.play(game.start(1), np.array([0])).states
    assert (game.observe(states) != game.observe(states[:, ::-1].copy())).any()


@every_game
def test_an_illegal_move_raises(name):
    game = make_game(name)
    states = game.start(1)
    with pytest.raises(ValueError, match="illegal"):
        game.play(states, np.array([game.actions]))
    with pytest.raises(ValueError, match="illegal"):
        for _ in range(7):
            states = game.play(states, np.array([0])).states


@pytest.mark.parametrize(("name", "count"), [("connect4", 2), ("tictactoe", 8)])
def test_every_symmetry_commutes_with_making_a_move(name, count):
    game, rng = make_game(name), np.random.default_rng(0)
    assert len({tuple(symmetry.cells) for symmetry in game.symmetries()}) == count
    for cells, actions in game.symmetries():
        original, image = game.start(50), game.start(50)
        while len(original):
            assert (
                game.observe(original).reshape(len(image), -1)[:, cells] == game.observe(image).reshape(len(image), -1)
            ).all()
            legal = game.legal(image)
            assert (game.legal(original)[:, actions] == legal).all()
            moves = (rng.random(legal.shape) + legal).argmax(1)
            first, second = game.play(original, actions[moves]), game.play(image, moves)
            assert (first.reward == second.reward).all() and (first.sign == second.sign).all()
            original, image = first.states[first.sign != 0], second.states[first.sign != 0]


def test_rollouts_are_random_games():
    game = make_game("tictactoe")
    results = game.rollout(game.start(40_000), np.random.default_rng(0))
    assert [(results == result).mean() for result in (1, 0, -1)] == pytest.approx([0.585, 0.127, 0.288], abs=0.01)


@every_game
def test_random_openings_are_unfinished_however_long(name):
    game = make_game(name)
    boards = game.observe(random_openings(game, np.full(30, 60), np.random.default_rng(0)))
    assert not any(has_line(side, GAMES[name]["length"]) for board in boards for side in board)
    assert not boards.any(1).all((1, 2)).any()
