"""Exact, tabular and linear methods. Numbers in brackets are sections of Sutton and Barto's second edition."""

from .exact import (
    Solution,
    action_values,
    evaluate_policy,
    on_policy_distribution,
    policy_iteration,
    return_variance,
    value_iteration,
)
from .functions import (
    actor_critic,
    dpg,
    dyna_q,
    dyna_q_plus,
    expected_sarsa,
    feature_matrix,
    learn,
    lstd,
    mc_control,
    mc_prediction,
    q_learning,
    q_planning,
    reinforce,
    sarsa,
    td,
)
from .inverse import Recovered, lp_irl, maxent_irl
from .projections import batch_mc, batch_td, best_weights, td_fixed_point, value_error
from .results import Learned

__all__ = [
    "Learned", "Recovered", "Solution", "action_values", "actor_critic", "batch_mc", "batch_td", "best_weights", "dpg",
    "dyna_q", "dyna_q_plus", "evaluate_policy", "expected_sarsa", "feature_matrix", "learn", "lp_irl", "lstd",
    "maxent_irl", "mc_control", "mc_prediction", "on_policy_distribution", "policy_iteration", "q_learning",
    "q_planning", "reinforce", "return_variance", "sarsa", "td", "td_fixed_point", "value_error", "value_iteration",
]  # fmt: skip
