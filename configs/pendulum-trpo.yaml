# Swing a pendulum up with TRPO
env: Pendulum-v1
algorithm: trpo
actors: 0
stop:
  env_steps: 100_000
envs: 16
rollout: 64
gamma: 0.95
gae_lambda: 0.8
max_kl: 0.04
entropy_weight: 0.08
learning_rate: 3e-3
network:
  activation: relu
