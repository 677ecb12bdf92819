# R2R from the views' captions: no images, simulator or GPU.
extends: [parts/r2r, parts/captions-follower]
trainer:
  max_steps: 5000
  val_check_interval: 1000
