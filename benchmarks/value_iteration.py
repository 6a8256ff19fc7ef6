"""Value iteration on sparse models, beside pymdptoolbox and a plain NumPy loop. Each side has a process of its own.

usage: value_iteration.py [STATES ...]        # needs: pip install pymdptoolbox

Every side is given the same sparse matrices, has gamma 0.99 and is asked for an error of 1e-7. Its time includes
building its model from them. The peak memory is the process's.
"""

import resource
import subprocess
import sys
import time
import warnings

import numpy as np
from scipy import sparse

GAMMA, TOLERANCE, PATIENCE = 0.99, 1e-7, 120
MEMORY = 12 << 30


def grid(states):
    """A slippery square, whose last cell is the goal. It mixes slowly."""
    side = round(states**0.5)
    row, column = np.divmod(np.arange(side * side, dtype=np.int32), side)
    ways = [
        (row + y).clip(0, side - 1) * side + (column + x).clip(0, side - 1)
        for y, x in ((-1, 0), (0, 1), (1, 0), (0, -1))
    ]
    after = [np.stack([ways[action], ways[action - 1], ways[(action + 1) % 4]], 1) for action in range(4)]
    rewards = np.full((side * side, 4), -1.0)
    for held in after:
        held[-1], rewards[-1] = side * side - 1, 0
    return after, rewards


def graph(states):
    """Each action leads to three states from anywhere, which defeats the processor's caches. It mixes fast."""
    rng = np.random.default_rng(0)
    return [rng.integers(states, size=(states, 3), dtype=np.int32) for _ in range(4)], rng.random((states, 4))


def offbook(matrices, rewards):
    from offbook.envs.finite import model_from_arrays
    from offbook.learner.tabular import value_iteration

    return value_iteration(model_from_arrays(matrices, rewards), GAMMA, TOLERANCE).values


def numpy(matrices, rewards):
    values, change = np.zeros(len(rewards)), np.inf
    while change * GAMMA / (1 - GAMMA) > TOLERANCE:
        new = np.max([paid + GAMMA * (matrix @ values) for matrix, paid in zip(matrices, rewards.T, strict=True)], 0)
        values, change = new, np.abs(new - values).max()
    return values


def pymdptoolbox(matrices, rewards):
    """It stops by the span of the changes and does not add what is left, so its values are off by a constant."""
    from mdptoolbox.mdp import ValueIteration

    warnings.simplefilter("ignore")
    sparse.csr_matrix.A = property(lambda self: self.toarray())  # which SciPy has dropped
    (solver := ValueIteration(matrices, rewards, GAMMA, TOLERANCE, 100_000)).run()
    return np.array(solver.V)


def one(side, task, states):
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY, MEMORY))

    def inputs(states):
        after, rewards = globals()[task](states)
        chances, starts = np.tile([0.8, 0.1, 0.1], len(rewards)), np.arange(0, 3 * len(rewards) + 1, 3)
        return [
            sparse.csr_matrix((chances.copy(), held.ravel(), starts), (len(rewards),) * 2) for held in after
        ], rewards

    globals()[side](*inputs(16))  # imports and compiles
    given, began = inputs(int(states)), time.perf_counter()
    values = globals()[side](*given)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(f"{time.perf_counter() - began:.2f} s, {peak:.2f} GB, v(0) = {values[0]:.6f}")


def main(sizes):
    for task, states, side in (
        (t, n, s) for t in ("grid", "graph") for n in sizes for s in ("offbook", "numpy", "pymdptoolbox")
    ):
        try:
            done = subprocess.run(
                [sys.executable, __file__, "--one", side, task, states],
                capture_output=True,
                text=True,
                timeout=PATIENCE,
            )
            result = done.stdout.strip() or done.stderr.splitlines()[-1][:100]
        except subprocess.TimeoutExpired:
            result = f"over {PATIENCE} s"
        print(f"{task} of {int(states):,}, {side}: {result}", flush=True)


if __name__ == "__main__":
    one(*sys.argv[2:]) if sys.argv[1:2] == ["--one"] else main(sys.argv[1:] or ["10000", "1000000"])
