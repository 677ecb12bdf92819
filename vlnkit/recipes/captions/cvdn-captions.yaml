# CVDN from the views' captions.
extends: r2r-captions
data:
  class_path: vlnkit.CVDNDataModule
trainer:
  max_steps: 1000
  val_check_interval: 250
