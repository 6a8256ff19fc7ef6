# Balance a pole with IMPALA
env: CartPole-v1
algorithm: impala
actors: 0
stop:
  env_steps: 500_000
