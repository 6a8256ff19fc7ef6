# The speed comparison with sb3-contrib: 2 x 1,024 steps, 64 x 64, 15 passes for the value.
env: Pendulum-v1
algorithm: trpo
actors: 0
device: cpu
envs: 2
rollout: 1024
cg_iterations: 15
value_epochs: 15
minibatch_size: 128
