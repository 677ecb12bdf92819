# The base of the followers' experiments: about a quarter of an hour on two cores, without the contrastive loss.
extends: [parts/r2r, parts/captions-follower]
model:
  alpha: 0.0
data:
  batch_size: 16
  eval_batch_size: 512
trainer:
  max_steps: 1800
  val_check_interval: 600
