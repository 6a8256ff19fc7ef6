"""The search, self-play and the arena, on real games and on tiny ones written as tables."""

import functools
import importlib
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rig import Rig

from offbook.actors import load_policy
from offbook.actors.arena import play_match, search_player
from offbook.actors.search import Forest, NetworkModel, RolloutModel, SearchSettings, gumbel, search
from offbook.actors.selfplay import SelfPlay
from offbook.core.inference import Inference
from offbook.core.networks import Architecture, Network
from offbook.core.plans import Assignment
from offbook.core.settings import NetworkSettings
from offbook.envs.games import Outcome, game_spaces, make_game, random_openings
from offbook.envs.games.own import OwnGame
from offbook.learner.algorithms.alphazero import value_targets


def by_action(found, values, game):
    full = np.zeros((len(values), game.actions + 1), values.dtype)
    np.put_along_axis(full, found.moves, values, 1)
    return full[:, :-1]


class TableGame:
    """`table[state][action]` is (next state, reward, sign)."""

    players = 2

    def __init__(self, table, max_moves=10):
        self.table, self.actions, self.max_moves = np.array(table), len(table[0]), max_moves

    def start(self, count):
        return np.zeros(count, np.int64)

    def play(self, states, actions):
        reached, reward, sign = self.table[states, actions].T
        return Outcome(reached, reward.astype(np.float32), sign.astype(np.float32))

    def legal(self, states):
        return np.ones((len(states), self.actions), bool)

    def moves(self, states):
        return None

    def observe(self, states):
        return states.astype(np.uint8).reshape(-1, 1, 1, 1)


def constant(*outputs):
    return lambda seen: np.tile(np.float32(outputs), (len(seen), 1))


def arbitrary(game, seed):
    """A network whose outputs for a position do not depend on what else is in the batch."""
    weights = np.random.default_rng(seed).integers(-99, 99, (game.observe(game.start(1)).size, game.actions + 1))
    return lambda seen: np.sin(seen.reshape(len(seen), -1) @ weights + np.arange(game.actions + 1)).astype(np.float32)


def self_play(game, network, moves, search=(), **settings):
    player = SelfPlay(game, Assignment(1, 0, range(64), 128), np.random.default_rng(0))
    description = {"search": {"simulations": 8} | dict(search), "self_play": settings}
    rows = [next(player.collect(network, description))[1] for _ in range(moves)]
    return {name: np.concatenate([part[name] for part in rows]) for name in rows[0]}


class Node:
    """PUCT as one would first write it."""

    def __init__(self, model, state):
        _, moves, logits, (value,) = model.evaluate(state)
        self.model, self.state, self.visits, self.total = model, state, 1, float(value)
        weights = dict(zip(moves, map(math.exp, logits), strict=True))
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


@pytest.fixture
def one_leaf_at_a_time(monkeypatch):
    monkeypatch.setattr(importlib.import_module(search.__module__), "LEAVES", 1)


@pytest.mark.parametrize("name", ["connect4", "tictactoe", "openspiel:mancala"])
@pytest.mark.parametrize("seed", range(8))
def test_the_batched_search_visits_as_a_plain_one_does_also_when_it_keeps_its_trees(name, seed, one_leaf_at_a_time):
    game, rng = make_game(name), np.random.default_rng(seed)
    model, roots = NetworkModel(game, arbitrary(game, seed)), random_openings(game, rng.integers(12, size=3), rng)
    settings = SearchSettings(simulations=30, c_puct=1.5, first_play_reduction=0.2, solve=False, sharpening=0)
    forest, nodes = Forest(roots), [Node(model, roots[i : i + 1]) for i in range(3)]
    for _ in range(3):
        found = search(model, roots, settings, forest=forest)
        for node, visits, policy in zip(nodes, by_action(found, found.visits, game), found.policy, strict=True):
            for _ in range(30):
                node.simulate()
            assert visits.tolist() == [node.n.get(action, 0) for action in range(game.actions)]
            assert policy.max() == pytest.approx(visits.max() / visits.sum())
        reached, _, sign = game.play(roots, found.actions)
        roots[sign != 0] = reached[sign != 0]
        forest.descend(np.where(sign != 0, found.best, -1))
        nodes = [node.children.get(move) or Node(model, node.state) for node, move in zip(nodes, found.actions)]  # noqa: B905


