# Balance a pole with TRPO
env: CartPole-v1
algorithm: trpo
actors: 0
stop:
  env_steps: 100_000
