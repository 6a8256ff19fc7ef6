"""The search, self-play and the arena, on real games and on tiny ones written as tables."""

import functools
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rig import Rig

from offbook.actors import load_policy
from offbook.actors.analysis import searcher
from offbook.actors.arena import play_match, rollout_player, search_player
from offbook.actors.search import NetworkModel, SearchSettings, search
from offbook.actors.selfplay import SelfPlay
from offbook.core.plans import Assignment
from offbook.envs.games import Outcome, make_game, random_openings
from offbook.learner.algorithms.alphazero import value_targets


class TableGame:
    """`table[state][action]` is (next state, reward, sign)."""

    def __init__(self, table, max_moves=10):
        self.table, self.actions, self.max_moves = np.array(table), len(table[0]), max_moves

    def start(self, count):
        return np.zeros(count, np.int64)

    def play(self, states, actions):
        reached, reward, sign = self.table[states, actions].T
        return Outcome(reached, reward.astype(np.float32), sign.astype(np.float32))

    def legal(self, states):
        return np.ones((len(states), self.actions), bool)

    def observe(self, states):
        return states.astype(np.uint8).reshape(-1, 1, 1, 1)


def constant(*outputs):
    return lambda seen: np.tile(np.float32(outputs), (len(seen), 1))


def arbitrary(game, seed):
    """A network whose outputs for a position do not depend on what else is in the batch."""
    weights = np.random.default_rng(seed).integers(-99, 99, (game.observe(game.start(1)).size, game.actions + 1))
    return lambda seen: np.sin(seen.reshape(len(seen), -1) @ weights + np.arange(game.actions + 1)).astype(np.float32)


def self_play(game, network, moves, **settings):
    player = SelfPlay(game, Assignment(1, 0, range(1, 65), 64), np.random.default_rng(0))
    description = {"search": {"simulations": 8}, "self_play": settings}
    rows = [next(player.collect(network, description))[1] for _ in range(moves)]
    return {name: np.concatenate([part[name] for part in rows]) for name in rows[0]}


class Node:
    """PUCT as one would first write it."""

    def __init__(self, model, state):
        (outputs,), (legal,) = model.evaluate(state), model.legal(state)
        self.model, self.state, self.visits, self.total = model, state, 1, float(outputs[-1])
        weights = {action: math.exp(outputs[action]) for action in np.flatnonzero(legal)}
        self.prior = {action: weight / sum(weights.values()) for action, weight in weights.items()}
        self.n, self.w, self.children = dict.fromkeys(weights, 0), dict.fromkeys(weights, 0.0), {}

    def simulate(self, reduction=0.0):
        def score(a):
            q = self.w[a] / self.n[a] if self.n[a] else self.total / self.visits - reduction
            return q + 1.5 * self.prior[a] * math.sqrt(self.visits) / (1 + self.n[a])

        action = max(self.prior, key=score)
        reached, (value,), (sign,) = self.model.step(self.state, np.array([action]))
        if action in self.children:
            value += sign * self.children[action].simulate(0.2)
        elif sign:
            self.children[action] = Node(self.model, reached)
            value += sign * self.children[action].total
        self.n[action] += 1
        self.w[action] += value
        self.visits, self.total = self.visits + 1, self.total + value
        return value


@pytest.mark.parametrize("name", ["connect4", "tictactoe"])
@given(seed=st.integers(0, 2**32))
def test_the_batched_search_visits_as_a_plain_one_does(name, seed):
    game, rng = make_game(name), np.random.default_rng(seed)
    model, roots = (
        NetworkModel(game, arbitrary(game, seed)),
        random_openings(game, rng.integers(game.max_moves, size=3), rng),
    )
    found = search(
        model, roots, SearchSettings(simulations=40, c_puct=1.5, first_play_reduction=0.2, solve=False, sharpening=0)
    )
    for root, visits, policy in zip(roots, found.visits, found.policy, strict=True):
        node = Node(model, root[None])
        for _ in range(40):
            node.simulate()
        assert visits.tolist() == [node.n.get(action, 0) for action in range(game.actions)]
        assert policy == pytest.approx(visits / 40)


