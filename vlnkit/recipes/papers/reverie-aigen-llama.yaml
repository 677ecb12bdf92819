# AIGeN-Llama with the paper's models and settings, which are InstructionGAN's defaults. docs/speaker.md lists our
# choices where the paper is silent.
model:
  class_path: vlnkit.InstructionGAN
data:
  class_path: vlnkit.REVERIEDataModule
  init_args:
    view_features: ResNet-152-imagenet.tsv
    object_lists: mask2former-ade20k.json # Mask2Former's objects in each view, as an object list file
    batch_size: 24
    eval_batch_size: 48
    predict_split: val_unseen
trainer:
  devices: 1
  accumulate_grad_batches: 2 # the paper's 48 samples for each update
  max_epochs: -1 # the last stage ends the run
  val_check_interval: 200 # batches: every 100 steps
  log_every_n_steps: 1
