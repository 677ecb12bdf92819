# R2R from the views' captions: no images, simulator or GPU.
extends: parts/captions-follower
data:
  class_path: vlnkit.R2RDataModule
trainer:
  max_steps: 3000
  val_check_interval: 500