def test_one_position_alone_has_its_leaves_evaluated_together_and_every_simulation_counted():
    game, batches = make_game("connect4"), []
    network = arbitrary(game, 0)
    model = NetworkModel(game, lambda seen: batches.append(len(seen)) or network(seen))
    found = search(model, root := game.start(1), SearchSettings(simulations=600), forest=(forest := Forest(root)))
    assert found.visits.sum() == found.simulations == 600 and len(batches) < 150 and max(batches) <= 16
    assert not forest.edges["waiting"][0, : forest.sizes["edges"][0]].any()


def test_sequential_halving_follows_the_papers_schedule():
    """200 simulations give 16 moves 3 visits each, then 8 of them 6 more, 4 of them 12, and 2 the rest."""
    game = TableGame([[(0, 0, -1)] * 20])
    settings = SearchSettings(simulations=200, rule="gumbel", candidates=16)
    found = search(NetworkModel(game, constant(*[0] * 21)), game.start(1), settings, np.random.default_rng(0))
    assert sorted(found.visits[0]) == [0] * 4 + [3] * 8 + [9] * 4 + [21] * 2 + [49] * 2
    assert gumbel.schedule(4, 8)[4].tolist() == [0, 0, 0, 0, 1, 1, 2, 2]


@given(seed=st.integers(0, 2**32))
def test_gumbel_search_improves_on_the_prior_with_two_simulations(seed):
    rng = np.random.default_rng(seed)
    worth, logits = rng.uniform(-0.9, 0.9, 5), rng.normal(size=5)
    game = TableGame([[(1 + move, 0, 1) for move in range(5)]] * 6)
    network = lambda seen: np.float32([[*logits, worth[state - 1]] for state in seen.ravel().astype(int)])  # noqa: E731
    settings = SearchSettings(simulations=2, rule="gumbel", sharpening=25)
    found = search(NetworkModel(game, network), game.start(2000), settings, rng)
    assert worth[found.actions].mean() > np.exp(logits) @ worth / np.exp(logits).sum() - 0.03
    blind = search(NetworkModel(game, network), game.start(2000), settings.model_copy(update={"sharpening": 0}), rng)
    assert np.bincount(blind.actions, minlength=5) / 2000 == pytest.approx(blind.policy[0], abs=0.05)


def test_a_chess_tree_has_edges_for_legal_moves_alone_and_their_logits_are_the_whole_networks():
    game = make_game("openspiel:chess")
    small = NetworkSettings(kind="resnet", blocks=1, width=8, hidden=(16,))
    architecture = Architecture(spaces=game_spaces(game), network=small, head="actor-critic")
    (network := Inference(architecture)).load(Network(architecture).state_dict())
    roots = random_openings(game, np.arange(20), np.random.default_rng(0))
    sparse, dense = (NetworkModel(game, call).evaluate(roots) for call in (network, network.__call__))
    assert network.wide_head is not None and all(map(functools.partial(np.allclose, atol=1e-5), sparse, dense))
    search(NetworkModel(game, network), roots, SearchSettings(simulations=30), forest=(forest := Forest(roots)))
    assert forest.edges.shape[1] < 31 * 80


def test_uct_tries_every_move_before_any_twice():
    game, settings = make_game("connect4"), SearchSettings(simulations=7, rule="uct")
    assert (search(RolloutModel(game, np.random.default_rng(0)), game.start(20), settings).visits == 1).all()


@functools.cache
def perfect(state):
    """The value of each legal move in tic-tac-toe."""
    game, states = make_game("tictactoe"), np.array([state])
    values = {}
    for action in np.flatnonzero(game.legal(states)[0]):
        (reached,), (reward,), (sign,) = game.play(states, np.array([action]))
        values[action] = reward + (sign and sign * max(perfect(tuple(reached)).values()))
    return values


