# R2R from the views' captions: no images, simulator or GPU.
extends: [parts/r2r, parts/captions-follower]
trainer:
  max_steps: 1800
  val_check_interval: 600
