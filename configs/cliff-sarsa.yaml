# Sarsa learns the safe way along the cliff, in a table
env: cliff
algorithm: sarsa
stop:
  env_steps: 1_000_000
