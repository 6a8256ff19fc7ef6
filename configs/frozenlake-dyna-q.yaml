# Dyna-Q learns a model of the slippery 8 × 8 lake, and plans in it
env: FrozenLake8x8-v1
algorithm: dyna-q
stop:
  env_steps: 5_000_000
