# REINFORCE finds the random policy that is best in the short corridor
env: short-corridor
algorithm: linear-reinforce
stop:
  env_steps: 10_000_000
