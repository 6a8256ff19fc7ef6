"""RLlib, at the settings of `../configs`, in offbook's own environment. Prints environment steps a second.

usage: rllib_rows.py pong-ppo|cartpole-ppo|cartpole-dqn SECONDS PEERS_PACKAGES
"""

import sys
import time

from offbook.cluster.launcher import private_ray


def pong(_):
    import ale_py
    import gymnasium
    from ray.rllib.env.wrappers.atari_wrappers import wrap_atari_for_new_api_stack

    gymnasium.register_envs(ale_py)
    return wrap_atari_for_new_api_stack(
        gymnasium.make("ALE/Pong-v5", frameskip=1, repeat_action_probability=0), 84, 4, 4
    )


def configured(row):
    from ray.rllib.algorithms.dqn import DQNConfig
    from ray.rllib.algorithms.ppo import PPOConfig
    from ray.tune import register_env

    if row == "pong-ppo":
        register_env("pong", pong)
        config = PPOConfig().training(train_batch_size_per_learner=1024, minibatch_size=256, num_epochs=4)
        config.env_runners(num_env_runners=0, num_envs_per_env_runner=8)
        filters = [[32, 8, 4, "valid"], [64, 4, 2, "valid"], [64, 3, 1, "valid"]]
        return config.rl_module(
            model_config={"conv_filters": filters, "head_fcnet_hiddens": [512], "vf_share_layers": True}
        )
    if row == "cartpole-ppo":
        config = PPOConfig().training(train_batch_size_per_learner=8192, minibatch_size=2048, num_epochs=4)
        config.env_runners(num_env_runners=0, num_envs_per_env_runner=64)
        return config.rl_module(model_config={"fcnet_hiddens": [64, 64], "vf_share_layers": False})
    config = DQNConfig().training(train_batch_size_per_learner=64, dueling=False, double_q=False)
    config.env_runners(num_env_runners=0, rollout_fragment_length=2)
    return config.rl_module(model_config={"fcnet_hiddens": [256], "head_fcnet_hiddens": [256]})


def main(row, seconds, packages):
    sys.path.append(packages)  # its Atari wrappers need OpenCV
    algorithm = configured(row).environment("pong" if row == "pong-ppo" else "CartPole-v1").build_algo()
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
