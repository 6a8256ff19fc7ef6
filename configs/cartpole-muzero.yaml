# Balance a pole with MuZero, which learns a model of it
env: CartPole-v1
algorithm: muzero
actors: 0
stop:
  env_steps: 100_000
