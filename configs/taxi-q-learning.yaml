# Q-learning reaches Taxi's optimum, in a table
env: Taxi
algorithm: q-learning
stop:
  env_steps: 5_000_000
