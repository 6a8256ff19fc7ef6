# DQN on Taxi, with its masks: eval tells how far it ends from the optimum
env: Taxi
algorithm: dqn
actors: 0
stop:
  env_steps: 300_000
envs: 16
network:
  hidden: [64]
loss: mse
epsilon_high: 0.5
epsilon_low: 0.1
learning_rate: 5e-3
batch_size: 256
target_every: 8
