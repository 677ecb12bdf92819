# R4R from the views' captions. Its splits are made from R2R's.
extends: r2r-captions
data:
  class_path: vlnkit.R4RDataModule
trainer:
  val_check_interval: 2500 # val unseen has 45,000 episodes
