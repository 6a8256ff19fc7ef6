# The speed comparison with SBX, Stable-Baselines3 and RLlib: plain DQN, 256 x 256, a batch of 64 every 2 steps.
env: CartPole-v1
algorithm: dqn
actors: 0
device: cpu
network:
  hidden: [256, 256]
envs: 8
rollout: 32
batch_size: 64
replay_ratio: 32
double: false
dueling: false
prioritised: false
n_step: 1
prefetch: 16
threads: 2
