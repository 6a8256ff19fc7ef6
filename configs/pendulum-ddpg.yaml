# Swing a pendulum up with DDPG
env: Pendulum-v1
algorithm: ddpg
actors: 0
stop:
  env_steps: 20_000
gamma: 0.98
network:
  hidden: [64, 64]
learning_rate: 3e-3
