# Swing a pendulum up with PPO and a Gaussian policy, in seconds
env: Pendulum-v1
algorithm: ppo
actors: 0
stop:
  env_steps: 100_000
envs: 32
rollout: 32
epochs: 20
minibatch_size: 128
gamma: 0.98
gae_lambda: 0.7
entropy_weight: 0.05
network:
  activation: relu
learning_rate: 2e-3
