# Teach MuJoCo's cheetah to run with IMPALA, in a million steps. It needs the extra mujoco
env: HalfCheetah-v5
algorithm: impala
actors: 0
stop:
  env_steps: 1_000_000
gamma: 0.98
trace_lambda: 0.9
entropy_weight: 0
learning_rate: 1e-3