@pytest.mark.parametrize("count", [1, 200])
def test_proofs_are_the_minimax_values_whatever_the_network_thinks(count):
    game, rng = make_game("tictactoe"), np.random.default_rng(0)
    roots = random_openings(game, 4 + np.arange(count) % 5, rng)
    found = search(NetworkModel(game, arbitrary(game, 0)), roots, SearchSettings(simulations=5000, c_puct=20))
    for root, policy, value in zip(roots, by_action(found, found.policy, game), found.value, strict=True):
        values = perfect(tuple(root))
        assert {values[action] for action in np.flatnonzero(policy)} == {max(values.values())}
        assert value == pytest.approx(max(values.values()), abs=0.01)


@pytest.mark.parametrize("solve", [True, False])
def test_a_win_by_moving_twice_is_worth_one(solve):
    game = TableGame([[(1, 0, -1), (1, 0, 1)], [(0, 1, 0), (0, 1, 0)]])  # whoever moves in state 1 wins
    found = search(NetworkModel(game, constant(0, 0, 0)), game.start(1), SearchSettings(simulations=200, solve=solve))
    assert found.policy.argmax() == 1 and found.value[0] == pytest.approx(1, abs=0.01)


class Endless:
    actions, max_moves = 2, 6

    def start(self):
        return np.zeros(7, np.uint8)

    def player(self, state):
        return state[0] % 2

    def legal(self, state):
        return [0, 1]

    def play(self, state, move):
        state[0] += 1
        state[state[0]] = move  # which fails past the limit
        return state

    def result(self, state):
        return None

    def observe(self, state):
        return state


def test_a_game_that_loops_is_searched_and_played_in_bounded_time_and_is_a_draw():
    game = OwnGame(Endless, {})
    model = NetworkModel(game, constant(0, 0, 0.3))
    found = search(model, game.start(2), SearchSettings(simulations=3000, c_puct=20))
    assert (
        found.simulations < 6000 and not found.value.any() and not game.rollout(game.start(1), np.random.default_rng(0))
    )
    games = self_play(game, model.network, 6, opening_moves=0)
    assert games["sign"].tolist() == [-1, -1, -1, -1, -1, 0] * 64
    assert value_targets(games, 1) == pytest.approx(0, abs=1e-6)
    player = search_player(model, SearchSettings())
    assert play_match(game, player, player, 4, np.random.default_rng(0)).tolist() == [0.5] * 4


@pytest.mark.parametrize("simulations", [0, 20])
@pytest.mark.parametrize("logit", [-1e30, -np.inf])
def test_no_prior_on_any_legal_move_still_gives_a_legal_policy(logit, simulations):
    game = make_game("tictactoe")
    root = game.play(game.start(1), np.array([0])).states
    found = search(NetworkModel(game, constant(50, *[logit] * 8, 0)), root, SearchSettings(simulations=simulations))
    assert 0 not in found.moves and found.policy.sum() == pytest.approx(1) and np.isfinite(found.value).all()


def test_with_no_simulations_the_search_is_the_network():
    game = TableGame([[(0, 0, -1)] * 2])
    found = search(NetworkModel(game, constant(0, math.log(3), -0.4)), game.start(1), SearchSettings(simulations=0))
    assert (found.policy[0].tolist(), found.value[0]) == (pytest.approx([0.25, 0.75]), pytest.approx(-0.4))


def test_trees_grow_where_positions_have_more_moves_than_the_root():
    game = TableGame([[(1, 0, 1)] * 100, [(1, 0, -1)] * 99 + [(0, 1, 0)]])
    game.legal = lambda states: (states[:, None] == 1) | (np.arange(100) < 2)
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
    stones, goes_on = games["observation"][:, :2].sum((1, 2, 3)).astype(int), games["sign"] != 0
    assert (np.diff(stones)[goes_on[:-1]] == 1).all() and not goes_on[-1]
    assert not games["reward"][goes_on].any() and not games["policy"][games["moves"] < 0].any()
    assert ((games["reward"] == 1) | (stones == 8))[~goes_on].all()


