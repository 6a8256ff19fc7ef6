import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from rig import Rig, weights_of

from offbook.actors import load_policy
from offbook.actors.search.rollout_policies import rollout_policy
from offbook.cluster import arena, resume, train
from offbook.core.errors import UserError
from offbook.core.packing import pack, unpack
from offbook.envs.games import make_game, random_openings, symmetries
from offbook.envs.games.go import _HISTORY, _MOVES, Go
from offbook.envs.games.go_patterns import guided_rollouts, move_features, patterns
from offbook.envs.games.notation import follow
from offbook.learner.algorithms import alphago, source_of

SMALL = {
    "env": "tictactoe",
    "algorithm": "alphago",
    "network": {"kind": "residual-mlp", "width": 32, "blocks": 1, "hidden": [], "levels": 0},
    "batch_size": 64,
    "threads": 1,
}


@pytest.fixture(scope="module")
def records(tmp_path_factory):
    path = tmp_path_factory.mktemp("records") / "games.txt"
    arena("rollouts:12", "rollouts:12", games=600, env="tictactoe", record=path)
    return path


@pytest.fixture(scope="module")
def trained(records, tmp_path_factory):
    stages = {
        "supervised.updates": 200,
        "improving.games": 10_000,
        "improving.learning_rate": 3e-3,
        "valuing.games": 5000,
    }
    return train(out=tmp_path_factory.mktemp("alphago"), records=records, actors=0, device="cpu", **SMALL | stages)


def test_each_stage_has_its_figure_and_the_run_ends_with_the_last(trained):
    stages, last = [row["stage"] for row in trained.metrics], trained.metrics[-1]
    assert stages == sorted(stages) and trained.summary["stopped_by"] == "its last stage"
    assert last["accuracy"] > 0.35 and last["rollout_accuracy"] > 0.3 and last["records"] == 600
    assert last["improved_score"] > 0.6 and last["value_error"] < 0.65 and last["search_score"] >= 0.5


def test_the_value_is_for_the_player_to_move_and_a_leaf_mixes_it_with_a_rollout(trained):
    policy = load_policy(trained)
    game = policy.agent.game
    states = follow(game, [[4, 1, 0, 8, 6, 3], [4, 1, 0, 8, 6]]).states  # X wins at once; O cannot stop that
    values = policy.value(game.observe(states))
    assert values[0] > 0.5 and values[1] < -0.2
    mixed = {mix: policy.agent_in(game, {"mix": mix}).model.evaluate(states).value for mix in (0, 0.25, 1)}
    assert_allclose(mixed[0], values, atol=1e-5)
    assert_allclose(mixed[0.25], 0.75 * mixed[0] + 0.25 * mixed[1], atol=1e-6)
    assert set(mixed[1]) <= {-1, 0, 1}


def test_a_player_in_the_arena_has_settings_of_its_own(trained):
    run = trained.path
    assert arena(f"{run},simulations=0,priors=improved", f"{run},simulations=0", games=40)["mean"] >= 0.5
    assert arena(f"{run},mix=1", f"{run},simulations=0", games=40, simulations=200)["mean"] > 0.5
    for option, message in {"mix=2": "mix=2 is not valid", "lambda=1": "no setting 'lambda'"}.items():
        with pytest.raises(UserError, match=message):
            arena(f"{run},{option}", "random")


def test_its_supervised_network_starts_an_alphazero_run(trained, run):
    started = run(env="tictactoe", algorithm="alphazero", start_from=trained.path, games=4, steps=10)
    theirs, ours = (load_policy(one).snapshot.weights for one in (trained, started))
    assert "head.weight" in ours and all((weight == theirs[name]).all() for name, weight in ours.items())


QUICK = SMALL | {
    "supervised.updates": 4,
    "improving.games": 96,
    "valuing.games": 128,
    "games": 32,
    "searching.games": 2,
}


@pytest.mark.parametrize("stage", ["supervised", "improving", "valuing"])
def test_a_learner_restored_in_any_stage_makes_the_updates_that_the_original_does(records, stage):
    rig = Rig(records=[str(records)], **QUICK)
    original, restored = rig.learner, rig.new_learner()
    original.staged.begin(alphago.inputs(rig.job.settings))
    updates = 0
    while updates < 2 or not original.staged.busy:
        before = original.tally.updates, original.algorithm.stage
        original.step() or rig.play()
        updates += original.tally.updates > before[0] and before[1] == stage
    state, (first, last) = unpack(pack(original.state())), original.replayed
    restored.prepare_refill(state)
    for position in range(first, last + 1):
        restored.add(position, rig.log[position - 1])
    restored.load(state)
    assert restored.algorithm.stage == stage
    while not original.limit_reached:
        original.step() or rig.play()
    for position, chunk in enumerate(rig.log[last:], last + 1):
        restored.intake.receive(position, chunk)
    while not restored.limit_reached:
        assert restored.step()
    assert_array_equal(weights_of(restored.network), weights_of(original.network))