@functools.cache
def perfect(state):
    """The value of each legal move in tic-tac-toe."""
    game, states = make_game("tictactoe"), np.array([state])
    values = {}
    for action in np.flatnonzero(game.legal(states)[0]):
        (reached,), (reward,), (sign,) = game.play(states, np.array([action]))
        values[action] = reward + (sign and sign * max(perfect(tuple(reached)).values()))
    return values


def test_proofs_are_the_minimax_values_whatever_the_network_thinks():
    game, rng = make_game("tictactoe"), np.random.default_rng(0)
    roots = random_openings(game, rng.integers(4, 9, size=200), rng)
    found = search(NetworkModel(game, arbitrary(game, 0)), roots, SearchSettings(simulations=5000, c_puct=20))
    for root, policy, value in zip(roots, found.policy, found.value, strict=True):
        values = perfect(tuple(root))
        assert {values[action] for action in np.flatnonzero(policy)} == {max(values.values())} == {value}


@pytest.mark.parametrize("solve", [True, False])
def test_a_win_by_moving_twice_is_worth_one(solve):
    game = TableGame([[(1, 0, -1), (1, 0, 1)], [(0, 1, 0), (0, 1, 0)]])  # whoever moves in state 1 wins
    found = search(NetworkModel(game, constant(0, 0, 0)), game.start(1), SearchSettings(simulations=200, solve=solve))
    assert found.policy.argmax() == 1 and found.value[0] == pytest.approx(1, abs=0.01)


def test_a_game_that_loops_is_searched_and_played_in_bounded_time_and_is_a_draw():
    game = TableGame([[(0, 0, -1), (0, 0, -1)]], max_moves=6)
    model = NetworkModel(game, constant(0, 0, 0.3))
    found = search(model, game.start(2), SearchSettings(simulations=300))
    assert found.visits.sum() == 600 and np.isfinite(found.value).all()
    games = self_play(game, model.network, 6)
    assert games["sign"].tolist() == [-1, -1, -1, -1, -1, 0] * 64 and not value_targets(games, 1).any()
    player = search_player(model, SearchSettings())
    assert play_match(game, player, player, 4, np.random.default_rng(0)).tolist() == [0.5] * 4


@pytest.mark.parametrize("simulations", [0, 20])
@pytest.mark.parametrize("logit", [-1e30, -np.inf])
def test_no_prior_on_any_legal_move_still_gives_a_legal_policy(logit, simulations):
    game = make_game("tictactoe")
    root = game.play(game.start(1), np.array([0])).states
    found = search(NetworkModel(game, constant(50, *[logit] * 8, 0)), root, SearchSettings(simulations=simulations))
    assert found.policy[0, 0] == 0 and found.policy.sum() == pytest.approx(1) and np.isfinite(found.value).all()


def test_with_no_simulations_the_search_is_the_network():
    game = TableGame([[(0, 0, -1)] * 2])
    found = search(NetworkModel(game, constant(0, math.log(3), -0.4)), game.start(1), SearchSettings(simulations=0))
    assert (found.policy[0].tolist(), found.value[0]) == (pytest.approx([0.25, 0.75]), pytest.approx(-0.4))


def test_a_game_with_many_moves_makes_the_trees_grow():
    game = TableGame([[(1, 0, 1)] * 100, [(1, 0, -1)] * 99 + [(0, 1, 0)]])
    found = search(
        NetworkModel(game, constant(*[0] * 99, 5, 0)),
        game.start(3),
        SearchSettings(simulations=60, c_puct=50, solve=False),
    )
    assert found.visits.sum(1).tolist() == [60] * 3 and (found.value > 0.5).all()


