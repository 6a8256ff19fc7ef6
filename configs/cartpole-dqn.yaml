# Balance a pole with DQN, in seconds
env: CartPole-v1
algorithm: dqn
actors: 0
stop:
  env_steps: 100_000
gamma: 0.995
n_step: 10
loss: mse
learning_rate: 3e-3
replay_capacity: 20_000
target_every: 32
