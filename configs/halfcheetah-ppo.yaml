# Teach MuJoCo's cheetah to run with PPO, in a million steps. It needs the extra mujoco
env: HalfCheetah-v5
algorithm: ppo
actors: 0
stop:
  env_steps: 1_000_000
gamma: 0.98
learning_rate: 5e-4
