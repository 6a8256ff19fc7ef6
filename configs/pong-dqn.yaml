# Atari Pong from pixels with DQN, in minutes on two cores
env: ALE/Pong-v5
algorithm: dqn
stop:
  env_steps: 400_000
atari:
  frame_size: 48
  sticky_actions: 0
network:
  convolutions: [[16, 6, 3], [32, 3, 2], [32, 3, 1]]
  hidden: [256]
normalise_observations: true  # or the constant background drowns the ball
envs: 16
batch_size: 64
replay_ratio: 4
replay_capacity: 100_000
n_step: 5
target_every: 128
learning_rate: 1e-3
epsilon_high: 0.05
