# Semi-gradient Sarsa with tile coding drives up the hill
env: mountain-car
algorithm: sarsa
epsilon: 0
stop:
  env_steps: 10_000_000
