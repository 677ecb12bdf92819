# A speaker for a laptop: a small Llama learns from scratch to read the views' captions. Nothing is downloaded for it.
model:
  class_path: vlnkit.InstructionGAN
  init_args:
    generator: from-scratch
    discriminator: from-scratch
    feature_size: 384
    feature_dropout: 0.4
    turns: true
    goal_panorama: true
    most_objects: 4
    generator_steps: 2200
    discriminator_steps: 0
    adversarial_steps: 0
    optimizer: muon
    generator_lr: 3.0e-3
    discriminator_lr: 1.0e-3
    weight_decay: 0.2
    warmup: 0.04
    decay: true
    adversarial_lr_factor: 0.1
    likelihood_weight: 0.1
data:
  init_args:
    view_features: captions
    object_lists: captions
    batch_size: 64
    eval_batch_size: 1024
    val_splits: [val_unseen]
    predict_split: val_unseen
trainer:
  max_epochs: -1 # the last stage ends the run
  val_check_interval: 5000 # and at the end of each stage that trains the generator
  gradient_clip_val: 1.0
  log_every_n_steps: 1
