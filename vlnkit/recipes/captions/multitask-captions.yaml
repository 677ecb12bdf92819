# One follower for R2R, REVERIE and R4R, from the views' captions.
extends: reverie-captions
data:
  class_path: vlnkit.MultiTaskDataModule
  tasks: {r2r: 0.5, reverie: 0.3, r4r: 0.2}
trainer:
  max_steps: 5000
  val_check_interval: 2500
