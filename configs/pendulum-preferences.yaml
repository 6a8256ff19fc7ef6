# Swing a pendulum up with PPO, on a reward learned from 500 synthetic comparisons
extends: pendulum-ppo
reward: preferences
preferences:
  teacher: synthetic
stop:
  env_steps: 400_000
