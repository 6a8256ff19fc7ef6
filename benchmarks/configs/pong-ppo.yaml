# The speed comparison with Stable-Baselines3: 8 x 128 steps, 4 epochs, minibatches of 256, the Nature network.
env: ALE/Pong-v5
algorithm: ppo
actors: 0
device: cpu
stop:
  seconds: 30
atari:
  frame_size: 84
  sticky_actions: 0
network:
  kind: cnn
  convolutions: [[32, 8, 4], [64, 4, 2], [64, 3, 1]]
  hidden: [512]
envs: 8
rollout: 128
epochs: 4
minibatch_size: 256
