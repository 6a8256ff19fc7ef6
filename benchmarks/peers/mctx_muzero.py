"""mctx's side of `muzero_search`, with networks of the same shapes. Prints simulations a second.

usage: mctx_muzero.py SECONDS
"""

import itertools
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import mctx
import numpy as np

sys.path.insert(0, str(Path(__file__).parent.parent))
from search_task import LEARNED, OPENINGS, SIMULATIONS, simulations_per_second

ACTIONS, INPUTS = 7, 8 * 42


def dense(*sizes):
    rng = np.random.default_rng(0)
    *inner, last = (jnp.asarray(rng.normal(0, pair[0] ** -0.5, pair), "float32") for pair in itertools.pairwise(sizes))

    def network(x):
        for weight in inner:
            x = jax.nn.relu(x @ weight)
        return x @ last

    return network


def main(seconds):
    latent, bins = LEARNED["latent"], LEARNED["bins"]
    represent, dynamics = dense(INPUTS, latent), dense(latent + ACTIONS, *LEARNED["dynamics"], latent)
    prediction = dense(latent, LEARNED["prediction"], ACTIONS + 2 * bins + 1)

    def predict(state):
        outputs = prediction(state)
        worth = jax.nn.softmax(outputs[:, ACTIONS:-1].reshape(-1, 2, bins)) @ jnp.linspace(-1, 1, bins)
        return outputs[:, :ACTIONS], worth[:, 0], worth[:, 1], jnp.where(outputs[:, -1] > 0, 1.0, -1.0)

    def expand(_params, _key, action, state):
        state = jax.nn.standardize(state + dynamics(jnp.hstack([state, jax.nn.one_hot(action, ACTIONS)])))
        logits, value, reward, sign = predict(state)
        return mctx.RecurrentFnOutput(reward=reward, discount=sign, prior_logits=logits, value=value), state

    @jax.jit
    def search(seen):
        logits, value, *_ = predict(state := jax.nn.standardize(represent(seen)))
        root = mctx.RootFnOutput(prior_logits=logits, value=value, embedding=state)
        return mctx.muzero_policy(None, jax.random.key(0), root, expand, SIMULATIONS).action

    seen = jnp.asarray(np.random.default_rng(0).random((OPENINGS.shape[1], INPUTS)) < 0.1, "float32")
    print(simulations_per_second(lambda: search(seen).block_until_ready(), float(seconds)))


if __name__ == "__main__":
    main(*sys.argv[1:])
