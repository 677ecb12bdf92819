# REVERIE's speaker on a CPU and without the images.
extends: parts/speaker-captions
model:
  init_args:
    storey: true
    copy_label: true
    scratch_dropout: 0.2
    feature_dropout: 0.4
    generator_steps: 2000
    generator_lr: 2.5e-3
    max_tokens: 48
    candidates: 96
    sampling_temperature: 0.7
data:
  class_path: vlnkit.REVERIEDataModule
  init_args:
    batch_size: 64
