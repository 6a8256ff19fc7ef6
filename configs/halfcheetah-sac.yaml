# Teach MuJoCo's cheetah to run with SAC, in half an hour. It needs the extra mujoco
env: HalfCheetah-v5
algorithm: sac
stop:
  seconds: 1800
learning_starts: 10_000
final_learning_rate: 0.2
