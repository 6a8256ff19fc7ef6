# Balance a pole without seeing its speeds, with recurrent PPO
env: CartPole-v1
wrappers:
  - offbook.envs.wrappers:KeepElements: {indices: [0, 2]}
algorithm: ppo
memory: lstm
actors: 0
stop:
  env_steps: 200_000
rollout: 64
sequence_length: 16
epochs: 6
minibatch_size: 512
learning_rate: 2e-3
