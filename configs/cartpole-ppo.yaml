# Balance a pole with PPO, in seconds
env: CartPole-v1
algorithm: ppo
actors: 0
stop:
  env_steps: 100_000
envs: 32
rollout: 32
epochs: 8
minibatch_size: 512
learning_rate: 2e-3
entropy_weight: 0
