# The speed comparison with Stable-Baselines3: an update for every 8 x 5 steps, 64 x 64.
env: CartPole-v1
algorithm: a2c
actors: 0
device: cpu
envs: 8
rollout: 5
normalise_observations: false
normalise_rewards: false
