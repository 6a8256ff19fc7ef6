"""The figures that Sutton and Barto give."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from offbook.cli.figures import FIGURES, draw_figures, experiments
from offbook.core.errors import UserError
from offbook.envs.finite import blackjack_state, textbook_model
from offbook.learner import tabular


@pytest.fixture(scope="module")
def drawn(tmp_path_factory):
    """Each figure's results, and the folder of their files."""
    results, folder = {}, tmp_path_factory.mktemp("figures")
    with pytest.MonkeyPatch.context() as patch:
        for name in FIGURES.values():
            results[name] = getattr(experiments, name)(0)
            patch.setattr(experiments, name, lambda seed, name=name: results[name])
        return results, list(draw_figures([], folder, 0, "png"))


def steps_to_the_goal(task, policy):
    return -textbook_model(task).start @ tabular.evaluate_policy(textbook_model(task), policy)


@pytest.mark.slow
def test_the_figures_show_what_the_books_do(drawn):
    """They are one test, so that they are made once, however the tests are shared out."""
    found, files = drawn
    assert [file.stem for file in files] == list(FIGURES) and min(file.stat().st_size for file in files) > 10_000
    assert_allclose(found["optimal_gridworld"]["values"][:5], [21.98, 24.42, 21.98, 19.42, 17.48], atol=0.005)
    assert_allclose(found["policy_evaluation"]["∞"][0][:8], [0, -14, -20, -22, -14, -18, -20, -20])
    assert_allclose(found["policy_evaluation"]["2"][0][:3], [0, -1.75, -2])
    assert (found["blackjack_policy"]["policy"] != found["blackjack_policy"]["optimal"]).sum() <= 2
    ordinary, weighted = found["importance_sampling"].values()
    assert weighted[:5].mean() < ordinary[:5].mean() / 4 and max(ordinary[-1], weighted[-1]) < 0.002
    errors = {name: curve[-1] for name, curve in found["random_walk"]["errors"].items()}
    assert max(errors[name] for name in errors if "TD" in name) < min(errors[name] for name in errors if "MC" in name)
    assert (found["batch_updating"]["TD"][4:] < found["batch_updating"]["MC"][4:]).all()
    assert len(found["windy_gridworld"]["path"]) == 15 + 1 and 150 < len(found["windy_gridworld"]["ends"]) < 190
    (sarsa, safe), (q_learning, short) = found["cliff"].values()
    assert sarsa[300:].mean() == pytest.approx(-25, abs=4) and q_learning[300:].mean() == pytest.approx(-50, abs=4)
    assert len(safe) > len(short) == 13 + 1
    needed = [1 + np.argmax(lengths < 25) for lengths in found["dyna_maze"].values()]
    assert 22 <= needed[0] <= 30 and 4 <= needed[1] <= 6 and needed[2] == 3
    assert found["blocking_maze"]["Dyna-Q+"][-1] > found["blocking_maze"]["Dyna-Q"][-1]
    plus, plain = (
        1000 / (found["shortcut_maze"][n][-1] - found["shortcut_maze"][n][-1001]) for n in ("Dyna-Q+", "Dyna-Q")
    )
    assert plus < 14 and plain > 16  # steps in an episode: the shortcut takes 10, and the old way 16
    assert_allclose(found["semi_gradient_td"]["estimates"], found["semi_gradient_td"]["fixed point"], atol=0.03)
    assert_allclose(found["gradient_monte_carlo"]["estimates"], found["gradient_monte_carlo"]["true"], atol=0.13)
    slow, middle, fast = (curve[50:100].mean() for curve in found["mountain_car"].values())
    assert slow > middle > fast and fast < 160
    assert found["short_corridor"]["returns"]["α = 2^-13"][-200:].mean() > -13.5


def test_a_figure_is_found_by_any_likely_name(tmp_path):
    assert [path.name for path in draw_figures(["Figure 3.5", "fig_3.5", "3.5"], tmp_path, 0, "SVG")] == ["3.5.svg"]
    with pytest.raises(UserError, match=r"no figure '7\.2'"):
        next(draw_figures(["3.5", "7.2"], tmp_path, 0, "png"))


def test_example_5_4_exactly_and_by_each_kind_of_sampling():
    state, policy = blackjack_state(13, 2, True), experiments.sticking_at_20()
    model = textbook_model("blackjack").starting_at(state)
    assert tabular.evaluate_policy(model, policy)[state] == pytest.approx(-0.27720, abs=5e-6)
    for settings in ({}, {"behaviour": "uniform"}, {"behaviour": "uniform", "sampling": "ordinary"}):
        found = tabular.mc_prediction(model, policy, episodes=2_000_000, **settings)
        assert found.values[state] == pytest.approx(-0.27726, abs=0.006)


def test_example_6_4_batch_td_against_monte_carlo():
    episodes = [[(0, 0), (1, 0)], *[[(1, 1)]] * 6, [(1, 0)]]
    assert_allclose(tabular.batch_td(episodes), [0.75, 0.75])
    assert_allclose(tabular.batch_mc(episodes), [0, 0.75], atol=1e-12)


@pytest.mark.parametrize(("task", "steps"), [("windy-gridworld", 15), ("cliff", 13)])
def test_the_shortest_ways(task, steps):
    assert steps_to_the_goal(task, tabular.value_iteration(textbook_model(task)).policy) == pytest.approx(steps)


def test_example_8_1_the_maze_takes_14_steps():
    model = textbook_model("dyna-maze")
    assert model.start @ tabular.value_iteration(model).values == pytest.approx(0.95 ** (14 - 1))


def test_example_9_1_the_long_walk():
    assert_allclose(tabular.evaluate_policy(textbook_model("long-walk"))[[0, 249]], [-0.92196, -0.47270], atol=5e-6)


def test_example_13_1_the_short_corridor():
    best, model = 2 - np.sqrt(2), textbook_model("short-corridor")
    less, value, more = (tabular.evaluate_policy(model, [[1 - p, p]])[0] for p in (best - 0.001, best, best + 0.001))
    assert value == pytest.approx(-11.657, abs=5e-4) and less < value > more
    for baseline in (True, False):
        learned = tabular.reinforce(model, steps=5_000_000, actor_step_size=1e-5, baseline=baseline)
        assert learned.policy[0, 1] == pytest.approx(best, abs=0.02)
