# REVERIE's speaker through all three stages, on a CPU and without the images.
extends: parts/speaker-captions
model:
  init_args:
    storey: true
    copy_label: true
    max_tokens: 48
    candidates: 96
    sampling_temperature: 0.7
data:
  class_path: vlnkit.REVERIEDataModule
