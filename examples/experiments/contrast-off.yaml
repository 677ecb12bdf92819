# The base of the followers' experiments: a short r2r-captions, without the contrastive loss.
extends: [parts/r2r, parts/captions-follower]
model:
  alpha: 0.0
trainer:
  max_steps: 1000
  val_check_interval: 1000
