# REVERIE's speaker on a CPU and without the images.
extends: parts/speaker-captions
model:
  init_args:
    face_target: true
    storey: true
    copy_label: true
    scratch_dropout: 0.25
    feature_dropout: 0.6
    weight_decay: 0.3
    generator_steps: 1600
    generator_lr: 2.5e-3
    max_tokens: 48
    candidates: 192
    sampling_temperature: 0.7
data:
  class_path: vlnkit.REVERIEDataModule
  init_args:
    object_features: captions # read only for the target's direction
