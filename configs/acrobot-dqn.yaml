# Swing a double pendulum up with DQN
env: Acrobot-v1
algorithm: dqn
actors: 0
stop:
  env_steps: 100_000
n_step: 2
loss: mse
prioritised: false
replay_ratio: 32
target_every: 128
epsilon_high: 0.03
learning_rate: 2e-3
double: false
exploration: 0.08
