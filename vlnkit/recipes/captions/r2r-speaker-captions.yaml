# R2R's speaker, on a CPU and without the images. Directions name what is passed on either side.
extends: parts/speaker-captions
model:
  init_args:
    side_views: true
    cue_gain: 6.0 # at 1 it says left and right at random
    max_tokens: 72
data:
  class_path: vlnkit.R2RDataModule
