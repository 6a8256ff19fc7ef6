# Teach MuJoCo's cheetah to run with REINFORCE, in a million steps. It needs the extra mujoco
env: HalfCheetah-v5
algorithm: reinforce
actors: 0
stop:
  env_steps: 1_000_000
gamma: 0.95
envs: 4
