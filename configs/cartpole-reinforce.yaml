# Balance a pole with REINFORCE
env: CartPole-v1
algorithm: reinforce
actors: 0
stop:
  env_steps: 500_000
