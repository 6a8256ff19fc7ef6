"""What is MuZero's own. It also takes the suite in `test_algorithms`."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from rig import Rig
from test_algorithms import on
from test_search import arbitrary, losses_to_any_opponent

from offbook.actors import load_policy, planning
from offbook.actors.search import LearnedModel, NetworkModel, SearchSettings, search
from offbook.cluster import arena, evaluate, train
from offbook.core.chunks import Chunk, Stamp
from offbook.core.devices import CPU
from offbook.core.errors import UserError
from offbook.core.spaces import Observations
from offbook.core.world_model import Support
from offbook.envs.games import make_game, random_openings
from offbook.learner.trajectories import Trajectories
from offbook.learner.unrolling import as_steps, unroll


class StandIn:
    """In the place of an `Inference` with a learned model. A latent state is a number."""

    def __init__(self, actions, game):
        self.network = SimpleNamespace(
            architecture=SimpleNamespace(spaces=SimpleNamespace(game=game)), model=SimpleNamespace(actions=actions)
        )


class TrueRules(StandIn):
    def __init__(self, game, network):
        super().__init__(game.actions, True)
        self.game, self.judge, self.states = game, network, [None]  # 0 is any state past the end

    def row(self, state, again=0, reward=0):
        if state is None:
            return [0] * self.game.actions + [0, 0, reward, 0]
        self.states.append(state)
        *logits, value = self.judge(self.game.observe(state))[0]
        return [*np.where(self.game.legal(state)[0], logits, -np.inf), len(self.states) - 1, again, reward, value]

    def imagine(self, rows, actions):
        found = []
        for state, action in zip((self.states[int(row[-4])] for row in rows), actions, strict=True):
            reached, (reward,), (sign,) = (None, [0], [0]) if state is None else self.game.play(state, action[None])
            found.append(self.row(reached if sign else None, sign, reward))
        return np.float32(found)


@pytest.mark.parametrize("name", ["connect4", "tictactoe", "openspiel:mancala"])
@pytest.mark.parametrize("rule", ["puct", "gumbel"])
def test_with_the_true_rules_for_a_model_its_search_gives_alphazeros_visits(name, rule):
    game, rng = make_game(name), np.random.default_rng(0)
    network, roots = arbitrary(game, 0), random_openings(game, rng.integers(12, size=16), rng)
    settings, rules = SearchSettings(simulations=40, solve=False, rule=rule), TrueRules(game, network)
    rows = np.float32([rules.row(roots[at : at + 1]) for at in range(len(roots))])
    ours, theirs = (
        search(LearnedModel(rules, 1.0), rows, settings),
        search(NetworkModel(game, network), roots, settings),
    )
    assert_array_equal(ours.visits, theirs.visits)
    assert_allclose(ours.value, theirs.value, atol=1e-6)


class Bandit(StandIn):
    """Action a pays `pays[a]`, for ever."""

    def __init__(self, pays):
        super().__init__(len(pays), False)
        self.pays = np.float32(pays)

    def imagine(self, rows, actions):
        return np.hstack([np.zeros((len(rows), len(self.pays) + 2)), self.pays[actions, None], 0 * rows[:, :1]]).astype(
            np.float32
        )


@pytest.mark.parametrize("rule", ["puct", "gumbel"])
def test_values_of_any_size_are_searched_alike_and_only_the_root_has_a_mask(rule):
    settings, found = SearchSettings(simulations=50, rule=rule), []
    for scale in (1, 2**10, 2**-10):
        model = LearnedModel(Bandit(scale * np.array([1, 2, 5])), 0.5)
        found.append(
            search(model, model.roots_from(np.zeros((1, 7), np.float32), np.array([[1, 1, 0]], bool)), settings)
        )
        assert_array_equal(found[-1].visits, found[0].visits)
    assert found[0].moves.tolist() == [[0, 1]] and found[0].actions == 1
    assert found[0].q[0, 1] > 4  # the most that the legal two could give


@given(st.floats(-1e5, 1e5, width=32))
def test_the_bins_that_fit_a_number_best_have_it_as_their_mean(number):
    support, logits = Support(81, bounded=False), torch.zeros(81, requires_grad=True)
    shares = logits.softmax(0) - torch.autograd.grad(support.loss(logits, torch.tensor(number)), logits)[0]
    assert (shares > 1e-4).sum() <= 2
    assert support.mean(shares.clamp(min=1e-30).log()).item() == pytest.approx(number, rel=1e-3, abs=1e-3)


def unrolled(rows, positions, n_step, gamma):
    replay = Trajectories(Observations(shape=(1,), dtype="float32"), 100, CPU)
    replay.add(Chunk(Stamp(0, 0, 1, 1), 1, rows), np.ones(len(rows["start"])))
    return unroll(replay, np.array([1]), positions, n_step, gamma, 1.0, np.random.default_rng(0))


def games(reward, sign, value):
    count = len(sign)
    return as_steps(
        {
            "reward": np.float32(reward),
            "sign": np.float32(sign),
            "value": np.float32(value),
            "action": np.ones(count, int),
        }
        | {"observation": np.zeros((count, 1), np.float32), "moves": np.tile([1, -1], (count, 1))}
        | {"policy": np.tile(np.float32([1, 0]), (count, 1))},
        actions=2,
    )


def test_a_win_in_three_plies_has_values_of_alternate_signs_and_then_nothing():
    found = unrolled(games([0, 0, 1, -1], [-1, -1, 0, 0], [0.1, 0.2, 0.3, 0.4]), positions=5, n_step=9, gamma=1)
    assert found.value.tolist() == [[1, -1, 1, 0, 0]] and found.reward.tolist() == [[0, 0, 1, 0, 0]]
    assert found.known.all() and found.policy[0, :, 1].tolist() == [1, 1, 1, 0, 0]


def test_a_target_takes_the_searchs_value_after_n_steps_with_the_sign_of_who_moves_there():
    found = unrolled(games([0, 0, 0, 1], [1, -1, -1, 0], [0.1, 0.2, 0.3, 0.4]), positions=3, n_step=2, gamma=1)
    assert_allclose(found.value, [[-0.3, 0.4, -1]])


def test_past_a_time_limit_nothing_is_learned_and_before_it_the_last_value_counts():
    rows = games([1, 1], [1, 0], [7, 8])
    rows |= {"sign": np.float32([0, 1, 1]), "next_value": np.float32([0, 0, 4])}
    found = unrolled(rows, positions=4, n_step=5, gamma=0.5)
    assert found.value[0, :2].tolist() == [2.5, 3] and found.known.tolist() == [[1, 1, 0, 0]]


@pytest.mark.parametrize("reanalyse", [0, 8])
def test_reanalysis_renews_old_policies_and_large_errors_are_replayed_more(reanalyse):
    rig = Rig(**on("muzero", "Match") | {"reanalyse": reanalyse, "envs": 8, "rollout": 8}).rounds(20)
    replay = rig.learner.algorithm.replay
    first = np.flatnonzero(~replay.columns["start"][:100])  # from before any update
    worth = replay.columns["policy"][first, (replay.frames(first - 1)[:, 0] > 0).astype(int)].mean()
    assert worth > 0.8 if reanalyse else worth == pytest.approx(0.5)
    assert replay.priorities.max() > 2 * replay.priorities[replay.priorities > 0].min()


class Twice:
    """Move 0 keeps the turn and move 1 hands it over. Whoever makes the third move wins."""

    actions = 2

    def start(self):
        return 0, 0

    def player(self, state):
        return state[1]

    def legal(self, state):
        return [0, 1]

    def play(self, state, move):
        return state[0] + 1, state[1] ^ (move and state[0] < 2)

    def result(self, state):
        return 1 - 2 * state[1] if state[0] == 3 else None

    def observe(self, state):
        return np.eye(4)[state[0]]


def test_it_learns_who_moves_next_and_is_a_player_like_any_other(run):
    small = {
        "envs": 32,
        "search": {"simulations": 4, "sharpening": 0, "noise_weight": 1},
        "network": {"width": 32, "blocks": 1},
        "learning_starts": 1000,
    }
    small |= {
        "window": 1,
        "unroll": 2,
        "learning_rate": 0.01,
        "model": {"latent": 16, "dynamics": [32], "prediction": 32},
        "batch_size": 64,
        "replay_ratio": 4,
    }
    trained = run(env=Twice, algorithm="muzero", steps=4000, **small)
    agent = (policy := load_policy(trained)).agent
    assert agent.model.step(agent.model.roots(agent.game.start(2)), np.arange(2)).sign.tolist() == [1, -1]
    assert policy.move(simulations=20) == 0
    assert arena(trained, "random", games=4, simulations=8)["wins"] >= 2


@pytest.mark.slow
def test_its_tictactoe_never_loses_to_any_opponent(tmp_path):
    agent = load_policy(train("tictactoe-muzero", out=tmp_path, device="cpu")).agent
    assert [losses_to_any_opponent(agent.player(100), starts) for starts in (True, False)] == [0, 0]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"env": "Pendulum-v1"}, "Discrete actions, and these are Box"),
        ({"env": "openspiel:chess"}, "up to 512 .* 4,674. Use algorithm=alphazero"),
        ({"env": "tictactoe", "self_play.reuse": True}, "neither self_play.reuse"),
    ],
)
def test_what_does_not_fit_is_refused(run, settings, message):
    with pytest.raises(UserError, match=message):
        run(steps=1, algorithm="muzero", **settings)


def test_an_evaluation_in_an_environment_searches_as_much_as_it_is_told(run, monkeypatch):
    trained, counts = run("cartpole-muzero", steps=1, envs=2), set()
    search = planning.search
    monkeypatch.setattr(planning, "search", lambda *given: counts.add(given[2].simulations) or search(*given))
    for simulations in (0, 3, None):
        evaluate(trained, episodes=1, simulations=simulations, max_episode_steps=2)
    assert counts == {3, load_policy(trained).snapshot.policy["search"]["simulations"]}
