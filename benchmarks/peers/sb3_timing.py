"""How every Stable-Baselines3 model is timed."""

import time


def steps_per_second(model, warm_up, stretch, seconds):
    model.learn(warm_up)
    steps, start = model.num_timesteps, time.perf_counter()
    while time.perf_counter() - start < seconds:
        model.learn(stretch, reset_num_timesteps=False)
    return (model.num_timesteps - steps) / (time.perf_counter() - start)
