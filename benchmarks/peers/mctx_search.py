"""mctx's side of `search_task`, with pgx's Connect Four. Prints simulations a second.

usage: mctx_search.py NETWORK SECONDS float32|bfloat16
"""

import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import mctx
import numpy as np
import pgx

sys.path.insert(0, str(Path(__file__).parent.parent))
from search_task import HEAD_CHANNELS, NETWORKS, OPENINGS, SIMULATIONS, simulations_per_second


def make_network(blocks, width, dtype):
    """The same shapes as ours, with neither biases nor batch norms to pay for."""
    rng = np.random.default_rng(0)

    def weights(*shape):
        return jnp.asarray(rng.normal(0, np.prod(shape[:-1]) ** -0.5, shape), dtype)

    def convolve(x, kernel):
        return jax.lax.conv_general_dilated(x, kernel, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC"))

    dense = [] if blocks else [weights(84, width), weights(width, width)]
    tower = [(weights(3, 3, width, width), weights(3, 3, width, width)) for _ in range(blocks)]
    stem, squeeze = weights(3, 3, 2, width), weights(1, 1, width, HEAD_CHANNELS)
    head = weights(42 * HEAD_CHANNELS if blocks else width, 8)

    def network(boards):
        x = boards.astype(dtype)
        if blocks:
            x = jax.nn.relu(convolve(x, stem))
            for first, second in tower:
                x = jax.nn.relu(x + convolve(jax.nn.relu(convolve(x, first)), second))
            x = jax.nn.relu(convolve(x, squeeze))
        x = x.reshape(len(x), -1)
        for layer in dense:
            x = jax.nn.relu(x @ layer)
        outputs = (x @ head).astype(jnp.float32)
        return outputs[:, :7], jnp.tanh(outputs[:, 7])

    return network


def main(name, seconds, dtype):
    game, network, key = pgx.make("connect_four"), make_network(*NETWORKS[name], dtype), jax.random.key(0)
    play = jax.vmap(game.step)

    def expand(_params, _key, actions, states):
        reached = play(states, actions)
        logits, value = network(reached.observation)
        return mctx.RecurrentFnOutput(
            reward=jnp.take_along_axis(reached.rewards, states.current_player[:, None], 1)[:, 0],
            discount=reached.terminated - 1.0,
            prior_logits=jnp.where(reached.legal_action_mask, logits, -1e9),
            value=value,
        ), reached

    @jax.jit
    def search(states):
        logits, value = network(states.observation)
        root = mctx.RootFnOutput(prior_logits=logits, value=value, embedding=states)
        return mctx.muzero_policy(None, key, root, expand, SIMULATIONS).action

    roots = jax.vmap(game.init)(jax.random.split(key, OPENINGS.shape[1]))
    for moves in OPENINGS:
        roots = play(roots, moves)
    print(simulations_per_second(lambda: search(roots).block_until_ready(), float(seconds)))


if __name__ == "__main__":
    main(*sys.argv[1:])