@pytest.mark.slow
def test_go_is_resumed_without_its_records_and_bad_ones_are_counted(run, tmp_path, caplog):
    board = {"env": "go", "env_args": {"size": 5, "komi": 0.5}}
    arena("random", "random", games=4, record=tmp_path / "games/good.sgf", **board)
    (tmp_path / "games/bad.sgf").write_text("(;SZ[9];B[aa])")
    settings = QUICK | board | {"network": {"blocks": 1, "width": 8}, "games": 64, "searching.simulations": 2}
    (copy := tmp_path / "my_alphago.py").write_text(source_of("alphago").read_text())
    stopped = run("go9-alphago", records=tmp_path / "games", steps=100, **settings | {"algorithm": copy})
    assert "bad.sgf has a board of size 9, not 5" in caplog.text and stopped.summary["stage"] == 1
    with pytest.raises(UserError, match="not yet trained"):
        arena(f"{stopped.path},mix=0", "random")
    (tmp_path / "games").rename(tmp_path / "gone")
    summary = resume(resume(stopped, stop=None)).summary
    for change in ({"records": tmp_path / "gone"}, {"supervised.updates": 9}):
        with pytest.raises(UserError, match="cannot change"):
            resume(stopped, **change)
    assert summary["best_checkpoint"] == f"checkpoints/{load_policy(stopped).checkpoint.path.name}"
    assert (summary["stopped_by"], summary["records"], summary["bad_records"]) == ("its last stage", 4, 1)
    with pytest.raises(UserError, match="cannot be read: No such file"):
        run(records=tmp_path / "games", steps=1, **settings)
    with pytest.raises(UserError, match="Give records=PATH"):
        run("go9-alphago", steps=1)


@pytest.mark.slow
def test_it_trains_through_ray(records, run):
    summary = run(records=records, steps=10**6, actors=2, dashboard=False, **QUICK).summary
    assert summary["stopped_by"] == "its last stage" and summary["replay_size"] > 50


def test_a_go_moves_features_turn_with_the_board_and_are_alike_for_both_colours():
    game, rng = Go(7), np.random.default_rng(0)
    line, state = [], game.start(1)
    for _ in range(24):
        line.append(int(rng.choice(np.flatnonzero(game.legal(state)[0, :-1]))))
        state = game.play(state, np.array(line[-1:])).states
    features, legal = move_features(state, 7, patterns())[0], game.legal(state)[0]
    assert len(np.unique(features[legal, 0])) > 5
    for turn in symmetries(game):
        turned = follow(game, [[49, *turn.actions.argsort()[line].tolist()]]).states  # after a pass, colours change
        assert_array_equal(move_features(turned, 7, patterns())[0], features[turn.actions])


@pytest.mark.parametrize("name", ["go", "connect4"])
def test_rollouts_with_no_weights_are_the_random_ones_and_with_weights_follow_them(name):
    game, rng = Go(5, komi=0.5) if name == "go" else make_game(name), np.random.default_rng(0)
    policy, state = rollout_policy(game), random_openings(game, np.array([7]), rng)
    states = state.repeat(3000, 0)
    assert policy.play(np.zeros(policy.size, np.float32), states, rng).mean() == pytest.approx(
        game.rollout(states, rng).mean(), abs=0.1
    )

    weights = torch.from_numpy(rng.normal(0, 1 if name == "go" else 5, policy.size).astype(np.float32))
    results, side, going = [], 1, states[:1500]
    while len(going):
        allowed = game.sensible(going)
        if name == "go":
            allowed[:, -1] = ~allowed[:, :-1].any(1)
        scores = np.where(allowed, policy.logits(weights, going).numpy() + rng.gumbel(size=allowed.shape), -np.inf)
        going, reward, sign = game.play(going, scores.argmax(1))
        results, going, side = [*results, *side * reward[sign == 0]], going[sign != 0], -side
    assert policy.play(weights.numpy(), states, rng).mean() == pytest.approx(np.mean(results), abs=0.1)


def test_no_rollout_begins_by_taking_a_ko_back():
    game, rng = Go(5), np.random.default_rng(0)
    state = follow(game, [["B4", "C4", "A3", "B3", "B2", "C2", "E5", "D3", "C3"]]).states
    odds, ko = np.ones(rollout_policy(game).size), game.labels.index("B3")
    odds[move_features(state, 5, patterns())[0, ko, 1]] = 1e6
    assert not game.legal(state)[0, ko]
    state[0, _HISTORY + 47], state[0, _MOVES] = (
        state[0, _HISTORY + 7],
        49,
    )  # the history, as if the next move were the game's last
    guided_rollouts(played := state.repeat(50, 0), 5, 0.5, odds, patterns(), rng)
    assert not game.observe(played)[:, 0, 2, 1].any()
