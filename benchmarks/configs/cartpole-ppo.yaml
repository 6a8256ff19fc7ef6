# The speed comparison with SBX, Stable-Baselines3 and RLlib: 64 x 128 steps, 4 epochs, minibatches of 2,048, 64 x 64.
env: CartPole-v1
algorithm: ppo
actors: 0
device: cpu
envs: 64
rollout: 128
epochs: 4
minibatch_size: 2048
normalise_observations: false
normalise_rewards: false
