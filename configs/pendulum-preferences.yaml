# Swing a pendulum up with PPO, on a reward learned from 500 synthetic comparisons
env: Pendulum-v1
algorithm: ppo
actors: 0
reward: preferences
preferences:
  teacher: synthetic
stop:
  env_steps: 300_000
gamma: 0.98
gae_lambda: 0.9
entropy_weight: 0.01
network:
  activation: relu
