# One follower for R2R, REVERIE and R4R, from the views' captions.
extends: reverie-captions
data:
  class_path: vlnkit.MultiTaskDataModule
  tasks: {r2r: 0.5, reverie: 0.3, r4r: 0.2}
  val_splits: [r2r/val_unseen, reverie/val_unseen, r4r/val_seen] # R4R's val unseen has 45,000 episodes
trainer:
  max_steps: 5000
  val_check_interval: 1000
