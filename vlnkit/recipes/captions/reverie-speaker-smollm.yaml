# The paper's kind of speaker at a laptop's size: SmolLM2-135M with LoRA reads the views' captions, and judges itself.
model:
  class_path: vlnkit.InstructionGAN
  init_args:
    generator: &base HuggingFaceTB/SmolLM2-135M-Instruct
    discriminator: *base
    feature_size: 384
    quantization: null
    gradient_checkpointing: false
    goal_panorama: true
    most_objects: 2
    max_tokens: 32
    generator_steps: 700
    discriminator_steps: 25
    adversarial_steps: 25
    generator_lr: 1.0e-3
    discriminator_lr: 3.0e-4
    warmup: 0.04
    decay: true
    # These two keep a discriminator that has had little training from undoing the first stage.
    adversarial_lr_factor: 0.05
    likelihood_weight: 0.1
data:
  class_path: vlnkit.REVERIEDataModule
  init_args:
    view_features: captions
    object_lists: captions
    batch_size: 8
    eval_batch_size: 64
    val_splits: [val_unseen]
    predict_split: val_unseen
trainer:
  max_epochs: -1 # the last stage ends the run
  val_check_interval: 1000 # and at the end of each stage that trains the generator
  gradient_clip_val: 1.0
  log_every_n_steps: 1
