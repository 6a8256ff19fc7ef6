# Connect Four by self-play: a strong player in five minutes
env: connect4
algorithm: alphazero
stop:
  seconds: 300
