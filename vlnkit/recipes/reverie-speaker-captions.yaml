# REVERIE's speaker through all three stages, on a CPU and without the images.
extends: parts/speaker-captions
model:
  init_args:
    max_tokens: 32
data:
  class_path: vlnkit.REVERIEDataModule
