# R2R's speaker, on a CPU and without the images. There is no target, and directions need the turns.
extends: parts/speaker-captions
model:
  init_args:
    turns: true
    max_tokens: 64
data:
  class_path: vlnkit.R2RDataModule
