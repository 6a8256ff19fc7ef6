# The speed comparison with sb3-contrib: 8 x 32 steps, 20 epochs, a layer and an LSTM of 64.
env: CartPole-v1
wrappers:
  - offbook.envs.wrappers:KeepElements: {indices: [0, 2]}
algorithm: ppo
actors: 0
device: cpu
network:
  hidden: [64]
  activation: relu
memory: lstm
envs: 8
rollout: 32
epochs: 20
minibatch_size: 256
