# The speed comparison with Stable-Baselines3 and SBX: a batch of 256 for every step, and Stable-Baselines3's network.
env: HalfCheetah-v5
algorithm: ddpg
actors: 0
device: cpu
network:
  hidden: [400, 300]
envs: 1
rollout: 8
batch_size: 256
replay_ratio: 256
learning_starts: 256
broadcast_every: 8
