# The speed comparison with Stable-Baselines3: plain DQN, a batch of 32 every 4 steps, the Nature network.
env: ALE/Pong-v5
algorithm: dqn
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
rollout: 16
batch_size: 32
replay_ratio: 8
replay_capacity: 20_000
learning_starts: 1000
target_every: 2500
double: false
dueling: false
prioritised: false
n_step: 1
