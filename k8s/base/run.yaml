# What the job trains. The Redis password comes from the Secret, through OFFBOOK_REDIS_PASSWORD.
extends: connect4-alphazero
search.simulations: 64           # the preset's 14 suit a laptop: with them a few actors would outrun the learner
actors: 16
redis: redis://offbook-redis:6379
learner_resources: {learner: 1}  # only the learner group has this
faults.wait_seconds: 3600        # for nodes to come, or to come back
stop.seconds: 86_400
threads: 4                       # the learner pod's cores
