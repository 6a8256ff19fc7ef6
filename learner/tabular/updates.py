"""Every update, written once, for linear features: a table is the one-hot case. Sections are Sutton and Barto's.

This is compiled, and allocates nothing. Its arrays then need no reference counts, which would cost more than an update.
"""

import math
from typing import Any

import numpy as np

from ...core.compiling import inlined
from .arrays import ACTOR_CRITIC, DIVERGED, DPG, EXPECTED, LSTD, MONTE_CARLO, REINFORCE, SARSA, TD, Agent


@inlined
def uniform(now: Any) -> float:
    """In [0, 1), by SplitMix64, whose whole state is one number that a checkpoint can hold."""
    now.random += np.uint64(0x9E3779B97F4A7C15)
    bits = (now.random ^ (now.random >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.int64((bits ^ (bits >> np.uint64(31))) >> np.uint64(11)) * 2.0**-53


@inlined
def estimate(agent: Agent, row: int, column: int) -> float:
    total = 0.0
    for i in range(agent.sight.index.shape[1]):
        total += agent.weights[agent.sight.index[row, i], column] * agent.sight.value[row, i]
    return total


@inlined
def nudge(agent: Agent, row: int, column: int, amount: float) -> None:
    """w += amount × x"""
    if not abs(amount) < DIVERGED:
        agent.now[0].diverged = 1
        return
    for i in range(agent.sight.index.shape[1]):
        agent.weights[agent.sight.index[row, i], column] += amount * agent.sight.value[row, i]


@inlined
def learn(agent: Agent, row: int, column: int, target: float, weight: float) -> float:
    """w += step size × weight × (target - w·x) x, which is the (semi-)gradient step of 9.3. Returns the error."""
    now, error = agent.now[0], target - estimate(agent, row, column)
    step = now.step_size * weight
    if agent.rule.step_size == 0 and weight > 0:
        agent.counts[agent.sight.index[row, 0], column] += weight
        step = weight / agent.counts[agent.sight.index[row, 0], column]
    elif weight > 1:  # an importance ratio can be so large that the step would pass its target
        length = 0.0
        for i in range(agent.sight.index.shape[1]):
            length += agent.sight.value[row, i] ** 2
        step = min(step, max(now.step_size, 1 / length))
    nudge(agent, row, column, step * error)
    now.updates += 1
    return error


@inlined
def look(agent: Agent, row: int) -> tuple[float, float]:
    """Puts each action's estimate in scratch[0], at minus infinity if it is illegal. Returns the best, and the mean."""
    best, total, count = -np.inf, 0.0, 0
    for action in range(agent.scratch.shape[1]):
        legal, value = agent.sight.legal[row, action], estimate(agent, row, action * (agent.weights.shape[1] > 1))
        agent.scratch[0, action] = value if legal else -np.inf
        best, total, count = max(best, agent.scratch[0, action]), total + value * legal, count + legal
    return best, total / count


@inlined
def weigh(agent: Agent, row: int, given: np.ndarray, epsilon: float) -> None:
    """Puts a policy in scratch[1]: the given one, a softmax, or epsilon-greedy with ties shared evenly."""
    scratch, actions = agent.scratch, agent.scratch.shape[1]
    if len(given):
        for action in range(actions):
            scratch[1, action] = given[row, action]
        return
    best, total, legal = look(agent, row)[0] if epsilon < 1 else scratch[0, 0], 0.0, 0
    softmax = agent.rule.method in (ACTOR_CRITIC, REINFORCE)
    for action in range(actions):
        scratch[1, action] = math.exp(scratch[0, action] - best) if softmax else 1.0 * (scratch[0, action] == best)
        total, legal = total + scratch[1, action], legal + agent.sight.legal[row, action]
    greedy, spread = (1 - epsilon) / total, epsilon / legal
    for action in range(actions):
        scratch[1, action] = greedy * scratch[1, action] + spread * agent.sight.legal[row, action]


@inlined
def target_epsilon(agent: Agent) -> float:
    return agent.rule.target_epsilon if agent.rule.target_epsilon >= 0 else agent.now[0].epsilon


@inlined
def worth(agent: Agent, row: int) -> float:
    """A state's value under the target policy."""
    if not agent.rule.action_values:
        return estimate(agent, row, agent.weights.shape[1] - 1)
    if len(agent.sight.target):
        total = 0.0
        for action in range(agent.scratch.shape[1]):
            total += agent.sight.target[row, action] * estimate(agent, row, action)
        return total
    best, mean = look(agent, row)
    return best + target_epsilon(agent) * (mean - best)


@inlined
def importance(agent: Agent, row: int, action: int, chance: float) -> float:
    """The target policy's probability of an action, over the `chance` that it had. 0 stands for the same policy."""
    if chance == 0:
        return 1.0
    weigh(agent, row, agent.sight.target, target_epsilon(agent))
    return agent.scratch[1, action] / chance


@inlined
def act(agent: Agent, row: int, at_random: bool) -> None:
    now, scratch, behaviour = agent.now[0], agent.scratch, agent.sight.behaviour
    now.row = row
    if agent.rule.method == DPG:
        for i in range(scratch.shape[1]):
            normal = math.sqrt(-2 * math.log(1 - uniform(now))) * math.cos(2 * math.pi * uniform(now))
            scratch[1, i] = agent.rule.noise * normal
            scratch[0, i] = estimate(agent, row, i) + scratch[1, i]
        return
    action = 0
    if scratch.shape[1] > 1:
        given = behaviour if len(behaviour) else agent.sight.target
        weigh(agent, row, given[: 0 if at_random else len(given)], 1.0 if at_random else now.epsilon)
        drawn, below = uniform(now) * (1 - 1e-12), 0.0  # so that rounding never leads past the last legal action
        for other in range(scratch.shape[1] - 1):
            below += scratch[1, other]
            action += below <= drawn
        off_policy = len(behaviour) > 0 or agent.rule.target_epsilon >= 0
        now.chance = scratch[1, action] if off_policy else 0.0
    now.action = action


@inlined
def climb(agent: Agent, row: int, action: int, advantage: float) -> None:
    """θ += step size × advantage × ∇ log π(action), for the softmax π in scratch[1] (13.3)."""
    for other in range(agent.scratch.shape[1]):
        slope = (other == action) - agent.scratch[1, other]
        nudge(agent, row, other, agent.now[0].actor_step_size * advantage * slope)


@inlined
def deterministic_gradient(agent: Agent, row: int, target: float) -> None:
    """COPDAC-Q, of Silver and others (2014). The columns are θ, w and v, and Q(s, a) = (a - θ·x)·(w·x) + v·x."""
    now, size = agent.now[0], agent.scratch.shape[1]
    for i in range(size):
        agent.scratch[0, i] = estimate(agent, row, size + i)
        target -= agent.scratch[1, i] * agent.scratch[0, i]
    error = learn(agent, row, 2 * size, target, 1.0)
    spread = size * agent.rule.noise**2  # so that w learns as fast as v, however small the noise
    for i in range(size):
        nudge(agent, row, i, now.actor_step_size * agent.scratch[0, i])
        nudge(agent, row, size + i, now.step_size * error * agent.scratch[1, i] / spread)


@inlined
def accumulate(agent: Agent, row: int, reward: float, discount: float, after: int, weight: float) -> None:
    """A += x (x - discount × x')ᵀ and b += reward × x (9.8)."""
    index, value = agent.sight.index, agent.sight.value
    for i in range(index.shape[1]):
        share = weight * value[row, i]
        agent.system[index[row, i], -1] += share * reward
        for j in range(index.shape[1]):
            agent.system[index[row, i], index[row, j]] += share * value[row, j]
            agent.system[index[row, i], index[after, j]] -= share * discount * value[after, j]
    agent.now[0].updates += 1


@inlined
def record(agent: Agent, reward: float) -> None:
    now = agent.now[0]
    step = agent.tape[now.length - 1]
    step.row, step.action, step.reward, step.chance, step.first = now.row, now.action, reward, now.chance, 1
    if agent.rule.first_visit:
        feature, column = agent.sight.index[now.row, 0], now.action * agent.rule.action_values
        step.first = agent.visited[feature, column] <= now.episodes
        agent.visited[feature, column] = now.episodes + 1


@inlined
def monte_carlo(agent: Agent, tail: float) -> None:
    """Learns from the tape's returns (5.1 to 5.7). `tail` is the value of the state in which it was cut short."""
    rule, total, ratio = agent.rule, tail, 1.0
    for t in range(agent.now[0].length - 1, -1, -1):
        step = agent.tape[t]
        total = step.reward + rule.gamma * total
        if not rule.action_values:
            ratio *= importance(agent, step.row, step.action, step.chance)
        if step.first:
            target, weight = (total, ratio) if rule.weighted else (ratio * total, 1.0)
            learn(agent, step.row, step.action * rule.action_values, target, weight)
        if rule.action_values:  # an action's own value does not depend on its chance
            ratio *= importance(agent, step.row, step.action, step.chance)


@inlined
def reinforce(agent: Agent, tail: float) -> None:
    """13.3 and, with a baseline, 13.4."""
    now, total = agent.now[0], tail
    for t in range(now.length - 1, -1, -1):
        total = agent.tape[t].reward = agent.tape[t].reward + agent.rule.gamma * total
    for t in range(now.length):
        step = agent.tape[t]
        advantage = learn(agent, step.row, agent.weights.shape[1] - 1, step.reward, 1.0)
        weigh(agent, step.row, agent.sight.target, 0.0)
        climb(agent, step.row, step.action, advantage if agent.rule.baseline else step.reward)


@inlined
def remember(agent: Agent, row: int, action: int, reward: float, after: int) -> None:
    """Counts an outcome in Dyna's model, after earlier ones have lost `forgetting` of their weight."""
    now, memory, kept = agent.now[0], agent.memory, 1 - agent.rule.forgetting
    pair, found = memory.pairs[row, action], 0
    if not pair.first:
        memory.tried[now.pairs] = row << 32 | action
        now.pairs += 1
    place = pair.first
    while place:
        outcome = memory.outcomes[place]
        outcome.weight *= kept if pair.weight else 0.0
        found = place if outcome.row == after or (not found and not outcome.weight) else found
        place = outcome.next
    if not found:
        now.outcomes += 1
        found = now.outcomes
        memory.outcomes[found].next, pair.first = pair.first, found
    outcome = memory.outcomes[found]
    outcome.row, outcome.weight = after, outcome.weight + 1
    outcome.reward += (reward - outcome.reward) / outcome.weight
    pair.weight, pair.tried = pair.weight * kept + 1, now.steps


@inlined
def plan(agent: Agent, row: int, action: int, reward: float, after: int) -> None:
    """Dyna-Q (8.2) and, with `kappa`, Dyna-Q+ (8.3). `after` is -1 for an ending."""
    now, rule, memory, actions = agent.now[0], agent.rule, agent.memory, agent.scratch.shape[1]
    for other in range(actions if rule.kappa else 0):
        if agent.sight.legal[row, other] and not memory.pairs[row, other].first:
            remember(agent, row, other, 0.0, row)  # it is taken to do nothing, until it is tried
            memory.pairs[row, other].weight = memory.pairs[row, other].tried = 0
    remember(agent, row, action, reward, after)
    for _ in range(rule.planning_steps):
        tried = memory.tried[int(uniform(now) * now.pairs)]
        row, action = tried >> 32, tried & 0xFFFFFFFF
        pair = memory.pairs[row, action]
        outcome = memory.outcomes[pair.first]
        drawn = uniform(now) * pair.weight if outcome.next else 0.0
        while outcome.next and drawn >= outcome.weight:
            drawn -= outcome.weight
            outcome = memory.outcomes[outcome.next]
        target = outcome.reward + (rule.kappa * math.sqrt(now.steps - pair.tried) if rule.kappa else 0.0)
        learn(agent, row, action, target + (rule.gamma * worth(agent, outcome.row) if outcome.row >= 0 else 0.0), 1.0)


@inlined
def follow_schedules(agent: Agent) -> None:
    now, rule = agent.now[0], agent.rule
    spent = min(1.0, max(now.spent, now.steps * rule.per_step))
    share = 1 - spent * (1 - rule.final_step_size)
    now.step_size, now.actor_step_size = rule.step_size * share, rule.actor_step_size * share
    now.epsilon = rule.epsilon + spent * (rule.final_epsilon - rule.epsilon)


@inlined
def respond(agent: Agent, reward: float, after: int, terminated: bool, truncated: bool) -> None:
    """Learns from the last action's reward and the row that it led to, and chooses the next action.

    Between episodes, `after` is where the next begins, and the rest is ignored.
    """
    now, rule, method = agent.now[0], agent.rule, agent.rule.method
    follow_schedules(agent)
    row, action, chance, begins = now.row, now.action, now.chance, now.length < 0
    now.length += 1
    ended = not begins and (terminated or truncated or now.length >= rule.limit)
    if begins:
        now.total = 0.0
    else:
        now.steps, now.total = now.steps + 1, now.total + reward
        taped = method in (MONTE_CARLO, REINFORCE)
        ahead = 0.0
        if method == SARSA and not terminated:  # it needs the next action first
            act(agent, after, False)
            ahead = estimate(agent, after, now.action)
        elif not terminated and (ended or not taped):
            ahead = worth(agent, after)
        target = reward + rule.gamma * ahead
        if method in (SARSA, EXPECTED):  # 6.4 to 6.6, and 10.1
            learn(agent, row, action, target, 1.0)
            if rule.planning_steps:
                plan(agent, row, action, reward, -1 if terminated else after)
        elif method in (TD, LSTD):  # 6.1 and 9.3
            weight = importance(agent, row, action, chance)
            if method == TD:
                learn(agent, row, 0, target, weight)
            else:
                accumulate(agent, row, reward, 0.0 if terminated else rule.gamma, after, weight)
        elif method == ACTOR_CRITIC:  # 13.5. The policy is still there from `act`
            climb(agent, row, action, learn(agent, row, agent.weights.shape[1] - 1, target, 1.0))
        elif method == DPG:
            deterministic_gradient(agent, row, target)
        else:
            record(agent, reward)
            if ended and method == MONTE_CARLO:
                monte_carlo(agent, ahead)
            elif ended:
                reinforce(agent, ahead)
    if ended:
        agent.log[now.logged].total, agent.log[now.logged].length = now.total, now.length
        for i in range(len(agent.watched)):
            agent.history[now.logged, i] = worth(agent, agent.watched[i])
        now.logged, now.episodes, now.length = now.logged + 1, now.episodes + 1, -1
    elif begins or method != SARSA:
        act(agent, after, begins and rule.exploring_starts)
