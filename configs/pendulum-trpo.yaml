# Swing a pendulum up with TRPO
env: Pendulum-v1
algorithm: trpo
actors: 0
stop:
  env_steps: 100_000
envs: 16
rollout: 64
gamma: 0.98
gae_lambda: 0.7
max_kl: 0.03
value_epochs: 20
entropy_weight: 0.08
learning_rate: 3e-3
network:
  activation: relu
