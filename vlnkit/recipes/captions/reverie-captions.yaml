# REVERIE from the views' captions. An object is its box and the detections that overlap it, never its name.
extends: parts/captions-follower
model:
  object_feature_size: 392
  local_layers: 1
data:
  class_path: vlnkit.REVERIEDataModule
  object_features: captions
trainer:
  max_steps: 1400
  val_check_interval: 350