def test_root_noise_changes_the_visits_from_tree_to_tree():
    game = make_game("connect4")
    model = NetworkModel(game, constant(*[0] * 8))
    plain, noisy = (
        search(model, game.start(20), SearchSettings(), rng).visits for rng in (None, np.random.default_rng(0))
    )
    assert len(np.unique(plain, axis=0)) == 1 and len(np.unique(noisy, axis=0)) > 10


def test_self_play_varies_though_the_prior_is_nearly_certain():
    games = self_play(make_game("connect4"), constant(0, 0, 0, math.log(0.999 / 0.001 * 6), 0, 0, 0, 0), 42)
    firsts = games["observation"][np.flatnonzero(np.roll(games["sign"], 1) == 0)]
    assert len(np.unique(firsts, axis=0)) > len(firsts) / 2 > 30


def test_self_play_sends_whole_games_in_order():
    game = make_game("tictactoe")
    games = self_play(game, arbitrary(game, 0), 12)
    stones, goes_on = games["observation"].sum((1, 2, 3)).astype(int), games["sign"] != 0
    assert (np.diff(stones)[goes_on[:-1]] == 1).all() and not goes_on[-1]
    assert not games["reward"][goes_on].any() and not games["policy"][~games["legal"]].any()
    assert ((games["reward"] == 1) | (stones == 8))[~goes_on].all()


def test_a_match_between_fixed_players_varies_its_openings_and_plays_each_from_both_sides():
    game, first_seen = make_game("connect4"), {}

    def player(name):
        def move(states):
            first_seen.setdefault(name, states.copy())
            return game.legal(states).argmax(1)

        return move

    scores = play_match(game, player("a"), player("b"), 40, np.random.default_rng(0))
    openings = {tuple(state) for state in first_seen["a"]}
    assert len(openings) > 15 and openings <= {tuple(state) for state in first_seen["b"]}
    assert (scores[::2] + scores[1::2] == 1).all()


def test_more_rollouts_beat_fewer():
    game, rng = make_game("connect4"), np.random.default_rng(0)
    players = [rollout_player(game, simulations, rng) for simulations in (0, 30, 500)]
    assert play_match(game, players[1], players[0], 60, rng).mean() > 0.85
    assert play_match(game, players[1], players[2], 60, rng).mean() < 0.2


def test_the_learner_turns_the_policy_with_the_board(device):
    rig = Rig(
        env="tictactoe", algorithm="alphazero", device=device, batch_size=64, learning_rate=0.01, network={"width": 32}
    )
    game, algorithm = make_game("tictactoe"), rig.learner.algorithm
    edges = np.array([1, 3, 5, 7])  # taught only: answer a stone at 1 with 7, which is opposite
    states = game.play(game.start(4), edges).states
    rows = {
        "observation": game.observe(states)[:1],
        "legal": game.legal(states)[:1],
        "policy": np.eye(9, dtype="f4")[[7]],
    }
    algorithm.replay.append(rows | {"target": np.float32([0])})
    for _ in range(60):
        algorithm.update(None)
    outputs = rig.learner.network.eval()(rig.learner.network.value_scale.new_tensor(game.observe(states)))
    assert outputs[:, :-1].argmax(1).tolist() == [7, 5, 3, 1]


@pytest.mark.parametrize("simulations", [0, 100])
@pytest.mark.parametrize("agent_starts", [True, False])
def test_tictactoe_never_loses_to_any_opponent_the_perfect_one_included(tictactoe, agent_starts, simulations):
    game, agent = make_game("tictactoe"), search_player(*searcher(load_policy(tictactoe), simulations))
    states, agents_turn = game.start(1), agent_starts
    while len(states):
        parents, actions = (np.arange(len(states)), agent(states)) if agents_turn else np.nonzero(game.legal(states))
        reached, reward, sign = game.play(states[parents], actions)
        assert agents_turn or not reward.any()
        states, agents_turn = reached[sign != 0], not agents_turn
