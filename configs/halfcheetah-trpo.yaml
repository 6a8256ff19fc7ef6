# Teach MuJoCo's cheetah to run with TRPO, in a million steps. It needs the extra mujoco
env: HalfCheetah-v5
algorithm: trpo
actors: 0
stop:
  env_steps: 1_000_000
gamma: 0.98
rollout: 256
max_kl: 0.02
