# Balance a pole with DQN, in seconds
env: CartPole-v1
algorithm: dqn
actors: 0
stop:
  env_steps: 100_000