def first_rows(games):
    return np.flatnonzero(np.roll(games["sign"], 1) == 0)


def test_restarts_begin_games_later_in_play():
    game = make_game("connect4")
    plain, restarted = (self_play(game, arbitrary(game, 0), 50, opening_moves=0, restarts=share) for share in (0, 0.5))
    stones = [games["observation"][first_rows(games), :2].sum((1, 2, 3)) for games in (plain, restarted)]
    assert not stones[0].any() and 0.2 < (stones[1] > 0).mean() < 0.7 and stones[1].max() > 8


def test_a_player_resigns_only_what_games_played_out_show_to_be_hopeless():
    """Move 0 keeps a game level, move 1 loses it four plies later, and each is as likely."""
    level, doomed = [[(0, 0, -1), (1, 0, -1)]], [[(n + 1, 0, -1)] * 2 for n in (1, 2, 3, 4)] + [[(0, 1, 0)] * 2]
    game, search = TableGame(level + doomed, max_moves=150), {"simulations": 2, "sharpening": 0, "solve": False}
    network = lambda seen: np.float32([[0, 0, state and (0.9 if state % 2 else -0.9)] for state in seen.ravel()])  # noqa: E731
    games = self_play(game, network, 150, search, opening_moves=0, resignation=True)
    resigned = games["observation"].ravel()[games["reward"] == -1]
    assert set(resigned) <= {2, 4} and len(resigned) > 5 * (games["reward"] == 1).sum() / 4 > 0
    assert not (self_play(game, network, 150, search, opening_moves=0)["reward"] == -1).any()


def test_of_very_many_legal_moves_a_row_keeps_those_that_the_search_likes():
    game = TableGame([[(0, 0, 0)] * 600])
    games = self_play(game, constant(*[0] * 599, 9, 0), 1, {"solve": False})
    assert games["moves"].shape == (64, 256) and (games["moves"][:, 0] == 599).all()
    assert games["policy"].sum(1) == pytest.approx(1) and len(np.unique(games["moves"])) == 600


def test_the_learner_turns_the_policy_with_the_board(device):
    rig = Rig(
        env="tictactoe", algorithm="alphazero", device=device, batch_size=64, learning_rate=0.01, network={"width": 32}
    )
    game, algorithm = make_game("tictactoe"), rig.learner.algorithm
    edges = np.array([1, 3, 5, 7])  # taught only: answer a stone at 1 with 7, which is opposite
    states = game.play(game.start(4), edges).states
    rows = {
        "observation": game.observe(states)[:1],
        "moves": np.int32([[0, 2, 3, 4, 5, 6, 7, 8, -1]]),
        "policy": np.eye(9, dtype="f4")[[6]],
    }
    algorithm.replay.append(rows | {"target": np.float32([0])})
    for _ in range(60):
        algorithm.update(None)
    outputs = rig.learner.network.eval()(rig.learner.network.value_scale.new_tensor(game.observe(states)))
    assert outputs[:, :-1].argmax(1).tolist() == [7, 5, 3, 1]


def losses_to_any_opponent(agent, agents_turn):
    game, losses = make_game("tictactoe"), 0
    states = game.start(1)
    while len(states):
        parents, actions = (
            (np.arange(len(states)), agent(states, [])) if agents_turn else np.nonzero(game.legal(states))
        )
        reached, reward, sign = game.play(states[parents], actions)
        losses += 0 if agents_turn else reward.sum()
        states, agents_turn = reached[sign != 0], not agents_turn
    return losses


@pytest.mark.parametrize("simulations", [0, 100])
@pytest.mark.parametrize("agent_starts", [True, False])
def test_tictactoe_never_loses_to_any_opponent_the_perfect_one_included(tictactoe, agent_starts, simulations):
    assert not losses_to_any_opponent(load_policy(tictactoe).agent.player(simulations), agent_starts)
