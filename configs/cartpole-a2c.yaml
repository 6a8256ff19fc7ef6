# Balance a pole with A2C
env: CartPole-v1
algorithm: a2c
actors: 0
stop:
  env_steps: 500_000
