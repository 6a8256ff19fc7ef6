"""RLlib on CartPole, at the settings of `../configs`, in offbook's own environment. Prints environment steps a second.

usage: rllib_control.py cartpole-ppo|cartpole-dqn SECONDS
"""

import sys
import time

from offbook.cluster.launcher import private_ray


def configured(row):
    from ray.rllib.algorithms.dqn import DQNConfig
    from ray.rllib.algorithms.ppo import PPOConfig

    if row == "cartpole-ppo":
        config = PPOConfig().training(train_batch_size_per_learner=8192, minibatch_size=2048, num_epochs=4)
        config.env_runners(num_env_runners=0, num_envs_per_env_runner=64)
        return config.rl_module(model_config={"fcnet_hiddens": [64, 64], "vf_share_layers": False})
    config = DQNConfig().training(train_batch_size_per_learner=64, dueling=False, double_q=False)
    config.env_runners(num_env_runners=0, rollout_fragment_length=2)
    return config.rl_module(model_config={"fcnet_hiddens": [256], "head_fcnet_hiddens": [256]})


def main(row, seconds):
    algorithm = configured(row).environment("CartPole-v1").build_algo()
    steps = lambda: algorithm.train()["env_runners"]["num_env_steps_sampled_lifetime"]  # noqa: E731
    while (first := steps()) <= 1000:
        pass
    began = time.perf_counter()
    while (last := steps()) and time.perf_counter() - began < float(seconds):
        pass
    return (last - first) / (time.perf_counter() - began)


if __name__ == "__main__":
    with private_ray(False):
        rate = main(*sys.argv[1:])
    print(rate)
