# Atari Pong from pixels with PPO, in minutes on two cores
env: ALE/Pong-v5
algorithm: ppo
stop:
  env_steps: 1_000_000
atari:
  frame_size: 48
  sticky_actions: 0
network:
  convolutions: [[16, 6, 3], [32, 3, 2], [32, 3, 1]]
  hidden: [256]
envs: 32
rollout: 32
epochs: 3
minibatch_size: 256
learning_rate: 1e-3
clip: 0.2
lag: 1
normalise_observations: true  # or the constant background drowns the ball
