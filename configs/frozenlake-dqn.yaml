# DQN on the slippery 8 × 8 lake. It suits env=FrozenLake-v1 too
env: FrozenLake8x8-v1
algorithm: dqn
actors: 0
stop:
  env_steps: 500_000
envs: 32
network:
  hidden: [64]
# On ice, only the mean of one-step targets is the right value.
n_step: 1
loss: mse
prioritised: false
epsilon_high: 0.6
epsilon_low: 0.1
exploration: 0.3
replay_capacity: 500_000
batch_size: 512
target_every: 16
