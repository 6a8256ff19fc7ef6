# Teach MuJoCo's cheetah to run with A2C, in a million steps. It needs the extra mujoco
env: HalfCheetah-v5
algorithm: a2c
actors: 0
stop:
  env_steps: 1_000_000
gamma: 0.98
gae_lambda: 0.9
entropy_weight: 0
learning_rate: 1e-3
