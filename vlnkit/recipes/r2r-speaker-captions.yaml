# R2R's speaker, on a CPU and without the images. Directions name what is passed on either side.
extends: parts/speaker-captions
model:
  init_args:
    side_views: true
    max_tokens: 72
data:
  class_path: vlnkit.R2RDataModule
